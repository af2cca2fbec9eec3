#include "gpu/plan.h"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <numeric>

namespace dali_norm::gpu {
namespace {

// Tiles start at multiples of this, which keeps aligned samples' loads and stores aligned.
constexpr int kPixelMultiple = 32;

// Threads stay on one channel, so whole warps work where the channel count divides the block.
int threads_for(int channels, int wanted) {
  int unit = std::lcm(channels, 32);
  if (unit > kMaxSlabThreads) unit = round_up(channels, 32);
  return std::clamp(wanted / unit, 1, kMaxSlabThreads / unit) * unit;
}

int64_t pixel_bytes(const Slabs &slabs, const Settings &settings) {
  return int64_t{slabs.channels} * size_of(settings.type[kInput]);
}

int64_t pixels_per_block(const Slabs &slabs, int cluster) {
  return round_up(divide_up(slabs.pixels, cluster), kPixelMultiple);
}

}  // namespace

SlabPlan plan_slabs(std::span<const Slabs> batch, const Settings &settings,
                    const DeviceLimits &limits) {
  int64_t count = 0, total_bytes = 0, most_bytes = 0, most_pixels = 0;
  int channels = 1;
  for (const Slabs &slabs : batch) {
    int64_t bytes = slabs.pixels * pixel_bytes(slabs, settings);
    count += slabs.count;
    total_bytes += slabs.count * bytes;
    most_bytes = std::max(most_bytes, bytes);
    most_pixels = std::max(most_pixels, slabs.pixels);
    channels = std::max(channels, slabs.channels);
  }
  int input_size = size_of(settings.type[kInput]);
  int64_t padding = kPixelMultiple * channels * input_size;

  if (settings.reduces() && settings.normalizes && !settings.pooled && limits.max_cluster > 0) {
    int64_t wanted_bytes = (24 << 10);
    wanted_bytes =
        std::min(wanted_bytes, std::max<int64_t>(total_bytes / limits.multiprocessors, 4096));
    int cluster = int(std::min<int64_t>(divide_up(most_bytes, wanted_bytes), limits.max_cluster));
    int64_t tile_bytes = 0;
    for (const Slabs &slabs : batch) {
      tile_bytes =
          std::max(tile_bytes, pixels_per_block(slabs, cluster) * pixel_bytes(slabs, settings));
    }
    bool fits = tile_bytes <= limits.shared_bytes * 40 / 100 &&
                divide_up(most_pixels, cluster) <= kMaxTilePixels;
    bool quick = tile_bytes <= (32 << 10);
    bool fills_gpu = count * cluster >= limits.multiprocessors / 2;
    bool balanced = most_bytes * count <= 4 * total_bytes;
    if (fits && (quick || (fills_gpu && balanced))) {
      int wanted = tile_bytes > (40 << 10) ? 512 : tile_bytes > (6 << 10) ? 256 : 128;
      return {cluster, threads_for(channels, wanted), int(tile_bytes), channels};
    }
  }
  int64_t tile_bytes = settings.reduces() ? (24 << 10) : (12 << 10);
  tile_bytes = std::min({tile_bytes, most_bytes + padding,
                         std::max<int64_t>(total_bytes / (4 * limits.multiprocessors), 4096)});
  return {0, threads_for(channels, 256), int(std::max(tile_bytes, padding)), channels};
}

int64_t tile_pixels(const Slabs &slabs, const SlabPlan &plan, const Settings &settings) {
  if (plan.cluster) return pixels_per_block(slabs, plan.cluster);
  int64_t most = plan.tile_bytes / pixel_bytes(slabs, settings) / kPixelMultiple * kPixelMultiple;
  return round_up(divide_up(slabs.pixels, divide_up(slabs.pixels, most)), kPixelMultiple);
}

GroupTiling plan_groups(const Groups &groups, int64_t batch_elements, const DeviceLimits &limits) {
  // A thread takes more elements when there are enough to keep the GPU full anyway.
  int64_t resident_threads = int64_t{limits.multiprocessors} * 1024;
  int64_t per_thread = std::clamp<int64_t>(batch_elements / resident_threads, 8, 64);
  // Neighbouring threads go along whichever axis is closer together in memory.
  int64_t element_stride = std::abs(groups.run_axis().stride[kInput]);
  bool groups_adjacent = groups.kept_rank > 0 && groups.size > 1 &&
                         groups.axes[groups.kept_rank - 1].stride[kInput] < element_stride;
  int adjacent =
      groups_adjacent ? int(std::min<int64_t>(groups.axes[groups.kept_rank - 1].extent, 32)) : 1;
  uint64_t wanted = std::max<int64_t>(groups.size / (groups_adjacent ? per_thread : 8), 1);
  int lanes = int(std::bit_floor(std::min<uint64_t>(wanted, kGroupThreads / adjacent)));
  int per_block = kGroupThreads / lanes;
  if (groups_adjacent) per_block = int(std::min<int64_t>(per_block, groups.count));
  // Slicing costs a second read, so a group is only cut where it is well past one block's share.
  int64_t slices = std::clamp<int64_t>(groups.size / (2 * per_thread * lanes), 1, 1 << 20);
  return {.slice_size = round_up(divide_up(groups.size, slices), lanes),
          .lanes = lanes,
          .lane_stride = groups_adjacent ? per_block : 1,
          .groups = per_block,
          .slices = int(slices)};
}

}  // namespace dali_norm::gpu
