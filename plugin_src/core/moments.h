// Weighted mean and variance, accumulated in double about a pivot taken from the data.
#pragma once

#include "core/types.h"

namespace dali_norm {

// The mean is `pivot + offset`. Two parts keep a small spread on a large int32 value exact, and
// make the offset of a flat group exactly zero.
//
// Extrema travel in the same record: the minimum in `pivot`, and the range in `m2`.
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

DN_SHARED Moments extrema_of(double count, double lowest, double highest) {
  return count == 0 ? Moments{} : Moments{count, lowest, 0, highest - lowest};
}

DN_SHARED Moments merge_extrema(const Moments &first, const Moments &second) {
  if (second.weight == 0) return first;
  if (first.weight == 0) return second;
  double lowest = lesser(first.pivot, second.pivot);
  double a = first.m2 + (first.pivot - lowest), b = second.m2 + (second.pivot - lowest);
  return {first.weight + second.weight, lowest, 0, b != b ? b : greater(a, b)};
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

DN_SHARED Moments merge(const Moments &first, const Moments &second, bool extrema) {
  return extrema ? merge_extrema(first, second) : merge(first, second);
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

// Takes weighted values, or the moments of whole parts, with no division for each.
class WeightedAccumulator {
 public:
  DN_SHARED void add(double value, double weight) { add({weight, value, 0, 0}); }

  DN_SHARED void add(const Moments &part) {
    if (part.weight == 0) return;
    // What hardly counts may lie arbitrarily far out, so it must not stay the pivot.
    if (fabs(part.weight) > 16 * pivot_weight_) {
      earlier_ = moments();
      pivot_ = pivot_from(part.pivot + part.offset);
      pivot_weight_ = fabs(part.weight);
      weight_ = sum_ = squares_ = 0;
    }
    double distance = (part.pivot - pivot_) + part.offset;
    weight_ += part.weight;
    sum_ += part.weight * distance;
    squares_ += part.m2 + part.weight * distance * distance;
  }

  DN_SHARED Moments moments() const {
    return merge(earlier_, moments_from_sums(weight_, pivot_, sum_, squares_));
  }

 private:
  Moments earlier_{};
  double pivot_ = 0, pivot_weight_ = 0, weight_ = 0, sum_ = 0, squares_ = 0;
};

}  // namespace dali_norm
