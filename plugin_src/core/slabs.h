// The tuned path: a sample seen as slabs of rows x columns x channels, with one set of
// coefficients per channel. HWC per channel is one slab; CHW is one single-channel slab per plane.
#pragma once

#include <span>
#include <vector>

#include "core/job.h"

namespace dali_norm {

struct Slabs {
  PerOperand start, slab_stride, channel_stride;

  int64_t count;
  // Pixels are numbered in output order, so a mirror is a negative column stride.
  int64_t pixels, columns;
  int64_t row_stride, column_stride;  // of the input
  int64_t output_pixel_stride;
  int channels;
  bool dense;           // the input is one run of interleaved pixels
  bool planar_output;   // otherwise interleaved
  bool pools_channels;  // all channels form one group

  DN_SHARED int groups_per_slab() const { return pools_channels ? 1 : channels; }
  // A mask is one run of bytes in the pixels' order, with so many for each pixel.
  DN_SHARED int mask_channels() const { return channel_stride[kWeights] ? channels : 1; }

  // Each channel of the input is one run of values of that size.
  DN_SHARED bool has_whole_planes(int size) const {
    return column_stride == size && (columns == pixels || row_stride == columns * size);
  }

  DN_SHARED PerOperand locate(int64_t slab, int channel) const {
    PerOperand at = start;
    at.advance(slab_stride, slab);
    at.advance(channel_stride, channel);
    return at;
  }
};

// Fills `slabs` and returns true if the whole batch is made of them, and they are worth it.
bool view_as_slabs(std::span<const Sample> samples, const Settings &settings, int max_channels,
                   std::vector<Slabs> &slabs);

// The CPU's slabs are compiled for the *tuned* types only. This
// calls `visitor(Out{})` if they write the type, and returns whether they do.
template <typename Visitor>
bool visit_tuned_output(Type type, Visitor &&visitor) {
  switch (type) {
    case Type::kF32: return visitor(float{}), true;
    case Type::kF16: return visitor(Half{}), true;
    case Type::kU8: return visitor(uint8_t{}), true;
    case Type::kI8: return visitor(int8_t{}), true;
    default: return false;
  }
}

// The same for a call's input and output. They read the types that float32 holds.
template <typename Visitor>
bool visit_tuned_types(const Settings &settings, Visitor &&visitor) {
  return visit_type(settings.type[kInput], [&]<typename In>(In in) {
    if constexpr (kHolds<float, In>)
      return visit_tuned_output(settings.type[kOutput], [&](auto out) { visitor(in, out); });
    return false;
  });
}

inline bool has_tuned_types(const Settings &settings) {
  return visit_tuned_types(settings, [](auto, auto) {});
}

}  // namespace dali_norm
