#include "gpu/slab/plan.h"

#include <algorithm>
#include <bit>
#include <climits>
#include <cstdlib>
#include <numeric>
#include <optional>

namespace dali_norm::gpu {
namespace {

// Tiles start at multiples of this, which keeps aligned samples' loads and stores aligned.
constexpr int kPixelMultiple = 32;

// Setting up costs a thread as much as some 50 elements, so few threads on large tiles
// win. On an H100, uint8 224x224x3 to float16 CHW took 58 us with 192 threads on 21 KB tiles, 50
// with 96 on the same, and 46 with 288 to 480 on 75 KB.
constexpr int kBytesPerThread = 200;
// Where merging weighs more: in a chain, and where the copy engine loads the tile.
constexpr int kBytesPerMergingThread = 300;
constexpr int kHeldTileBytes = 80 << 10;
constexpr int kStreamedTileBytes = 32 << 10;
constexpr int kMinTileBytes = 4 << 10;
// The ends of a plane's run are stored one by one, so a tile should hold this much of each plane.
constexpr int kPlanarPixels = 256;

// Threads stay on one channel, so whole warps work where the channel count divides the block.
int threads_for(int channels, int64_t ideal, bool gpu_is_full) {
  int wanted = int(std::max<int64_t>(ideal, gpu_is_full ? 128 : 256));
  int unit = std::lcm(channels, 32);
  if (unit > kMaxSlabThreads) return round_up(std::clamp(wanted, channels, kMaxSlabThreads), 32);
  return std::clamp((wanted + unit / 2) / unit, 1, kMaxSlabThreads / unit) * unit;
}

int64_t pixel_bytes(const Slabs &slabs, const Settings &settings) {
  return int64_t{slabs.channels} * size_of(settings.type[kInput]) +
         (settings.weighted ? slabs.mask_channels() : 0);
}

int64_t pixels_per_block(const Slabs &slabs, int cluster) {
  return round_up(divide_up(slabs.pixels, cluster), kPixelMultiple);
}

struct Totals {
  int64_t slabs = 0, bytes = 0, largest = 0, least_tile = 0;
  int channels = 1;
  bool dense = true;

  Totals(std::span<const Slabs> batch, const Settings &settings) {
    for (const Slabs &view : batch) {
      int64_t size = view.pixels * pixel_bytes(view, settings);
      slabs += view.count;
      bytes += view.count * size;
      largest = std::max(largest, size);
      least_tile = std::max(least_tile, kPixelMultiple * pixel_bytes(view, settings));
      channels = std::max(channels, view.channels);
      dense &= view.dense;
    }
  }

  // Smaller tiles where there is too little work to give each multiprocessor `blocks` of them.
  int64_t tile_bytes(int64_t most, int blocks, const DeviceLimits &limits) const {
    return std::min(most,
                    std::max<int64_t>(bytes / (blocks * limits.multiprocessors), kMinTileBytes));
  }

