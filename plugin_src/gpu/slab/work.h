// The slab kernels' descriptors and launchers.
#pragma once

#include "gpu/common/passes.h"
#include "gpu/slab/plan.h"

namespace dali_norm::gpu {

// How a block comes by its statistics before it writes its tile.
enum class SlabDriver { kCluster, kChain, kTotals };

// Starts as zeros.
struct alignas(32) ChainState {
  unsigned claims, finished, drops;
};

// A block takes one tile of one slab.
struct SlabWork : Work {
  Slabs view;
  int64_t tile_pixels;
  Address input_end;        // of the run of dense samples that this is part of; else 0
  Address chains, dropped;  // where chained: a `ChainState` per slab, and an int per tile
};

void launch_reduce(const Table<SlabWork> &table, const SlabPlan &plan, const Settings &settings,
                   Context &context);
void launch_apply(const Table<SlabWork> &table, SlabDriver driver, const SlabPlan &plan,
                  const Settings &settings, Context &context);

}  // namespace dali_norm::gpu
