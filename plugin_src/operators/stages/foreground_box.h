// The box around a sample's values above 0, for host and device.
#pragma once

#include <climits>

#include "operators/stages/voxels.h"

namespace dali_norm::foreground {

struct Bounds {
  int first[3] = {INT_MAX, INT_MAX, INT_MAX}, last[3] = {-1, -1, -1};

  DN_SHARED void add(int axis, int low, int high) {
    first[axis] = lesser(first[axis], low), last[axis] = greater(last[axis], high);
  }
};

struct Search {
  Address input, output;
  Voxels voxels;
  int rank, margins[3];
  Bounds bounds;

  // Looks at every `stride`-th value of a row.
  template <typename T>
  DN_SHARED void add_row(int64_t row, int first, int stride, Bounds &own) const {
    const T *values = pointer_to<const T>(input) + row * voxels.row_length();
    int low = INT_MAX, high = -1;
    for (int index = first; index < voxels.row_length(); index += stride) {
      bool is_in = widen<float>(values[index]) > 0;
      low = lesser(low, is_in ? index : INT_MAX), high = greater(high, is_in ? index : -1);
    }
    if (high < 0) return;
    int64_t plane = quotient(row, voxels.sides[1]);
    int y = row - plane * voxels.sides[1],
        z = plane - quotient(plane, voxels.sides[0]) * voxels.sides[0];
    own.add(0, z, z), own.add(1, y, y), own.add(2, low / voxels.inner, high / voxels.inner);
  }

  // The start, and then the sides. With no foreground the box is the whole sample.
  DN_SHARED void write() const {
    int *start = pointer_to<int>(output), *sides = start + rank;
    for (int axis = 3 - rank; axis < 3; ++axis) {
      bool has_any = bounds.last[axis] >= 0;
      *start++ = has_any ? bounds.first[axis] - margins[axis] : 0;
      *sides++ = has_any ? bounds.last[axis] - bounds.first[axis] + 1 + 2 * margins[axis]
                         : voxels.sides[axis];
    }
  }
};

// `searches` is on the device.
cudaError_t launch(Search *searches, int count, int64_t most_rows, Type type, cudaStream_t stream);

}  // namespace dali_norm::foreground
