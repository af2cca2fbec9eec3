// An image or a volume, seen as `outer` volumes whose voxels have `inner` values each.
#pragma once

#include <cuda_runtime_api.h>

#include "core/types.h"

namespace dali_norm {

struct Voxels {
  int64_t outer;
  int sides[3];  // D, H and W. An image has a depth of 1
  int inner;

  DN_SHARED int row_length() const { return sides[2] * inner; }
  DN_SHARED int plane_size() const { return sides[1] * row_length(); }
  DN_SHARED int volume_size() const { return sides[0] * plane_size(); }
  DN_SHARED int64_t rows() const { return outer * sides[0] * sides[1]; }
};

// SciPy's `mirror`, which does not repeat the edge.
DN_SHARED int mirrored(int index, int extent) {
  if (index >= 0 && index < extent) return index;
  int period = greater(2 * extent - 2, 1), within = (index < 0 ? -index : index) % period;
  return within < extent ? within : period - within;
}

// Each sample has a row of blocks, which take their shares of its `tiles` in turns.
inline dim3 grid_for(int samples, int64_t tiles) {
  constexpr int64_t kMostRows = 65535;
  return dim3(clamp<int64_t>(tiles, 1, 1 << 20), lesser<int64_t>(samples, kMostRows),
              divide_up<int64_t>(samples, kMostRows));
}

#ifdef __CUDACC__
// It may lie past the batch.
__device__ inline int sample_of_block() { return blockIdx.z * gridDim.y + blockIdx.y; }
#endif

}  // namespace dali_norm
