// From a group's moments and parameters to the numbers that are applied to its elements.
// `At` is where the parameters are (`PerOperand`), or their values (`Parameters`).
#pragma once

#include <cfloat>

#include "core/reducers.h"

namespace dali_norm {

// Readies a part of a group for merging. A supplied mean is taken in here, before the parts are
// merged, because each sample of a pooled batch may have its own.
template <typename At>
DN_SHARED Moments partial_of(const Moments &moments, const Settings &settings, const At &at) {
  return settings.computes_mean ? moments : about(moments, settings.parameter(kMean, at));
}

template <typename At>
DN_SHARED Extrema partial_of(const Extrema &extrema, const Settings &, const At &) {
  return extrema;
}

// (x - m) / s in double.
struct Standardizer {
  double pivot, offset, inverse_stddev;

  DN_SHARED double operator()(double x) const { return (x - pivot - offset) * inverse_stddev; }
};

template <typename At>
DN_SHARED Standardizer standardizer_of(const Moments &moments, const Settings &settings,
                                       const At &at) {
  double spread;
  if (settings.computes_spread) {
    spread = variance(moments, settings.ddof);
  } else {
    spread = settings.parameter(kSpread, at);
    if (!settings.spread_is_variance) spread *= spread;
  }
  spread = greater(spread + settings.epsilon, settings.min_stddev * settings.min_stddev);
#ifdef __CUDA_ARCH__
  double inverse = spread == 0 ? 0 : rsqrt(spread);
#else
  double inverse = spread == 0 ? 0 : 1 / std::sqrt(spread);
#endif
  if (settings.computes_mean) return {moments.pivot, moments.offset, inverse};
  return {settings.parameter(kMean, at), 0, inverse};
}

template <typename At>
DN_SHARED Standardizer standardizer_of(const Extrema &extrema, const Settings &, const At &) {
  double range = extrema.highest - extrema.lowest;
  return {extrema.lowest, 0, range == 0 ? 0 : is_finite(range) ? 1 / range : NAN};
}

// The whole formula in float32, for inputs that float32 holds exactly.
//
// `center` is the float nearest to the mean. What that rounding left is folded into `bias`; no
// element is closer to the mean than `center`, so the fold cannot cancel. `prescale` is a power of
// two, 1 for ordinary data, that keeps the other three within float32's range.
//
// Two floats multiply by 2^255 at most, and the least float32 may need 2^277. So a float32 input is
// first multiplied by `boost()`. A narrower one need not be: it is zero, or overflows either way.
struct alignas(16) Affine {
  static constexpr float kBoostedPrescale = 0x1p127f, kBoost = 0x1p24f;

  float prescale, center, gain, bias;

  DN_SHARED bool is_boosted() const { return prescale == kBoostedPrescale; }
  DN_SHARED float boost() const { return is_boosted() ? kBoost : 1; }
  DN_SHARED float operator()(float x) const { return (x * prescale - center) * gain + bias; }
};

DN_SHARED double within_float(double value) { return clamp<double>(value, -FLT_MAX, FLT_MAX); }

DN_SHARED Affine affine_of(const Standardizer &standardizer, double scale, double shift) {
  double gain = scale * standardizer.inverse_stddev;
  double center = static_cast<float>(standardizer.pivot + standardizer.offset);
  double rest = is_finite(center) ? (standardizer.pivot - center) + standardizer.offset : 0;
  // An infinite bias would give its own sign to the results on both sides of the mean.
  double bias = rest == 0 ? shift : shift - within_float(rest * gain);
  double size = fabs(gain);
  float prescale = 1;
  auto move_out_of_gain = [&](float to_prescale, double to_boost = 1) {
    prescale = to_prescale, center *= to_prescale * to_boost, gain *= 1 / (to_prescale * to_boost);
  };
  if (size != 0 && size < 0x1p-164) {
    move_out_of_gain(0x1p-126f);
  } else if (fabs(center) > 0x1p100 || (size != 0 && size < 0x1p-100)) {
    move_out_of_gain(0x1p-64f);
  } else if (size > 0x1p220 && fabs(center) < 0x1p-64) {
    move_out_of_gain(Affine::kBoostedPrescale, Affine::kBoost);
  } else if (size > 0x1p110 && fabs(center) < 0x1p27) {
    move_out_of_gain(0x1p100f);
  }
  // Where the gain is still too large, only x == center has a finite result: avoid 0 * infinity.
  if (is_finite(gain)) gain = within_float(gain);
  return {prescale, float(center), float(gain), float(bias)};
}

template <typename Partial, typename At>
DN_SHARED Affine affine_of(const Partial &total, const Settings &settings, const At &at) {
  return affine_of(standardizer_of(total, settings, at), settings.parameter(kScale, at),
                   settings.parameter(kShift, at));
}

// `stddevs` is 0 where only the means are wanted.
DN_SHARED void write_statistics(const Moments &moments, double ddof, Address means, Address stddevs,
                                int64_t group) {
  bool empty = moments.weight == 0;
  pointer_to<float>(means)[group] = empty ? NAN : float(moments.pivot + moments.offset);
  if (stddevs)
    pointer_to<float>(stddevs)[group] = empty ? NAN : float(sqrt(variance(moments, ddof)));
}

}  // namespace dali_norm
