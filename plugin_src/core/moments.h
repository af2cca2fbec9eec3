// Weighted mean and variance, accumulated in double about a pivot taken from the data.
#pragma once

#include "core/types.h"

namespace dali_norm {

// The mean is `pivot + offset`. Two parts keep a small spread on a large int32 value exact, and
// make the offset of a flat group exactly zero.
struct alignas(16) Moments {
  double weight, pivot, offset;
  double m2;  // weighted sum of squared distances from the mean
};

// A non-finite pivot would turn an infinite mean into NaN.
DN_SHARED double pivot_from(double value) { return is_finite(value) ? value : 0; }

// `sum` and `squares` are those of `x - pivot`.
DN_SHARED Moments moments_from_sums(double weight, double pivot, double sum, double squares) {
  if (weight == 0) return {};
  double offset = sum / weight;
  return {weight, pivot, offset, greater(squares - sum * offset, 0.0)};
}

// From the sums of x itself. They are integers below 2^53, so moving to a pivot is exact.
DN_SHARED Moments moments_from_integer_sums(double count, double sum, double squares) {
  if (count == 0) return {};
  double pivot = rintf(float(sum) / float(count));
  return moments_from_sums(count, pivot, sum - count * pivot,
                           squares - pivot * (2 * sum - count * pivot));
}

DN_SHARED Moments merge(const Moments &first, const Moments &second) {
  if (second.weight == 0) return first;
  if (first.weight == 0) return second;
  // The heavier side keeps its pivot: an outlier must not become the origin.
  bool swap = second.weight > first.weight;
  Moments heavy = swap ? second : first, light = swap ? first : second;
  double weight = heavy.weight + light.weight;
  double distance = (light.pivot - heavy.pivot) + (light.offset - heavy.offset);
  double step = distance * (light.weight / weight);
  return {weight, heavy.pivot, heavy.offset + (is_finite(distance) ? step : light.offset),
          heavy.m2 + light.m2 + distance * step * heavy.weight};
}

// The same elements measured from `center`. Such moments merge by plain addition.
DN_SHARED Moments about(const Moments &moments, double center) {
  double distance = (moments.pivot - center) + moments.offset;
  return {moments.weight, 0, 0, moments.m2 + moments.weight * distance * distance};
}

DN_SHARED double variance(const Moments &moments, double ddof) {
  if (!is_finite(moments.m2)) return NAN;
  return moments.weight <= ddof ? 0 : moments.m2 / (moments.weight - ddof);
}

}  // namespace dali_norm