  bool fills(const DeviceLimits &limits) const {
    return bytes > limits.multiprocessors * (16 << 10);
  }
};

// One read: each slab stays in the shared memory of a cluster.
std::optional<SlabPlan> plan_held(std::span<const Slabs> batch, const Settings &settings,
                                  const DeviceLimits &limits) {
  Totals totals(batch, settings);
  // Two blocks must fit, so that one's loads overlap the other's stores.
  int64_t most = std::min(limits.shared_bytes / 2 - (12 << 10), kMaxTileBytes - kTileSlack);
  // Gathering is slower than copying, and needs more blocks beside it to hide that.
  int64_t wanted = totals.tile_bytes(
      std::min<int64_t>(totals.dense ? kHeldTileBytes : kHeldTileBytes / 2, most), 3, limits);
  // Clusters of 3 or 6 measured up to a fifth slower than those of 4 or 8.
  int cluster = int(std::min<int64_t>(std::bit_ceil<uint64_t>(divide_up(totals.largest, wanted)),
                                      limits.max_cluster));
  int64_t tile_bytes = 0;
  for (const Slabs &slabs : batch) {
    tile_bytes =
        std::max(tile_bytes, pixels_per_block(slabs, cluster) * pixel_bytes(slabs, settings));
  }
  bool quick = tile_bytes <= kStreamedTileBytes;
  bool spread_out = totals.slabs * cluster >= limits.multiprocessors / 2;
  bool balanced = totals.largest * totals.slabs <= 4 * totals.bytes;
  if (tile_bytes > most || !(quick || (spread_out && balanced))) return {};
  bool staged = totals.dense && size_of(settings.type[kInput]) > 1;
  SlabPlan plan{
      cluster,
      threads_for(totals.channels, tile_bytes / (staged ? kBytesPerMergingThread : kBytesPerThread),
                  totals.fills(limits)),
      int(tile_bytes), totals.channels};
  if (plan.shared_bytes() > limits.shared_bytes_for_each(1)) return {};
  return plan;
}

// One read of as much of each slab as the whole GPU's shared memory holds.
std::optional<SlabPlan> plan_chained(std::span<const Slabs> batch, const Settings &settings,
                                     const DeviceLimits &limits) {
  Totals totals(batch, settings);
  // Where most of a slab is dropped, two passes do better: 112 us against 117 for 100 MB on an
  // H100.
  if (2 * totals.largest > int64_t{3} * limits.multiprocessors * limits.shared_bytes) return {};
  int64_t least = totals.least_tile;
  // The fewer tiles a slab has, the sooner they merge: 64 channels of float16 took 65 us with two
  // blocks to a multiprocessor, and 80 with three. Gathering needs the third.
  int blocks = totals.dense ? 2 : 3;
  int room = std::min(limits.shared_bytes_for_each(blocks), kMaxTileBytes);
  int64_t wanted =
      std::clamp<int64_t>(totals.tile_bytes(room, blocks, limits), least, totals.largest + least);
  SlabPlan plan{0,
                threads_for(totals.channels, wanted / kBytesPerMergingThread, totals.fills(limits)),
                0, totals.channels, true};
  plan.tile_bytes = int(std::min<int64_t>(wanted, room - plan.shared_bytes()));

  if (plan.tile_bytes < least) return {};
  // Every block merges all of its slab's partials.
  constexpr int kMaxPartialsPerThread = 32;
  int64_t partials = divide_up(totals.largest, plan.tile_bytes) * totals.channels;
  if (partials > kMaxPartialsPerThread * plan.threads) return {};
  return plan;
}

// Memory idles while blocks that run in step all merge, so they prefetch for their successors. On
// an H100 that took two 113 MB volumes from 219 us to 197. The blocks of a chain stay in step.
// Clusters drift apart, and then it only crowds L2: 558 us against 521 for 1,024 float32 images.
SlabPlan with_prefetch(SlabPlan plan, const DeviceLimits &limits) {
  constexpr int kWavesInStep = 4, kPercentOfL2 = 30;
  int blocks = 2 * kMaxSlabThreads / plan.threads;
  while (blocks > 1 && plan.shared_bytes() > limits.shared_bytes_for_each(blocks)) --blocks;
  int resident = limits.multiprocessors * blocks;
  plan.prefetching_blocks = plan.chained ? INT_MAX : kWavesInStep * resident;
  // A successor is a little less far ahead than the resident blocks could hold.
  plan.lookahead_bytes = int(divide_up(int64_t{resident} * plan.tile_bytes * 9, 10));
  plan.prefetch_percent =
      int(std::min<int64_t>(100, int64_t{kPercentOfL2} * limits.l2_bytes / plan.lookahead_bytes));
  return plan;
}

std::optional<SlabPlan> plan_tiles(std::span<const Slabs> batch, const Settings &settings,
                                   const DeviceLimits &limits) {
  if (settings.reduces() && settings.normalizes && !settings.pooled &&
      settings.statistic != Statistic::kPercentiles) {
    std::optional<SlabPlan> plan;
    if (limits.max_cluster > 0) plan = plan_held(batch, settings, limits);
    if (!plan && limits.chains) plan = plan_chained(batch, settings, limits);
    if (plan) return with_prefetch(*plan, limits);
  }
  Totals totals(batch, settings);
  int64_t least = totals.least_tile;
  int64_t tile_bytes = totals.tile_bytes(kStreamedTileBytes, 4, limits);
  if (batch[0].planar_output) {
    int64_t for_long_runs = kPlanarPixels / kPixelMultiple * least;
    tile_bytes = std::max(tile_bytes, std::min<int64_t>(for_long_runs, limits.shared_bytes / 4));
  }
  tile_bytes = std::clamp(tile_bytes, least, totals.largest + least);
  SlabPlan plan{0, threads_for(totals.channels, tile_bytes / kBytesPerThread, totals.fills(limits)),
                int(tile_bytes), totals.channels};
  if (plan.shared_bytes() > limits.shared_bytes_for_each(1)) return {};
  return plan;
}

// Boxes are faster where a block would hold a small slab, would have hundreds of channels to merge
// or would gather them one by one.
bool suits_slabs(std::span<const Slabs> batch, const Settings &settings,
                 const DeviceLimits &limits) {
  constexpr int kSmallSlabBytes = 12 << 10, kManyChannels = 128, kManyPlanes = 16;
  int size = size_of(settings.type[kInput]);
  Totals totals(batch, settings);
  // Masked tiles are for images. Boxes move wider types and pixels in vectors.
  constexpr int kMostMaskedChannels = 7;
  bool is_image = settings.type[kInput] == Type::kU8 && totals.channels <= kMostMaskedChannels;
  if (settings.weighted && !(is_image && settings.normalizes)) return false;
  // Asynchronous copies move at least 4 bytes, so narrow values come from whole planes only. Boxes
  // are faster where each plane is a group and stays a plane.
  auto interleaves = [&](const Slabs &slabs) {
    return slabs.has_whole_planes(size) && (!slabs.planar_output || slabs.pools_channels);
  };
  bool gathers = size == 4 || (!settings.weighted && std::ranges::all_of(batch, interleaves));
  int most_planes = gathers ? kManyPlanes : 1;
  if (totals.channels > most_planes && batch[0].channel_stride[kInput] != size) return false;
  bool small =
      totals.slabs > 8 * limits.multiprocessors && totals.bytes < totals.slabs * kSmallSlabBytes;
  return !small && (totals.channels <= kManyChannels || !settings.reduces());
}

}  // namespace

std::optional<SlabPlan> plan_slabs(std::span<const Slabs> batch, const Settings &settings,
                                   const DeviceLimits &limits) {
  if (!suits_slabs(batch, settings, limits)) return {};
  std::optional<SlabPlan> plan = plan_tiles(batch, settings, limits);
  // Each block of a cluster merges every channel of every other.
  constexpr int kMostClusterPartials = 512;
  if (!plan || plan->cluster * plan->channels > kMostClusterPartials) return {};
  // Where double is fast, float32 gains nothing, since its pivot has to follow the data.
  plan->sums_in_double = limits.fast_in_double || settings.needs_double_sums();
  return plan;
}

int64_t tile_pixels(const Slabs &slabs, const SlabPlan &plan, const Settings &settings) {
  if (plan.cluster) return pixels_per_block(slabs, plan.cluster);
  int64_t most = plan.tile_bytes / pixel_bytes(slabs, settings) / kPixelMultiple * kPixelMultiple;
  return round_up(divide_up(slabs.pixels, divide_up(slabs.pixels, most)), kPixelMultiple);
}

}  // namespace dali_norm::gpu
