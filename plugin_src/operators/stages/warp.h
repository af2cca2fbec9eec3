// An affine warp of images and volumes, voxel by voxel, for host and device.
//
// As in Pillow's, a voxel is filled unless its centre comes from inside the source, and taps stop
// at the edge. Positions are integers, so that a window of a warp equals that part of the whole.
#pragma once

#include <span>

#include "core/taps.h"
#include "operators/stages/voxels.h"

namespace dali_norm::warp {

constexpr int64_t kOne = int64_t{1} << 32;

struct Warp {
  Address input, output;
  Voxels source, target;
  int64_t matrix[3][4];  // from an output's indices to the source's, times `kOne`
  int first[3], end[3];  // the outputs outside these are padding
  bool selects;          // one tap is enough
  bool is_projective;
  float homography[8];  // Pillow's, for an image, in place of the matrix
};

struct Style {
  Filter filter;
  Type type;
  int rank;
  bool to_float;
  bool has_border;          // as PyTorch's grid_sample: no fill, and ties go to the even voxel
  Address fills, paddings;  // float32
  int fill_count, padding_count;
};

// Along W or H, which are 0 and 1 here.
DN_SHARED int64_t projected(const float *terms, int axis, int column, int row) {
  double x = column + 0.5, y = row + 0.5;
  double place = (terms[3 * axis] * x + terms[3 * axis + 1] * y + terms[3 * axis + 2]) /
                 (terms[6] * x + terms[7] * y + 1);
  return fabs(place) < 0x1p30 ? llrint((place - 0.5) * kOne) : -kOne;
}

// Along one axis. Offsets are in elements.
template <int kCount>
struct AxisTaps {
  int offsets[kCount];
  float weights[kCount];

  DN_SHARED AxisTaps(int64_t position, int extent, int stride, bool ties_to_even) {
    int first = int(position >> 32) - (kCount == 4);
    float t = float(uint32_t(position)) * 0x1p-32f;
    if constexpr (kCount == 1) {
      first = int((position + kOne / 2 - (ties_to_even && first % 2 == 0)) >> 32);
      weights[0] = 1;
    } else if constexpr (kCount == 2) {
      weights[0] = 1 - t, weights[1] = t;
    } else {  // Pillow's warp has a = -1
      weights[0] = -t * (1 - t) * (1 - t), weights[1] = 1 + t * t * (t - 2);
      weights[2] = t * (1 + t * (1 - t)), weights[3] = t * t * (t - 1);
    }
    for (int tap = 0; tap < kCount; ++tap)
      offsets[tap] = clamp(first + tap, 0, extent - 1) * stride;
  }
};

// Calls `value(source, channel)` for each of the voxel's values, and stores what it gives.
template <typename T, typename Value>
DN_SHARED void write_channels(const Warp &warp, const Style &style, int voxel, Value value) {
  const T *__restrict__ source = pointer_to<const T>(warp.input);
  int64_t at = voxel;
  for (int outer = 0; outer < warp.source.outer; ++outer) {
    for (int inner = 0; inner < warp.source.inner; ++inner) {
      auto result = value(source + inner, outer * warp.source.inner + inner);
      if (std::is_same_v<T, float> || style.to_float) {
        pointer_to<float>(warp.output)[at + inner] = widen<float>(result);
      } else if constexpr (std::is_same_v<decltype(result), T>) {
        pointer_to<T>(warp.output)[at + inner] = result;
      } else {
        pointer_to<T>(warp.output)[at + inner] = narrow<T>(result);
      }
    }
    source += warp.source.volume_size(), at += warp.target.volume_size();
  }
}

template <typename T, int kTaps, int kRank>
DN_SHARED void write_voxel(const Warp &warp, const Style &style, int z, int y, int x) {
  const int indices[3] = {z, y, x};
  const Voxels &source = warp.source;
  int64_t position[3] = {};
  bool is_padding = false, is_inside = true;
  for (int axis = 3 - kRank; axis < 3; ++axis) {
    const int64_t *row = warp.matrix[axis];
    position[axis] = (kRank == 3 ? row[0] * z : 0) + row[1] * y + row[2] * x + row[3];
    if (kRank == 2 && warp.is_projective)
      position[axis] = projected(warp.homography, 2 - axis, x, y);
    is_padding |= indices[axis] < warp.first[axis] || indices[axis] >= warp.end[axis];
    is_inside &= uint64_t(position[axis] + kOne / 2) >> 32 < uint64_t(source.sides[axis]);
  }
  int voxel = z * warp.target.plane_size() + y * warp.target.row_length() + x * source.inner;
  if (is_padding || !(is_inside || style.has_border)) {
    const float *values = pointer_to<const float>(is_padding ? style.paddings : style.fills);
    bool has_one = (is_padding ? style.padding_count : style.fill_count) == 1;
    return write_channels<T>(warp, style, voxel,
                             [=](const T *, int channel) { return values[has_one ? 0 : channel]; });
  }
  constexpr int kPlanes = kRank == 3 ? kTaps : 1;
  const AxisTaps<kPlanes> planes(position[0], source.sides[0], source.plane_size(),
                                 style.has_border);
  const AxisTaps<kTaps> rows(position[1], source.sides[1], source.row_length(), style.has_border);
  const AxisTaps<kTaps> columns(position[2], source.sides[2], source.inner, style.has_border);
  write_channels<T>(warp, style, voxel, [&](const T *values, int) {
    if constexpr (kTaps == 1) {
      return values[planes.offsets[0] + rows.offsets[0] + columns.offsets[0]];
    } else {
      float sum = 0;
      for (int plane = 0; plane < kPlanes; ++plane) {
        float of_plane = 0;
        for (int row = 0; row < kTaps; ++row) {
          float of_row = 0;
          for (int column = 0; column < kTaps; ++column) {
            unsigned at = planes.offsets[plane] + rows.offsets[row] + columns.offsets[column];
            of_row += columns.weights[column] * widen<float>(values[at]);
          }
          of_plane += rows.weights[row] * of_row;
        }
        sum += planes.weights[plane] * of_plane;
      }
      return sum;
    }
  });
}

// Calls `visitor` with the taps and the rank as constants.
template <typename Visitor>
void visit_style(const Style &style, Visitor visitor) {
  auto with_rank = [&](auto taps) {
    style.rank == 3 ? visitor(taps, std::integral_constant<int, 3>{})
                    : visitor(taps, std::integral_constant<int, 2>{});
  };
  style.filter == Filter::kBicubic ? with_rank(std::integral_constant<int, 4>{})
                                   : with_rank(std::integral_constant<int, 2>{});
}

// `uploaded` is the device's copy of `warps`.
cudaError_t launch(std::span<const Warp> warps, const Warp *uploaded, const Style &style,
                   cudaStream_t stream);

}  // namespace dali_norm::warp
