// A separable blur of float32, with SciPy's `mirror` at the edges.
#pragma once

#include <span>

#include "operators/stages/voxels.h"

namespace dali_norm::blur {

// The GPU blurs down the `length` rows of `outer` planes, and may then blur across them.
struct Pass {
  static constexpr int kThreads = 128, kRows = 16, kLargestUnrolled = 11;

  Address input, output, weights;  // the weights from the centre outwards
  int64_t outer;
  int length, columns, radius;
  int step;  // between neighbours across, or 0

  DN_SHARED bool is_unrolled() const {
    return radius > 0 && radius <= kLargestUnrolled && radius < length;
  }
  DN_SHARED int segments() const { return divide_up(length, kRows); }
  // A block's threads also blur down the columns on either side of those that it writes.
  DN_SHARED int tile_width() const {
    return columns <= kThreads ? kThreads : kThreads - 2 * radius * step;
  }
  DN_SHARED int64_t tiles() const {
    if (step == 0) return divide_up(outer * segments() * columns, kThreads);
    return outer * segments() * divide_up(columns, tile_width());
  }
  bool can_go_across(int width, int inner) const {
    return is_unrolled() && radius < width && 3 * radius * inner <= kThreads;
  }
};

// One pass for each sample. `uploaded` is the device's copy.
cudaError_t launch(std::span<const Pass> passes, const Pass *uploaded, cudaStream_t stream);

}  // namespace dali_norm::blur
