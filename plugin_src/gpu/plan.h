// Chooses paths and launch shapes. Pure functions of shapes and device limits, with no CUDA calls.
#pragma once

#include <span>
#include <vector>

#include "core/groups.h"
#include "core/slabs.h"

namespace dali_norm::gpu {

struct DeviceLimits {
  int multiprocessors;
  int shared_bytes;  // per multiprocessor

  int l2_bytes;
  int max_cluster;  // 1 without clusters; 0 rules out a single block too
  bool chains = true, tuned_kernels = true;
};

constexpr int kMaxSlabChannels = 256;
constexpr int kMaxSlabThreads = 512;
constexpr int kMaxTileBytes = 128 << 10;  // with its slack

constexpr int kTileSlack = 32;  // what a tile's buffer needs beyond the tile
constexpr int kSharedBytesPerChannel = 80, kSharedBytesPerWarpSum = 24;
constexpr int kReservedSharedBytes = 2048;  // per block: the driver's, and the kernel's static ones

struct SlabPlan {
  int cluster;  // blocks that hold one slab on the chip; 0 if there are no clusters
  int threads;
  int tile_bytes, channels;  // the most that any block holds
  bool chained = false;      // without a cluster, blocks still hold their tiles until they apply

  // The first so many blocks prefetch a part of the tile that lies so far ahead of their own.
  int prefetching_blocks = 0, prefetch_percent = 0, lookahead_bytes = 0;

  // In a block's dynamic shared memory.
  int tile_offset() const {
    int warp_sums = threads / 32 * lesser(channels, 32);
    return round_up(channels * kSharedBytesPerChannel + warp_sums * kSharedBytesPerWarpSum, 128);
  }
  int shared_bytes() const { return tile_offset() + tile_bytes + kTileSlack; }
};

SlabPlan plan_slabs(std::span<const Slabs> batch, const Settings &settings,
                    const DeviceLimits &limits);
int64_t tile_pixels(const Slabs &slabs, const SlabPlan &plan, const Settings &settings);

constexpr int kGroupThreads = 256;

struct GroupTiling {
  int64_t slice_size;
  int lanes;        // a power of two
  int lane_stride;  // threads from one lane of a group to the next
  int groups;       // per block
  int slices;
};

// `batch_elements` says how much other work there is to fill the GPU with.
GroupTiling plan_groups(const Groups &groups, int64_t batch_elements, const DeviceLimits &limits);

}  // namespace dali_norm::gpu
