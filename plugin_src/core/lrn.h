// Local response normalization: the job, and its formula in double.
#pragma once

#include "core/job.h"

namespace dali_norm {

struct LrnSettings {
  Type input_type, output_type;
  int64_t back, ahead;  // how far the window reaches on each side
  double k, c, beta;    // y = x / (k + c * sum)^beta
};

// Dense and not empty. Neighbouring axes without a window are joined.
struct LrnSample {
  Address input, output;
  int64_t extent[kMaxRank];
  int rank;
  unsigned window_axes;

  DN_SHARED bool has_window(int axis) const { return window_axes >> axis & 1; }

  void append(int64_t axis_extent, bool window) {
    if (!window && rank > 0 && !has_window(rank - 1)) {
      extent[rank - 1] *= axis_extent;
    } else if (window || axis_extent > 1) {
      window_axes |= unsigned{window} << rank;
      extent[rank++] = axis_extent;
    }
  }

  // Elements in the axes from `first` inwards.
  DN_SHARED int64_t volume(int first = 0) const {
    int64_t product = 1;
    for (int axis = first; axis < rank; ++axis) product *= extent[axis];
    return product;
  }
};

DN_SHARED double lrn_quotient(double x, double denominator) {
  return x == 0 && denominator == 0 ? 0 : x / denominator;
}

// Calls `visitor(position)` with the row-major position of each point in the window around
// position `center`, both counted over the sample's first `rank` axes.
template <typename Visitor>
DN_SHARED void for_each_in_window(const LrnSample &sample, int rank, int64_t center,
                                  const LrnSettings &settings, Visitor &&visitor) {
  int64_t length[kMaxRank], stride[kMaxRank], done[kMaxRank];
  int64_t position = 0, step = 1;
  int windows = 0;
  for (int axis = rank - 1; axis >= 0; step *= sample.extent[axis--]) {
    int64_t outer = quotient(center, sample.extent[axis]);
    int64_t index = center - outer * sample.extent[axis];
    center = outer;
    if (sample.has_window(axis)) {
      int64_t back = lesser(settings.back, index);
      length[windows] = back + 1 + lesser(settings.ahead, sample.extent[axis] - 1 - index);
      stride[windows] = step;
      done[windows++] = 0;
      index -= back;
    }
    position += index * step;
  }
  for (;;) {
    visitor(position);
    int window = 0;
    for (; window < windows && ++done[window] == length[window]; ++window) {
      position -= (length[window] - 1) * stride[window];
      done[window] = 0;
    }
    if (window == windows) return;
    position += stride[window];
  }
}

}  // namespace dali_norm
