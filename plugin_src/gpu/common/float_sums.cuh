// A thread's moments in float32, for GPUs that are slow in double.
#pragma once

#include "core/moments.h"
#include "gpu/common/chunk.h"

namespace dali_norm::gpu {

// For up to a few hundred values. The pivot follows their mean, so that what cancels is never more
// than a chunk's share, and the variance is right to a few parts in 10^7.
struct FloatSums {
  float count = 0, pivot = 0, sum = 0, squares = 0;
  unsigned distances = 0;  // the bits of all of them

  // Takes the values whose bit is set in `selected`.
  template <int kCount>
  __device__ void add(float (&x)[kCount], unsigned selected) {
    if (selected == 0) return;
    if (count == 0) pivot = first_selected(x, selected);
    fill_gaps(x, selected, pivot);
    add_about_pivot(x, __popc(selected));
    __builtin_assume(count >= 1);
    float moved = pivot + __fdividef(sum, count), step = moved - pivot;
    float rest = sum - count * step;
    squares -= step * (sum + rest);
    sum = rest, pivot = moved;
  }

  // Leaves the pivot, so it is for no more values than came before.
  template <int kCount>
  __device__ void add_about_pivot(const float (&x)[kCount], int selected = kCount) {
    float own_sum = 0, own_squares = 0;
#pragma unroll
    for (float value : x) {
      float distance = value - pivot;
      own_sum += distance, own_squares += distance * distance;
      distances |= __float_as_uint(distance);
    }
    count += selected, sum += own_sum, squares += own_squares;
  }

  // Otherwise a square left float32's range, or a value is not finite.
  __device__ bool is_accurate() const {
    return (squares > 0x1p-80f && squares < 0x1p120f) || distances << 1 == 0;
  }

  __device__ Moments moments() const {
    float offset = count == 0 ? 0 : __fdividef(sum, count);
    return {count, pivot, offset, fmaxf(squares - sum * offset, 0)};
  }
};

}  // namespace dali_norm::gpu
