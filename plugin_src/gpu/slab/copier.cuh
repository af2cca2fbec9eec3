// Copies a run of global memory into shared memory.
//
// A *staged* copy, which takes sm_90, leaves that to the copy engine. No thread is then held up by
// a full queue, and the start of the run can be used before its end is there.
#pragma once

#include <cuda/ptx>

#include "gpu/common/async_copy.cuh"
#include "gpu/slab/plan.h"

// On sm_120 the older form assembles to a system call, for which the driver sets gigabytes aside.
// Every toolkit that knows that GPU has the newer.
#if __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1208
#define DN_BULK_TARGET "shared::cta"
#else
#define DN_BULK_TARGET "shared::cluster"
#endif

namespace dali_norm::gpu {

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

class Copier {
 public:
  // The whole block makes one, before a barrier. `buffer` is where all its copies go.
  __device__ Copier(const char *buffer, bool staged)
      : buffer_(shared_address(buffer)), staged_(staged) {
#if __CUDA_ARCH__ >= 900
    if (!staged || threadIdx.x >= kStages) return;
    // CUDA 12.4's `cuda::ptx` has neither of these.
    asm volatile(
        "mbarrier.init.shared::cta.b64 [%0], 1;" ::"r"(shared_address(barrier(threadIdx.x)))
        : "memory");
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
  }

  // Called by the whole block. Both addresses and `bytes` are multiples of 16.
  __device__ void start(void *target, const void *source, int bytes, bool last_read) {
#if __CUDA_ARCH__ >= 900
    if (staged_) return start_stages(shared_address(target), address_of(source), bytes, last_read);
#endif
    for (int offset = 16 * threadIdx.x; offset < bytes; offset += 16 * blockDim.x) {
      char *to = static_cast<char *>(target) + offset;
      const char *from = static_cast<const char *>(source) + offset;
#if __CUDA_ARCH__ >= 800
      asm volatile(
          "cp.async.cg.shared.global.L2::cache_hint [%0], [%1], 16, %2;" ::"r"(shared_address(to)),
          "l"(from), "l"(eviction_policy(last_read))
          : "memory");
#else
      start_copy(reinterpret_cast<uint4 *>(to), reinterpret_cast<const uint4 *>(from));
#endif
    }
  }

  // The whole block calls it. Afterwards only what `await` guards may still be on its way.
  __device__ void sync() const { await_copies(); }

  // Waits until the buffer is filled up to and including `last`.
  __device__ void await(const void *last) {
    await_stage((shared_address(last) - buffer_) / kStageBytes);
  }
  __device__ void await_all() { await_stage(kStages - 1); }

 private:
  static constexpr int kStages = 8, kStageBytes = kMaxTileBytes / kStages;

  __device__ static uint64_t *barrier(int stage) {
    __shared__ uint64_t barriers[kStages];
    return barriers + stage;
  }

#if __CUDA_ARCH__ >= 900
  // Thread s starts what goes to the s-th part of the buffer.
  __device__ void start_stages(int target, Address source, int bytes, bool last_read) {
    phase_ ^= 1, stages_seen_ = 0;
    if (threadIdx.x >= kStages) return;
    int stage_start = buffer_ + threadIdx.x * kStageBytes, first = greater(stage_start, target);
    int size = greater(lesser(stage_start + kStageBytes, target + bytes) - first, 0);
    namespace ptx = cuda::ptx;
    ptx::mbarrier_arrive_expect_tx(ptx::sem_release, ptx::scope_cta, ptx::space_shared,
                                   barrier(threadIdx.x), size);
    if (size == 0) return;
    // `cuda::ptx` has this copy only without the cache hint.
    asm volatile("cp.async.bulk." DN_BULK_TARGET
                 ".global.mbarrier::complete_tx::bytes.L2::cache_hint "
                 "[%0], [%1], %2, [%3], %4;" ::"r"(first),
                 "l"(source + first - target), "r"(size), "r"(shared_address(barrier(threadIdx.x))),
                 "l"(eviction_policy(last_read))
                 : "memory");
  }
#endif

  __device__ void await_stage(int stage) {
#if __CUDA_ARCH__ >= 900
#pragma unroll 1
    while (stages_seen_ <= stage)
      stages_seen_ += cuda::ptx::mbarrier_try_wait_parity(barrier(stages_seen_), phase_);
#endif
  }

  unsigned buffer_;
  bool staged_;
  int phase_ = 1, stages_seen_ = kStages;
};

}  // namespace dali_norm::gpu
