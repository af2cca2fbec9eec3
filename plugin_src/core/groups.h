// The general path: any sample, walked group by group, in double.
#pragma once

#include <span>
#include <vector>

#include "core/coefficients.h"

namespace dali_norm {

// A sample with its kept axes first. It has at least one reduced axis.
struct Groups {
  PerOperand start;

  int64_t count, size;  // groups, and elements in each
  int kept_rank, rank;
  Axis axes[kMaxRank + 1];

  DN_SHARED const Axis &run_axis() const { return axes[rank - 1]; }

  // Moves `at` to the `index`-th position of the axes in [first, last).
  DN_SHARED void seek(PerOperand &at, int first, int last, int64_t index) const {
    for (int axis = last - 1; axis > first; --axis) {
      int64_t outer = quotient(index, axes[axis].extent);
      at.advance(axes[axis].stride, index - outer * axes[axis].extent);
      index = outer;
    }
    if (first < last) at.advance(axes[first].stride, index);
  }

  DN_SHARED PerOperand locate(int64_t group) const {
    PerOperand at = start;
    seek(at, 0, kept_rank, group);
    return at;
  }
};

// One for each copy of each sample.
inline std::vector<Groups> view_as_groups(std::span<const Sample> samples) {
  std::vector<Groups> views;
  for (const Sample &sample : samples) {
    Groups groups{sample.start, 1, 1, 0, 0, {}};
    for (bool reduced : {false, true}) {
      groups.kept_rank = groups.rank;
      for (int axis = 0; axis < sample.rank; ++axis) {
        if (sample.is_reduced(axis) != reduced) continue;
        groups.axes[groups.rank++] = sample.axes[axis];
        (reduced ? groups.size : groups.count) *= sample.axes[axis].extent;
      }
    }
    if (groups.kept_rank == groups.rank) groups.axes[groups.rank++] = {1, {}};
    for (int copy = 0; copy < sample.copies; ++copy)
      views.emplace_back(groups).start = sample.start_of(copy);
  }
  return views;
}

// The elements begin, begin + step, ... before `end`, of one group.
struct Span {
  int64_t begin, end;
  int step;
};

// Calls `visitor(at, count)` for each stretch of the span along the innermost reduced axis.
template <typename Visitor>
DN_SHARED void for_each_run(const Groups &groups, const PerOperand &group, Span span,
                            Visitor &&visitor) {
  bool single_run = groups.rank - groups.kept_rank == 1;
  int64_t extent = groups.run_axis().extent;
  while (span.begin < span.end) {
    PerOperand at = group;
    groups.seek(at, groups.kept_rank, groups.rank, span.begin);
    int64_t end = span.end;
    if (!single_run) end = lesser(end, (quotient(span.begin, extent) + 1) * extent);
    int count = int(end - span.begin);
    if (span.step > 1) count = divide_up(count, span.step);
    visitor(at, count);
    span.begin += int64_t{count} * span.step;
  }
}

// Calls `visitor(x)` along a run. Loads come in fours so that a GPU thread has several in flight.
template <typename In, typename Visitor>
DN_SHARED void for_each_value(Address input, int64_t stride, int count, Visitor &&visitor) {
  constexpr int kAhead = 4;
  for (; count > 0; count -= kAhead, input += kAhead * stride) {
    In values[kAhead] = {};
    for (int i = 0; i < kAhead; ++i) {
      if (i < count) values[i] = *pointer_to<const In>(input + i * stride);
    }
    for (int i = 0; i < kAhead; ++i) {
      if (i < count) visitor(widen<double>(values[i]));
    }
  }
}

// Without weights or a mask.
template <typename In>
DN_SHARED Moments plain_moments(const Groups &groups, const PerOperand &group, Span span) {
  int64_t input_step = groups.run_axis().stride[kInput] * span.step;
  int total = 0;
  double pivot = 0, sum = 0, squares = 0;
  for_each_run(groups, group, span, [&](PerOperand &at, int count) {
    if (total == 0) pivot = pivot_from(widen<double>(*pointer_to<const In>(at[kInput])));
    total += count;
    for_each_value<In>(at[kInput], input_step, count, [&](double x) {
      sum += x - pivot;
      squares += (x - pivot) * (x - pivot);
    });
  });
  return moments_from_sums(total, pivot, sum, squares);
}

template <typename In, typename Reducer>
DN_SHARED typename Reducer::Partial reduce_span(const Groups &groups, const PerOperand &group,
                                                Span span, const Settings &settings) {
  if constexpr (std::is_same_v<Reducer, MomentsReducer>) {
    if (!settings.weighted && !settings.nonzero)
      return partial_of(plain_moments<In>(groups, group, span), settings, group);
  }
  const PerOperand &stride = groups.run_axis().stride;
  int64_t input_step = stride[kInput] * span.step, weights_step = stride[kWeights] * span.step;
  Reducer reducer;
  for_each_run(groups, group, span, [&](PerOperand &at, int count) {
    for (; count > 0; --count, at[kInput] += input_step, at[kWeights] += weights_step) {
      double x = widen<double>(*pointer_to<const In>(at[kInput]));
      reducer.add(x, settings.weight(x, at[kWeights]));
    }
  });
  return partial_of(reducer.partial(), settings, group);
}

template <typename In>
DN_SHARED void apply_span(const Groups &groups, const PerOperand &group, Span span,
                          const Standardizer &standardize, const Settings &settings) {
  const PerOperand &stride = groups.run_axis().stride;
  int64_t input_step = stride[kInput] * span.step, output_step = stride[kOutput] * span.step;
  bool varies = stride[kScale] != 0 || stride[kShift] != 0 || stride[kWeights] != 0;
  double low = settings.low, high = settings.high;
  for_each_run(groups, group, span, [&](PerOperand &at, int count) {
    // Elements are taken singly where the scale, shift or mask changes along the run.
    for (int length = varies ? 1 : count; count > 0; count -= length) {
      double scale = settings.parameter(kScale, at), shift = settings.parameter(kShift, at);
      bool selected = settings.weight(1, at[kWeights]) != 0;
      Address output = at[kOutput];
      for_each_value<In>(at[kInput], input_step, length, [&](double x) {
        double y =
            selected && (x != 0 || !settings.nonzero) ? standardize(x) * scale + shift : shift;
        store(output, settings.type[kOutput], clamp(y, low, high));
        output += output_step;
      });
      at.advance(stride, span.step);
    }
  });
}

}  // namespace dali_norm
