// A reducer starts as the identity, adds weighted values or the partials of other reducers, and
// gives its own partial. Partials also `merge` in pairs, and `{}` is their identity.
#pragma once

#include "core/job.h"
#include "core/moments.h"

namespace dali_norm {

// Needs no division for each value or partial.
class MomentsReducer {
 public:
  using Partial = Moments;

  DN_SHARED void add(double value, double weight) { add({weight, value, 0, 0}); }

  DN_SHARED void add(const Moments &part) {
    if (part.weight == 0) return;
    // What hardly counts may lie arbitrarily far out, so it must not stay the pivot.
    if (fabs(part.weight) > heavy_weight_) {
      earlier_ = partial();
      pivot_ = pivot_from(part.pivot + part.offset), heavy_weight_ = 16 * fabs(part.weight);
      weight_ = sum_ = squares_ = 0;
    }
    double distance = (part.pivot - pivot_) + part.offset;
    weight_ += part.weight, sum_ += part.weight * distance;
    squares_ += part.weight * distance * distance;
    squares_ += part.m2;
  }

  DN_SHARED Moments partial() const {
    return merge(earlier_, moments_from_sums(weight_, pivot_, sum_, squares_));
  }

 private:
  Moments earlier_{};
  double pivot_ = 0, heavy_weight_ = 0, weight_ = 0, sum_ = 0, squares_ = 0;
};

// Also a pair of percentiles. `highest` keeps a NaN, and passes it on to the range.
struct alignas(16) Extrema {
  double lowest = HUGE_VAL, highest = -HUGE_VAL;
};

DN_SHARED Extrema merge(const Extrema &first, const Extrema &second) {
  return {lesser(first.lowest, second.lowest), greater_or_nan(first.highest, second.highest)};
}

class ExtremaReducer {
 public:
  using Partial = Extrema;

  DN_SHARED void add(double value, double weight) {
    if (weight != 0) add(Extrema{value, value});
  }
  DN_SHARED void add(const Extrema &part) { extrema_ = merge(extrema_, part); }
  DN_SHARED Extrema partial() const { return extrema_; }

 private:
  Extrema extrema_;
};

// Calls `visitor` with a reducer whose partial a group's statistics take the form of.
template <typename Visitor>
DN_SHARED auto visit_reducer(Statistic statistic, Visitor &&visitor) {
  return statistic == Statistic::kMoments ? visitor(MomentsReducer{}) : visitor(ExtremaReducer{});
}

}  // namespace dali_norm
