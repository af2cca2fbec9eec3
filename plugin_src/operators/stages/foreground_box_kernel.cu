// A warp for each row.
#include "operators/stages/foreground_box.h"

namespace dali_norm::foreground {
namespace {

constexpr int kWarps = 8, kRowsPerWarp = 16;

__global__ void search_kernel(Search *searches, int count, Type type) {
  if (sample_of_block() >= count) return;
  const Search search = searches[sample_of_block()];
  Bounds own, &all = searches[sample_of_block()].bounds;
  visit_type(type, [&](auto tag) {
    for (int64_t row = blockIdx.x * kWarps + threadIdx.y; row < search.voxels.rows();
         row += gridDim.x * kWarps)
      search.add_row<decltype(tag)>(row, threadIdx.x, 32, own);
  });
  for (int axis = 0; axis < 3; ++axis) {
    for (int lanes = 16; lanes; lanes /= 2)
      own.add(axis, __shfl_xor_sync(~0u, own.first[axis], lanes),
              __shfl_xor_sync(~0u, own.last[axis], lanes));
    if (threadIdx.x == 0 && own.last[axis] >= 0)
      atomicMin(&all.first[axis], own.first[axis]), atomicMax(&all.last[axis], own.last[axis]);
  }
}

__global__ void box_kernel(const Search *searches) { searches[blockIdx.x].write(); }

}  // namespace

cudaError_t launch(Search *searches, int count, int64_t most_rows, Type type, cudaStream_t stream) {
  dim3 grid = grid_for(count, divide_up(most_rows, kWarps * kRowsPerWarp));
  search_kernel<<<grid, dim3(32, kWarps), 0, stream>>>(searches, count, type);
  box_kernel<<<count, 1, 0, stream>>>(searches);
  return cudaGetLastError();
}

}  // namespace dali_norm::foreground
