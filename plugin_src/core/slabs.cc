#include "core/slabs.h"

#include <climits>
#include <cstdlib>

namespace dali_norm {
namespace {

constexpr int kNone = -1;
// Below this mean size, setting a slab up costs more than the general path spends on it.
constexpr int64_t kMinSlabElements = 512;

bool shares_coefficients(const Sample &sample, int axis) {
  const PerOperand &stride = sample.axes[axis].stride;
  return sample.is_reduced(axis) && stride[kScale] == 0 && stride[kShift] == 0;
}

// Tries one choice of channel axis. What remains must be [slabs] [rows] [columns].
bool match(const Sample &sample, const Settings &settings, int channel_axis, int max_channels,
           Slabs &slabs) {
  static constexpr Axis kAbsent{1, {}};
  const Axis &channels = channel_axis == kNone ? kAbsent : sample.axes[channel_axis];
  if (channels.extent > max_channels) return false;
  const Axis *outer = &kAbsent, *rows = &kAbsent, *columns = &kAbsent;
  for (int axis = 0; axis < sample.rank; ++axis) {
    if (axis == channel_axis) continue;
    if (axis == 0 && !sample.is_reduced(axis)) {
      outer = &sample.axes[axis];
    } else if (rows == &kAbsent && shares_coefficients(sample, axis)) {
      rows = columns;
      columns = &sample.axes[axis];
    } else {
      return false;
    }
  }
  slabs = {.start = sample.start,
           .slab_stride = outer->stride,
           .channel_stride = channels.stride,
           .stddev_output = sample.stddev_output,
           .count = outer->extent,
           .pixels = rows->extent * columns->extent,
           .columns = columns->extent,
           .row_stride = rows->stride[kInput],
           .column_stride = columns->stride[kInput],
           .channels = int(channels.extent),
           .dense = false,
           .planar_output = false,
           .pools_channels = channel_axis != kNone && sample.is_reduced(channel_axis),
           .unused_ = false};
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
  int64_t output_column_stride = std::abs(columns->stride[kOutput]);
  if (settings.normalizes && !is_interleaved(kOutput, output_column_stride)) {
    if (!is_packed(kOutput, output_column_stride, size_of(settings.type[kOutput]))) return false;
    slabs.planar_output = true;
  }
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

}  // namespace

bool view_as_slabs(std::span<const Sample> samples, const Settings &settings, int max_channels,
                   std::vector<Slabs> &slabs) {
  if (settings.weighted || !visit_tuned_types(settings, [](auto, auto) {})) return false;
  slabs.resize(samples.size());
  int64_t count = 0, elements = 0;
  for (size_t i = 0; i < samples.size(); ++i) {
    if (!view_sample(samples[i], settings, max_channels, slabs[i])) return false;
    if (settings.pooled && slabs[i].count != slabs[0].count) return false;
    count += slabs[i].count;
    elements += slabs[i].count * slabs[i].pixels * slabs[i].channels;
  }
  return count == std::ssize(samples) || elements >= count * kMinSlabElements;
}

}  // namespace dali_norm
