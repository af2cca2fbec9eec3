// A row of blocks for each sample, and a warp for each of its rows.
#include "operators/stages/patch.h"

namespace dali_norm::patch {
namespace {

constexpr int kWarps = 8, kRowsPerWarp = 4, kMostBlocksPerSample = 4096;

__global__ void __launch_bounds__(32 * kWarps, 4) patch_kernel(const Patch *patches, Type type) {
  const Patch patch = patches[blockIdx.x];
  for (int64_t row = blockIdx.y * kWarps + threadIdx.y; row < patch.rows; row += gridDim.y * kWarps)
    visit_type(type, [&](auto tag) { write_row<decltype(tag)>(patch, row, threadIdx.x, 32); });
}

}  // namespace

cudaError_t launch(const Patch *patches, int count, int64_t most_rows, Type type,
                   cudaStream_t stream) {
  dim3 grid(count, lesser<int64_t>(most_rows / (kWarps * kRowsPerWarp) + 1, kMostBlocksPerSample));
  patch_kernel<<<grid, dim3(32, kWarps), 0, stream>>>(patches, type);
  return cudaGetLastError();
}

}  // namespace dali_norm::patch
