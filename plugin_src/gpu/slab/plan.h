// Chooses paths and launch shapes. Pure functions of shapes and device limits, with no CUDA calls.
#pragma once

#include <optional>
#include <span>

#include "core/slabs.h"
#include "gpu/limits.h"

namespace dali_norm::gpu {

constexpr int kMaxSlabChannels = 256;
constexpr int kMaxSlabThreads = 512;
constexpr int kMaxTileBytes = 128 << 10;  // with its slack

constexpr int kTileSlack = 32;  // what a tile's buffer needs beyond the tile
constexpr int kSharedBytesPerChannel = 88, kSharedBytesPerWarpSum = 24;

struct SlabPlan {
  int cluster;  // blocks that hold one slab on the chip; 0 if there are no clusters
  int threads;
  int tile_bytes, channels;  // the most that any block holds
  bool chained = false;      // without a cluster, blocks still hold their tiles until they apply

  bool sums_in_double = true;

  // The first so many blocks prefetch a part of the tile that lies so far ahead of their own.
  int prefetching_blocks = 0, prefetch_percent = 0, lookahead_bytes = 0;

  // In a block's dynamic shared memory.
  int tile_offset() const {
    int warp_sums = threads / 32 * lesser(channels, 32);
    return round_up(channels * kSharedBytesPerChannel + warp_sums * kSharedBytesPerWarpSum, 128);
  }
  int shared_bytes() const { return tile_offset() + tile_bytes + kTileSlack; }
};

// Empty where boxes do better, or even the smallest tile is too large for the GPU.
std::optional<SlabPlan> plan_slabs(std::span<const Slabs> batch, const Settings &settings,
                                   const DeviceLimits &limits);
int64_t tile_pixels(const Slabs &slabs, const SlabPlan &plan, const Settings &settings);

}  // namespace dali_norm::gpu
