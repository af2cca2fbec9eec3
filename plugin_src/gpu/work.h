// The descriptors of the reduce and apply kernels, and their launchers.
#pragma once

#include "core/groups.h"
#include "core/slabs.h"
#include "gpu/table.h"

namespace dali_norm::gpu {

enum class Pass {
  kFused,    // reduce and apply in one launch
  kReduce,   // write a partial for each slice of each group
  kApply,    // read the merged moments, if any are needed
  kChained,  // like kFused, but the blocks meet in global memory
};

// Where a sample's moments lie in scratch memory.
struct Scratch {
  Address partials, merged;
  int64_t partials_per_group;

  DN_SHARED Moments &partial(int64_t group, int64_t slice) const {
    return pointer_to<Moments>(partials)[group * partials_per_group + slice];
  }
  DN_SHARED Moments &total(int64_t group) const { return pointer_to<Moments>(merged)[group]; }
};

struct Work {
  int64_t blocks, first_block;
  int64_t slices;  // per slab or group
  Scratch scratch;
};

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

// A block takes one slice of a few groups, with `lanes` threads on each.
struct GroupWork : Work {
  Groups view;
  GroupTiling tiling;
  int64_t stacked;  // how many samples, from this one on, the blocks reduce together
};

// A few threads merge each group's partials, and store them or write them out as statistics.
struct MergeWork : Work {
  int64_t groups, lanes;
  Address means, stddevs;
};

constexpr int kMergeThreads = 256;

void launch(const Table<SlabWork> &table, Pass pass, const SlabPlan &plan, const Settings &settings,
            Context &context);
void launch(const Table<GroupWork> &table, Pass pass, const Settings &settings, Context &context);
void launch(const Table<MergeWork> &table, const Settings &settings, Context &context);
void launch_per_pixel(const Table<SlabWork> &table, const SlabPlan &plan, const Settings &settings,
                      Context &context);

}  // namespace dali_norm::gpu
