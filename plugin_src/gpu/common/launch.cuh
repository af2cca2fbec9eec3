// Queues a kernel, and checks that it was.
#pragma once

#include "gpu/context.h"

namespace dali_norm::gpu {

struct Grid {
  unsigned blocks;
  int threads, shared_bytes = 0, cluster = 1;
};

template <typename... Parameters, typename... Arguments>
void launch(void (*kernel)(Parameters...), Grid grid, Context &context,
            const Arguments &...arguments) {
  if (grid.shared_bytes > (40 << 10)) {
    // Always the same value, since other threads may be launching this kernel too.
    check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                               context.limits.shared_bytes_for_each(1)));
  }
  cudaLaunchAttribute cluster{cudaLaunchAttributeClusterDimension};
  cluster.val.clusterDim = {unsigned(grid.cluster), 1, 1};
  cudaLaunchConfig_t config{
      grid.blocks, unsigned(grid.threads), size_t(grid.shared_bytes), context.stream,
      &cluster,    grid.cluster > 1};
  check(cudaLaunchKernelEx(&config, kernel, arguments...));
}

__device__ inline char *dynamic_shared_memory() {
  extern __shared__ __align__(128) char bytes[];
  return bytes;
}

}  // namespace dali_norm::gpu
