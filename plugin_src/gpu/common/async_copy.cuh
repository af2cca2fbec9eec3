// Copies from global to shared memory that pass no register.
#pragma once

#include "core/types.h"

namespace dali_norm::gpu {

// A function that is not inlined must be told where its pointers lead.
__device__ __forceinline__ void in_shared_memory(const void *pointer) {
  __builtin_assume(__isShared(pointer));
}

__device__ inline unsigned shared_address(const void *pointer) {
  return unsigned(__cvta_generic_to_shared(pointer));
}

// Both addresses are multiples of 16. It reads `bytes`, at most 16, and may write all 16.
//
// It has no cache hint. With one, CUDA 13.0 assembles an illegal instruction for sm_90 wherever it
// splits the shared address into a register and a uniform register.
__device__ inline void start_copy(char *target, const char *source, int bytes) {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(target)),
               "l"(source), "r"(bytes)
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
