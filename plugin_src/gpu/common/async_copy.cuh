// Copies from global to shared memory that pass no register, where the GPU has them.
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

// Both addresses are multiples of the size of `Bits`.
//
// It has no cache hint. With one, CUDA 13.0 assembles an illegal instruction for sm_90 wherever it
// splits the shared address into a register and a uniform register.
template <typename Bits>
__device__ void start_copy(Bits *target, const Bits *source) {
#if __CUDA_ARCH__ >= 800
  if constexpr (sizeof(Bits) == 16) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared_address(target)),
                 "l"(source)
                 : "memory");
  } else if constexpr (sizeof(Bits) >= 4) {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2;" ::"r"(shared_address(target)),
                 "l"(source), "n"(sizeof(Bits))
                 : "memory");
  } else
#endif
    *target = *source;
}

__device__ inline void prefetch_to_l2(Address address) {
#ifdef __CUDA_ARCH__
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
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
