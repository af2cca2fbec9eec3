#include "gpu/box/view.h"

#include <algorithm>

namespace dali_norm::gpu {
namespace {

void append(Boxes &view, const Axis &axis, bool reduced) {
  view.axes[view.rank] = {axis, reduced ? 0 : view.groups()};
  ++view.rank;
  for (int operand = 0; operand < kOperands; ++operand)
    view.varying |= unsigned{axis.stride[operand] != 0} << operand;
}

bool copies_are_an_axis(const Sample &sample, int64_t groups, const Settings &settings) {
  const PerOperand &step = sample.copy_stride;
  // Statistics are written by their groups' numbers.
  if (!settings.normalizes) {
    int64_t bytes = groups * sizeof(float);
    return settings.pooled ||
           (step[kOutput] == bytes && (!sample.start[kSpread] || step[kSpread] == bytes));
  }
  return !settings.pooled || (step[kMean] == 0 && step[kSpread] == 0);
}

}  // namespace

// A transposed box follows the first lane's part of the exchange, and replaces the others'.
int Boxes::shared_bytes() const {
  int for_lane = groups_in_box() * kExchangeBytes;
  int for_box = is_transposed() ? axes[0].box * transposed_pitch() * sizeof(uint32_t) : 0;
  return std::max(for_lane * lanes, for_lane + for_box);
}

int64_t Boxes::groups() const {
  int64_t product = 1;
  for (const BoxAxis &axis : used_axes()) product *= axis.is_reduced() ? 1 : axis.extent;
  return product;
}

int64_t Boxes::group_size() const {
  int64_t product = 1;
  for (const BoxAxis &axis : used_axes()) product *= axis.is_reduced() ? axis.extent : 1;
  return product;
}

bool Boxes::varies_within_groups(Operand operand) const {
  return std::ranges::any_of(used_axes(), [&](const BoxAxis &axis) {
    return axis.is_reduced() && axis.stride[operand] != 0;
  });
}

std::vector<Boxes> view_as_boxes(std::span<const Sample> samples, const Settings &settings) {
  // With nothing to compute, a group is the elements that share all their parameters.
  auto is_reduced = [&](const PerOperand &stride, bool reduced) {
    return settings.reduces()
               ? reduced
               : !(stride[kMean] | stride[kSpread] | stride[kScale] | stride[kShift]);
  };
  std::vector<Boxes> views;
  views.reserve(samples.size());
  for (const Sample &sample : samples) {
    Boxes view{sample.start};
    for (int axis = sample.rank - 1; axis >= 0; --axis)
      append(view, sample.axes[axis],
             is_reduced(sample.axes[axis].stride, sample.is_reduced(axis)));
    int copies = sample.copies;
    if (copies > 1 && copies_are_an_axis(sample, view.groups(), settings)) {
      append(view, {copies, sample.copy_stride}, is_reduced(sample.copy_stride, settings.pooled));
      copies = 1;
    }
    for (int copy = 0; copy < copies; ++copy)
      views.emplace_back(view).start = sample.start_of(copy);
  }
  return views;
}

void join_groups(Boxes &view) {
  for (BoxAxis &axis : view.used_axes()) axis.group_stride = 0;
}

}  // namespace dali_norm::gpu
