// Changes of each value on its own, for host and device.
#pragma once

#include "core/noise.h"
#include "operators/stages/voxels.h"

namespace dali_norm::intensity {

enum class Change : int { kNoise, kGamma, kScaleShift };

// A double's bits, in an order that the GPU's atomics keep. It is its own inverse.
DN_SHARED long long ordered(long long bits) { return bits < 0 ? bits ^ INT64_MAX : bits; }
DN_SHARED long long key_of(double value) { return ordered(bits_as<long long>(value)); }
DN_SHARED double value_of(long long key) { return bits_as<double>(ordered(key)); }

struct Sample {
  Address input, output;
  int64_t size;
  double amount, shift;  // `amount` is the stddev, the gamma or the factor
  float low, high;       // of a result with noise
  bool truncates;        // the noise, towards 0
  uint64_t seed;
  long long least, most;  // the keys of its finite extremes, which gamma needs
};

template <typename T>
using Real = std::conditional_t<kHolds<float, T>, float, double>;

// Of every `stride`-th value from `first` on.
template <typename T>
DN_SHARED void find_extremes(const Sample &sample, int64_t first, int64_t end, int64_t stride,
                             long long &least, long long &most) {
  constexpr Real<T> kInfinity = HUGE_VALF;
  Real<T> low = kInfinity, high = -kInfinity;
  for (int64_t index = first; index < end; index += stride) {
    auto x = widen<Real<T>>(pointer_to<const T>(sample.input)[index]);
    low = x < low && x > -kInfinity ? x : low, high = x > high && x < kInfinity ? x : high;
  }
  least = key_of(low), most = key_of(high);
}

template <typename T>
DN_SHARED void write(const Sample &sample, Change change, int64_t first, int64_t end,
                     int64_t stride) {
  using R = Real<T>;
  const R amount = sample.amount, shift = sample.shift;
  const R low = value_of(sample.least), range = R(value_of(sample.most)) - low;
  auto each = [&](auto changed) {
    const T *__restrict__ input = pointer_to<const T>(sample.input);
    T *__restrict__ output = pointer_to<T>(sample.output);
    for (int64_t index = first; index < end; index += stride)
      output[index] = narrow<T>(changed(widen<R>(input[index]), index));
  };
  if (change == Change::kNoise) {
    each([&](R x, int64_t index) {
      R added = shift + amount * noise(sample.seed, index);
      return clamp<R>(x + (sample.truncates ? trunc(added) : added), sample.low, sample.high);
    });
  } else if (change == Change::kGamma) {
    each([&](R x, int64_t) {
      // The 1e-7 is MONAI's.
      float share = (x - low) / (range + R(1e-7));
      return x - x == 0 ? powf(share, amount) * range + low : x;
    });
  } else {
    each([&](R x, int64_t) { return x * amount + shift; });
  }
}

// `samples` is on the device.
cudaError_t launch(Sample *samples, int count, int64_t largest, Change change, Type type,
                   cudaStream_t stream);

}  // namespace dali_norm::intensity
