// A thread's moments in float32, for GPUs that are slow in double.
#pragma once

#include "core/moments.h"
#include "gpu/common/chunk.h"

namespace dali_norm::gpu {

// For up to a few hundred values. The pivot follows their mean, so that what cancels is never more
// than a chunk's share, and the variance is right to a few parts in 10^7.
class FloatSums {
 public:
  // Takes the values whose bit is set in `selected`.
  __device__ void add(float (&x)[kChunk], unsigned selected) {
    if (selected == 0) return;
    if (count_ == 0) pivot_ = first_selected(x, selected);
    fill_gaps(x, selected, pivot_);
    float sum = 0, squares = 0;
#pragma unroll
    for (float value : x) {
      float distance = value - pivot_;
      sum += distance, squares += distance * distance, distances_ |= __float_as_uint(distance);
    }
    count_ += __popc(selected), sum_ += sum;
    __builtin_assume(count_ >= 1);
    float moved = pivot_ + __fdividef(sum_, count_), step = moved - pivot_;
    float rest = sum_ - count_ * step;
    squares_ += squares - step * (sum_ + rest);
    sum_ = rest, pivot_ = moved;
  }

  // Otherwise a square left float32's range, or a value is not finite.
  __device__ bool is_accurate() const {
    return (squares_ > 0x1p-80f && squares_ < 0x1p120f) || distances_ << 1 == 0;
  }

  __device__ Moments moments() const {
    float offset = count_ == 0 ? 0 : __fdividef(sum_, count_);
    return {count_, pivot_, offset, fmaxf(squares_ - sum_ * offset, 0)};
  }

 private:
  float count_ = 0, pivot_ = 0, sum_ = 0, squares_ = 0;
  unsigned distances_ = 0;  // the bits of all of them
};

}  // namespace dali_norm::gpu
