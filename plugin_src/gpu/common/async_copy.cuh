// Copies from global to shared memory that pass no register.
#pragma once

#include "core/types.h"

namespace dali_norm::gpu {

__device__ inline unsigned shared_address(const void *pointer) {
  return unsigned(__cvta_generic_to_shared(pointer));
}

#if __CUDA_ARCH__ >= 800
// On its last read, input is marked to leave L2 before input that will be read again.
__device__ inline uint64_t eviction_policy(bool last_read) {
  uint64_t policy;
  if (last_read) {
    asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
  } else {
    asm("createpolicy.fractional.L2::evict_normal.b64 %0;" : "=l"(policy));
  }
  return policy;
}
#endif

// Both addresses are multiples of 16. It reads `bytes`, at most 16, and may write all 16.
__device__ inline void start_copy(char *target, const char *source, int bytes, bool last_read) {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.cg.shared.global.L2::cache_hint [%0], [%1], 16, %2, %3;" ::"r"(
                   shared_address(target)),
               "l"(source), "r"(bytes), "l"(eviction_policy(last_read))
               : "memory");
#else
  if (bytes == 16) {
    *reinterpret_cast<uint4 *>(target) = *reinterpret_cast<const uint4 *>(source);
  } else {
    for (int i = 0; i < bytes; ++i) target[i] = source[i];
  }
#endif
}

// The whole block calls it.
__device__ inline void await_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_all;" ::: "memory");
#endif
  __syncthreads();
}

}  // namespace dali_norm::gpu
