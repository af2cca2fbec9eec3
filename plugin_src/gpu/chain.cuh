// Lets one launch hold both passes. Blocks take their work in the order in which they start, and
// wait only for earlier ones, which are running or done. So nothing assumes that all are resident.
#pragma once

#include <cuda/atomic>

#include "gpu/merge_lanes.cuh"
#include "gpu/work.h"

namespace dali_norm::gpu {

using Counter = cuda::atomic_ref<unsigned, cuda::thread_scope_device>;

// Counts a slab's reduced tiles, and one more when they have been merged.
__device__ inline Counter finished(const Table<SlabWork> &table, const SlabWork &work) {
  return Counter(const_cast<SlabWork *>(table.items)[work.reducing_item].finished);
}

// L1 does not see what other blocks of the same launch write.
__device__ inline Moments load_past_l1(const Moments &moments) {
  const auto *halves = reinterpret_cast<const double2 *>(&moments);
  double2 first = __ldcg(halves), second = __ldcg(halves + 1);
  return {first.x, first.y, second.x, second.y};
}

__device__ inline unsigned take_ticket(const Table<SlabWork> &table) {
  __shared__ unsigned ticket;
  if (threadIdx.x == 0) ticket = atomicAdd(&const_cast<SlabWork *>(table.items)->tickets, 1);
  __syncthreads();
  return ticket;
}

// Called by a block that has written its partials. The slab's last one merges them all, in an
// order that does not depend on which block that is.
__device__ __noinline__ inline void merge_if_last(const Table<SlabWork> &table,
                                                  const SlabWork &work, bool extrema,
                                                  Moments *exchange) {
  __syncthreads();
  bool last = threadIdx.x == 0 &&
              finished(table, work).fetch_add(1, cuda::memory_order_acq_rel) == work.slices - 1;
  if (!__syncthreads_or(last)) return;
  int groups = work.view.groups_per_slab(),
      lanes = 1 << (31 - __clz(lesser<int>(blockDim.x / groups, divide_up(work.slices, 4))));
  int lane = threadIdx.x % lanes, group = threadIdx.x / lanes;
  Moments moments =
      merge_parts(lane, group < groups ? int(work.slices) : 0, lanes, extrema,
                  [&](int slice) { return load_past_l1(work.scratch.partial(group, slice)); });
  moments = merge_lanes(moments, group < groups ? lane : lanes, lanes, 1, extrema, exchange);
  if (group < groups && lane == 0) work.scratch.total(group) = moments;
  __syncthreads();
  if (threadIdx.x == 0) finished(table, work).fetch_add(1, cuda::memory_order_release);
}

__device__ inline void await_merge(const Table<SlabWork> &table, const SlabWork &work) {
  if (threadIdx.x == 0) {
    while (finished(table, work).load(cuda::memory_order_acquire) <= work.slices) __nanosleep(100);
  }
  __syncthreads();
}

}  // namespace dali_norm::gpu
