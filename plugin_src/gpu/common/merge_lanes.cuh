#pragma once

#include "core/reducers.h"

namespace dali_norm::gpu {

// Merges the partials of `teams` teams of `lanes` threads each, in a fixed order, and leaves team
// t's total in `exchange[t]`. The whole block calls it; a thread that is in no team passes a
// negative one. `exchange` is shared memory with a place for each thread.
template <typename Partial>
__device__ void merge_lanes(const Partial &own, int team, int teams, int lane, int lanes,
                            Partial *exchange) {
  if (team >= 0) exchange[lane * teams + team] = own;
  __syncthreads();
  // The first threads do the merging, whatever their teams, so that whole warps can skip it.
  while (lanes > 1) {
    int pairs = lanes / 2, i = threadIdx.x;
    lanes -= pairs;
    if (i < pairs * teams) exchange[i] = merge(exchange[i], exchange[i + lanes * teams]);
    __syncthreads();
  }
}

}  // namespace dali_norm::gpu
