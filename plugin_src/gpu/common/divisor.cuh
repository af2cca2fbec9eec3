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

// The same in two instructions, where number times divisor is below 2^31. Making one takes a real
// division, so it suits those that are kept in shared memory.
struct Divisor {
  unsigned value, magic;

  __device__ static Divisor of(unsigned value) { return {value, (1u << 31) / max(value, 1u) + 1}; }
  __device__ unsigned divide(unsigned number) const { return __umulhi(2 * number, magic); }

  // Leaves the quotient, and returns the remainder.
  __device__ unsigned take(unsigned &number) const {
    unsigned whole = number;
    number = divide(whole);
    return whole - number * value;
  }
};

}  // namespace dali_norm::gpu
