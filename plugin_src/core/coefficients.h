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
struct alignas(16) Affine {
  float prescale, center, gain, bias;

  DN_SHARED float operator()(float x) const { return (x * prescale - center) * gain + bias; }
};

DN_SHARED Affine affine_of(const Standardizer &standardizer, double scale, double shift) {
  double gain = scale * standardizer.inverse_stddev;
  double center = static_cast<float>(standardizer.pivot + standardizer.offset);
  double rest = is_finite(center) ? (standardizer.pivot - center) + standardizer.offset : 0;
  double bias = rest == 0 ? shift : shift - rest * gain;
  double prescale = 1, size = fabs(gain);
  auto move_to_prescale = [&](double power, double inverse) { prescale = power, gain *= inverse; };
  if (size != 0 && size < 0x1p-164) {
    move_to_prescale(0x1p-126, 0x1p126);
  } else if (fabs(center) > 0x1p100 || (size != 0 && size < 0x1p-100)) {
    move_to_prescale(0x1p-64, 0x1p64);
  } else if (size > 0x1p164 && fabs(center) < 1) {
    move_to_prescale(0x1p126, 0x1p-126);
  } else if (size > 0x1p100 && fabs(center) < 0x1p60) {
    move_to_prescale(0x1p64, 0x1p-64);
  }
  // Where the gain is still too large, only x == center has a finite result: avoid 0 * infinity.
  if (is_finite(gain)) gain = clamp<double>(gain, -FLT_MAX, FLT_MAX);
  return {float(prescale), float(center * prescale), float(gain), float(bias)};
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
