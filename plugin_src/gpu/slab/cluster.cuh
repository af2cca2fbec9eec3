// Lets the blocks of a cluster, which start together, read each other's shared memory.
#pragma once

#include <cooperative_groups.h>

namespace dali_norm::gpu {

// Before sm_90 no plan has a cluster of several blocks, so nothing calls these.
struct Cluster {
#if __CUDA_ARCH__ >= 900
  __device__ static void sync() { cooperative_groups::this_cluster().sync(); }

  template <typename T>
  __device__ static const T *in_block(int rank, const T *own) {
    return cooperative_groups::this_cluster().map_shared_rank(own, rank);
  }

  // A block must outlive its neighbours' reads of its shared memory.
  __device__ static void signal_reads_done() {
    cooperative_groups::this_cluster().barrier_arrive();
  }
  __device__ static void await_reads_done() { cooperative_groups::this_cluster().barrier_wait(); }
#else
  __device__ static void sync() {}
  template <typename T>
  __device__ static const T *in_block(int, const T *own) {
    return own;
  }
  __device__ static void signal_reads_done() {}
  __device__ static void await_reads_done() {}
#endif
};

}  // namespace dali_norm::gpu
