// Any sample, walked group by group, in double.
#pragma once

#include <span>
#include <vector>

#include "core/coefficients.h"

namespace dali_norm::gpu {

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

// Calls `visitor(at, x, weight)` for each element of the span.
template <typename Visitor>
DN_SHARED void for_each_element(const Groups &groups, const PerOperand &group, Span span,
                                const Settings &settings, const Visitor &visitor) {
  const Axis &run = groups.run_axis();
  while (span.begin < span.end) {
    PerOperand at = group;
    groups.seek(at, groups.kept_rank, groups.rank, span.begin);
    int64_t end = lesser(span.end, (quotient(span.begin, run.extent) + 1) * run.extent);
    for (; span.begin < end; span.begin += span.step, at.advance(run.stride, span.step)) {
      double x = load(at[kInput], settings.type[kInput]);
      visitor(at, x, settings.weight(x, at[kWeights]));
    }
  }
}

}  // namespace dali_norm::gpu
