#include "core/slabs.h"

#include <climits>
#include <cstdlib>

namespace dali_norm {
namespace {

constexpr int kNone = -1;
// Below this mean size, setting a slab up costs more than the general path spends on it.
constexpr int64_t kMinSlabElements = 512;

// Tries one choice of channel axis. What remains must be [slabs] [rows] [columns].
bool match(const Sample &sample, const Settings &settings, int channel_axis, int max_channels,
           Slabs &slabs) {
  static constexpr Axis kAbsent{1, {}};
  const Axis &channels = channel_axis == kNone ? kAbsent : sample.axes[channel_axis];
  if (channels.extent > max_channels) return false;
  const Axis *outer = &kAbsent, *rows = &kAbsent, *columns = &kAbsent;
  for (int axis = 0; axis < sample.rank; ++axis) {
    if (axis == channel_axis) continue;
    const PerOperand &stride = sample.axes[axis].stride;
    bool holds_pixels = sample.is_reduced(axis) && !stride[kScale] && !stride[kShift];
    if (axis == 0 && !holds_pixels && !sample.is_reduced(axis)) {
      outer = &sample.axes[axis];
    } else if (rows == &kAbsent && holds_pixels) {
      rows = columns;
      columns = &sample.axes[axis];
    } else {
      return false;
    }
  }
  slabs = {.start = sample.start,
           .slab_stride = outer->stride,
           .channel_stride = channels.stride,

           .count = outer->extent,
           .pixels = rows->extent * columns->extent,
           .columns = columns->extent,
           .row_stride = rows->stride[kInput],
           .column_stride = columns->stride[kInput],
           .output_pixel_stride = 0,
           .channels = int(channels.extent),
           .dense = false,
           .planar_output = false,
           .pools_channels = channel_axis != kNone && sample.is_reduced(channel_axis)};
  if (slabs.pixels == 0 || slabs.channels == 0) return false;
  if (columns->stride[kOutput] < 0) {
    slabs.start.advance(columns->stride, columns->extent - 1);
    slabs.column_stride = -slabs.column_stride;
  }

  auto is_packed = [&](Operand operand, int64_t column_stride, int64_t pixel_size) {
    return (columns == &kAbsent || column_stride == pixel_size) &&
           (rows == &kAbsent || rows->stride[operand] == columns->extent * pixel_size);
  };
  auto is_interleaved = [&](Operand operand, int64_t column_stride) {
    int size = size_of(settings.type[operand]);
    return (channel_axis == kNone || channels.stride[operand] == size) &&
           is_packed(operand, column_stride, size * channels.extent);
  };

  bool has_dense_mask = (slabs.mask_channels() == 1 || channels.stride[kWeights] == 1) &&
                        columns->stride[kOutput] >= 0 &&
                        is_packed(kWeights, columns->stride[kWeights], slabs.mask_channels());
  if (settings.weighted && !has_dense_mask) return false;

  int output_size = size_of(settings.type[kOutput]);
  int64_t output_step = std::abs(columns->stride[kOutput]);
  if (settings.normalizes && !is_interleaved(kOutput, output_step)) {
    if (!is_packed(kOutput, output_step, output_size)) return false;
    slabs.planar_output = true;
  }
  slabs.output_pixel_stride = slabs.planar_output ? output_size : output_size * slabs.channels;
  slabs.dense = is_interleaved(kInput, slabs.column_stride);
  // Gathering uses 32-bit offsets within a slab.
  int64_t reach = rows->extent * slabs.row_stride + columns->extent * columns->stride[kInput];
  return slabs.dense || reach < INT_MAX / 2;
}

bool view_sample(const Sample &sample, const Settings &settings, int max_channels, Slabs &slabs) {
  int last = sample.rank - 1;
  if (last >= 0 && !sample.is_reduced(last) && match(sample, settings, last, max_channels, slabs)) {
    return true;
  }
  for (int channel_axis : {kNone, last, 0, 1}) {
    if (channel_axis <= last && match(sample, settings, channel_axis, max_channels, slabs)) {
      return true;
    }
  }
  return false;
}

// Appends `view` for each of the sample's copies.
void append_copies(const Sample &sample, Slabs view, std::vector<Slabs> &slabs) {
  for (int copy = 0; copy < sample.copies; ++copy, view.start.advance(sample.copy_stride, 1))
    slabs.push_back(view);
}

// Makes the sample's copies more slabs of `view`, if they continue its steps.
bool absorb_copies(const Sample &sample, Slabs &view) {
  PerOperand whole{};
  whole.advance(view.slab_stride, view.count);
  if (view.count > 1 && whole != sample.copy_stride) return false;
  if (view.count == 1) view.slab_stride = sample.copy_stride;
  view.count *= sample.copies;
  return true;
}

}  // namespace

bool view_as_slabs(std::span<const Sample> samples, const Settings &settings, int max_channels,
                   std::vector<Slabs> &slabs) {
  if (settings.weighted && size_of(settings.type[kWeights]) > 1) return false;
  slabs.clear();
  int64_t copies = 0, count = 0, elements = 0;
  for (const Sample &sample : samples) {
    Slabs view;
    if (!view_sample(sample, settings, max_channels, view)) return false;
    if (settings.pooled && !slabs.empty() && view.count != slabs[0].count) return false;
    copies += sample.copies;
    count += sample.copies * view.count;
    elements += sample.copies * view.count * view.pixels * view.channels;
    // Pooling, and writing statistics, go sample by sample.
    if (settings.normalizes && !settings.pooled && absorb_copies(sample, view)) {
      slabs.push_back(view);
    } else {
      append_copies(sample, view, slabs);
    }
  }
  return count == copies || elements >= count * kMinSlabElements;
}

}  // namespace dali_norm
