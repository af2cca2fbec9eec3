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
  int max_cluster;  // 1 without clusters; 0 rules out the one-read path
  bool tuned_kernels = true;
};

constexpr int kMaxSlabChannels = 256;
constexpr int kMaxSlabThreads = 512;

struct SlabPlan {
  int cluster;  // blocks that hold one slab on the chip; 0 if the slabs are streamed in tiles
  int threads;
  int tile_bytes, channels;  // the most that any block holds
};

SlabPlan plan_slabs(std::span<const Slabs> batch, const Settings &settings,
                    const DeviceLimits &limits);
int64_t tile_pixels(const Slabs &slabs, const SlabPlan &plan, const Settings &settings);

// Part of a chain: one slab to reduce or to apply.
struct Link {
  int sample;
  int64_t slab;
  bool applies;
};

// Orders both passes over streamed slabs for one launch, so that a slab is applied soon after it
// is reduced, while L2 still has it. Empty where separate launches do as well.
std::vector<Link> plan_chain(std::span<const Slabs> batch, const SlabPlan &plan,
                             const Settings &settings, const DeviceLimits &limits);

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
