#pragma once

#include "core/moments.h"

namespace dali_norm::gpu {

// Merges the moments of a team of `lanes` threads (a power of two, `stride` apart) in a fixed
// order, and returns the result to each. The whole block calls it; `exchange` is shared memory with
// a place for each thread.
__device__ inline Moments merge_lanes(Moments own, int lane, int lanes, int stride, bool extrema,
                                      Moments *exchange) {
  if (lanes == 1) return own;
  exchange[threadIdx.x] = own;
  __syncthreads();
  for (int half = lanes / 2; half > 0; half /= 2) {
    if (lane < half)
      exchange[threadIdx.x] = own = merge(own, exchange[threadIdx.x + half * stride], extrema);
    __syncthreads();
  }
  return exchange[threadIdx.x - lane * stride];
}

}  // namespace dali_norm::gpu
