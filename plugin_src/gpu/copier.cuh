// Copies a run of global memory into shared memory.
//
// A *staged* copy, which takes sm_90, leaves that to the copy engine. No thread is then held up by
// a full queue, and the start of the run can be used before its end is there.
#pragma once

#include <cuda_pipeline_primitives.h>

#include "gpu/plan.h"

namespace dali_norm::gpu {

class Copier {
 public:
  // The whole block makes one, before a barrier. `buffer` is where all its copies go.
  __device__ Copier(const char *buffer, bool staged)
      : buffer_(shared_address(buffer)), staged_(staged) {
#if __CUDA_ARCH__ >= 900
    if (!staged || threadIdx.x >= kStages) return;
    asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" ::"r"(barrier(threadIdx.x)) : "memory");
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
  }

  // Called by the whole block. Both addresses and `bytes` are multiples of 16. On its last read,
  // input is marked to leave L2 before input that will be read again.
  __device__ void start(void *target, const void *source, int bytes, bool last_read) {
#if __CUDA_ARCH__ >= 900
    if (staged_) return start_stages(shared_address(target), address_of(source), bytes, last_read);
#endif
    for (int offset = 16 * threadIdx.x; offset < bytes; offset += 16 * blockDim.x) {
      void *to = static_cast<char *>(target) + offset;
      const void *from = static_cast<const char *>(source) + offset;
#if __CUDA_ARCH__ >= 800
      asm volatile(
          "cp.async.cg.shared.global.L2::cache_hint [%0], [%1], 16, %2;" ::"r"(shared_address(to)),
          "l"(from), "l"(policy(last_read))
          : "memory");
#else
      __pipeline_memcpy_async(to, from, 16);
#endif
    }
  }

  // The whole block calls it. Afterwards only what `await` guards may still be on its way.
  __device__ void sync() const {
    __pipeline_commit();
    __pipeline_wait_prior(0);
    __syncthreads();
  }

  // Waits until the buffer is filled up to and including `last`.
  __device__ void await(const void *last) {
    await_stage((shared_address(last) - buffer_) / kStageBytes);
  }
  __device__ void await_all() { await_stage(kStages - 1); }

 private:
  static constexpr int kStages = 8, kStageBytes = kMaxTileBytes / kStages;

  __device__ static unsigned shared_address(const void *pointer) {
    return unsigned(__cvta_generic_to_shared(pointer));
  }

  __device__ static unsigned barrier(int stage) {
    __shared__ uint64_t barriers[kStages];
    return shared_address(barriers + stage);
  }

#if __CUDA_ARCH__ >= 800
  __device__ static uint64_t policy(bool last_read) {
    uint64_t policy;
    if (last_read) {
      asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
    } else {
      asm("createpolicy.fractional.L2::evict_normal.b64 %0;" : "=l"(policy));
    }
    return policy;
  }
#endif

#if __CUDA_ARCH__ >= 900
  // Thread s starts what goes to the s-th part of the buffer.
  __device__ void start_stages(int target, Address source, int bytes, bool last_read) {
    phase_ ^= 1, stages_seen_ = 0;
    if (threadIdx.x >= kStages) return;
    int stage_start = buffer_ + threadIdx.x * kStageBytes, first = greater(stage_start, target);
    int size = greater(lesser(stage_start + kStageBytes, target + bytes) - first, 0);
    asm volatile(
        "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier(threadIdx.x)),
        "r"(size)
        : "memory");
    if (size == 0) return;
    asm volatile(
        "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint "
        "[%0], [%1], %2, [%3], %4;" ::"r"(first),
        "l"(source + first - target), "r"(size), "r"(barrier(threadIdx.x)), "l"(policy(last_read))
        : "memory");
  }
#endif

  __device__ void await_stage(int stage) {
#if __CUDA_ARCH__ >= 900
#pragma unroll 1
    while (stages_seen_ <= stage) {
      int done;
      asm volatile(
          "{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.b32 %0, 1, "
          "0, p; }"
          : "=r"(done)
          : "r"(barrier(stages_seen_)), "r"(phase_)
          : "memory");
      stages_seen_ += done;
    }
#endif
  }

  unsigned buffer_;
  bool staged_;
  int phase_ = 1, stages_seen_ = kStages;
};

}  // namespace dali_norm::gpu
