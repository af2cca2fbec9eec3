#pragma once

namespace dali_norm::gpu {

// Divides numbers below 2^20 in three instructions, where integer division takes some twenty.
class SmallDivisor {
 public:
  __device__ explicit SmallDivisor(int value) : value_(value) { inverse_ = __fdividef(1, value); }

  __device__ operator int() const { return value_; }
  // The half keeps the product further from a whole number than its rounding error.
  __device__ int divide(int number) const { return int(fmaf(number, inverse_, 0.5f * inverse_)); }
  __device__ int remainder(int number) const { return number - divide(number) * value_; }

 private:
  int value_;
  float inverse_;
};

}  // namespace dali_norm::gpu
