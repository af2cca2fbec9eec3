#pragma once

#include "core/moments.h"

namespace dali_norm::gpu {

// Merges the moments of a team of `lanes` threads (a power of two, `stride` apart) in a fixed
// order, and returns the result to each. The whole block calls it, once.
template <int kThreads>
__device__ Moments merge_lanes(Moments own, int lane, int lanes, int stride) {
  __shared__ Moments exchange[kThreads];
  if (lanes == 1) return own;
  exchange[threadIdx.x] = own;
  __syncthreads();
  for (int half = lanes / 2; half > 0; half /= 2) {
    if (lane < half)
      exchange[threadIdx.x] = own = merge(own, exchange[threadIdx.x + half * stride]);
    __syncthreads();
  }
  return exchange[threadIdx.x - lane * stride];
}

}  // namespace dali_norm::gpu
