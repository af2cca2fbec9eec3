// Lets a slab's blocks exchange their moments through global memory, and so keep their tiles.
//
// A block claims and reduces tiles until the slab has none left, and holds only its last. It then
// waits for tiles that running blocks have claimed, so nothing assumes that all are resident.
// Each tile that was dropped for another goes to a block that came too late to claim one.
#pragma once

#include <cuda/atomic>

#include "gpu/slab/work.h"

namespace dali_norm::gpu {

// The whole block calls each method. Tiles have the indices that `Tile` takes.
class Chain {
 public:
  static constexpr unsigned kNone = ~0u;

  __device__ Chain(const SlabWork &work, unsigned slab) : work_(work), slab_(slab) {}

  __device__ unsigned claim() const {
    return from_first_thread([&] { return next_tile(atomicAdd(&state().claims, 1)); });
  }

  // A tile's groups lie together, since the threads that merge them do.
  template <typename Partial>
  __device__ Partial *partials(int slice) const {
    return pointer_to<Partial>(work_.scratch.partials) +
           int64_t{slab_ * slices() + slice} * work_.view.groups_per_slab();
  }

  // Publishes the partials that the block wrote for `tile`, and claims the next.
  __device__ unsigned finish(unsigned tile) const {
    __syncthreads();
    return from_first_thread([&] {
      unsigned claimed = atomicAdd(&state().claims, 1);
      Counter(state().finished).fetch_add(1, cuda::memory_order_release);
      if (claimed < slices()) dropped(atomicAdd(&state().drops, 1)) = tile;
      return next_tile(claimed);
    });
  }

  __device__ void await_partials() const {
    if (threadIdx.x == 0) {
      while (Counter(state().finished).load(cuda::memory_order_relaxed) < slices()) __nanosleep(50);
      cuda::atomic_thread_fence(cuda::memory_order_acquire, cuda::thread_scope_device);
    }
    __syncthreads();
  }

  // For a block that got no tile to reduce. The latest comes first, since L2 is most likely to have
  // it.
  __device__ unsigned await_dropped() const {
    await_partials();
    return from_first_thread([&] { return dropped(atomicSub(&state().drops, 1) - 1); });
  }

 private:
  using Counter = cuda::atomic_ref<unsigned, cuda::thread_scope_device>;

  __device__ unsigned slices() const { return unsigned(work_.slices); }
  __device__ ChainState &state() const { return pointer_to<ChainState>(work_.chains)[slab_]; }
  __device__ unsigned &dropped(unsigned index) const {
    return pointer_to<unsigned>(work_.dropped)[slab_ * slices() + index];
  }
  __device__ unsigned next_tile(unsigned claimed) const {
    return claimed < slices() ? slab_ * slices() + claimed : kNone;
  }

  template <typename Task>
  __device__ static unsigned from_first_thread(const Task &task) {
    __shared__ unsigned result;
    if (threadIdx.x == 0) result = task();
    __syncthreads();
    return result;
  }

  const SlabWork &work_;
  unsigned slab_;
};

}  // namespace dali_norm::gpu
