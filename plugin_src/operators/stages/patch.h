// Copies a sample but for a box in it, element by element, for host and device.
#pragma once

#include <cuda_runtime_api.h>

#include "core/noise.h"

namespace dali_norm::patch {

enum class Filling : int { kPartner, kValues, kNoise, kColour };

struct Box {
  int64_t top, left, height, width;
};

// The sample is seen as rows, each the axes from W on. After `height` rows the next plane begins.
struct Patch {
  Address input, output;
  int64_t rows, height, width, depth;  // `depth` elements for each step along W
  Box box;
  Filling filling;
  float own_share;  // the partner has the rest
  Address source;   // the partner, or a float32 value for each channel
  int64_t channels, channel_stride;
  uint64_t seed;

  DN_SHARED int64_t row_length() const { return width * depth; }
};

template <typename T>
DN_SHARED T mixed(const Patch &patch, T own, T partner) {
  if (patch.own_share == 0) return partner;
  using Real = std::conditional_t<std::is_integral_v<T> && sizeof(T) == 4, double, float>;
  Real share = patch.own_share;
  return narrow<T>(share * widen<Real>(own) + (1 - share) * widen<Real>(partner));
}

template <typename T>
DN_SHARED T filled(const Patch &patch, int64_t index, T own) {
  if (patch.filling == Filling::kNoise) return narrow<T>(noise(patch.seed, index));
  if (patch.filling != Filling::kPartner) {
    int64_t channel = quotient(index, patch.channel_stride) % patch.channels;
    if (patch.filling == Filling::kColour) return narrow<T>(noise(patch.seed, channel));
    return narrow<T>(pointer_to<const float>(patch.source)[channel]);
  }
  return mixed(patch, own, pointer_to<const T>(patch.source)[index]);
}

// The elements of a row, and those of the box in it, by their indices in the sample.
struct Row {
  int64_t start, box_start, box_end, end;

  DN_SHARED Row(const Patch &patch, int64_t row)
      : start(row * patch.row_length()), end(start + patch.row_length()) {
    int64_t y = row - quotient(row, patch.height) * patch.height - patch.box.top;
    bool meets_box = y >= 0 && y < patch.box.height;
    box_start = meets_box ? start + patch.box.left * patch.depth : end;
    box_end = meets_box ? box_start + patch.box.width * patch.depth : end;
  }
};

// Writes every `stride`-th element of a row, from `first` on.
template <typename T>
DN_SHARED void write_row(const Patch &patch, const Row &row, int first, int stride) {
  const T *__restrict__ input = pointer_to<const T>(patch.input);
  T *__restrict__ output = pointer_to<T>(patch.output);
  int64_t index = row.start + first;
  for (; index < row.box_start; index += stride) output[index] = input[index];
  for (; index < row.box_end; index += stride) output[index] = filled(patch, index, input[index]);
  for (; index < row.end; index += stride) output[index] = input[index];
}

// `patches` is on the device.
cudaError_t launch(const Patch *patches, int count, int64_t most_rows, Type type,
                   cudaStream_t stream);

}  // namespace dali_norm::patch
