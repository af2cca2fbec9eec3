#include "operators/common/region.h"

#include <algorithm>
#include <numeric>

namespace dali_norm {

void read_whole_numbers(const Argument &argument, int sample, std::span<int64_t> numbers) {
  Shape shape = argument.shape(sample);
  if (shape.size() > 1 || volume(shape) != std::ssize(numbers)) {
    refuse("`", argument.name(), "` has shape ", to_text(shape), " for sample ", sample,
           "; expected one number for each of the ", numbers.size(), " axes.");
  }
  for (size_t axis = 0; axis < numbers.size(); ++axis) {
    double number = argument.number(sample, axis);
    if (number != std::floor(number) || std::abs(number) > 0x1p53) {
      refuse("`", argument.name(), "` has ", number, " for sample ", sample,
             "; expected whole numbers.");
    }
    numbers[axis] = int64_t(number);
  }
}

bool is_set(const Argument &flag, int sample) {
  if (!flag.given()) return false;
  if (volume(flag.shape(sample)) != 1) {
    refuse("`", flag.name(), "` has shape ", to_text(flag.shape(sample)), " for sample ", sample,
           "; expected one element.");
  }
  return flag.number(sample, 0) != 0;
}

std::string permuted_layout(const std::string &layout, const std::string &wanted) {
  if (wanted.empty()) return layout;
  if (!std::ranges::is_permutation(wanted, layout)) {
    refuse("`output_layout` is '", wanted,
           "'; expected a permutation of the input's layout, which is '", layout, "'.");
  }
  return wanted;
}

Region::Region(const dali::OpSpec &spec)
    : start_(spec, "roi_start"), shape_(spec, "roi_shape"), mirror_(spec, "mirror") {
  for (const Argument *argument : {&start_, &shape_, &mirror_}) argument->require_cpu();
  if (spec.HasArgument("output_layout"))
    output_layout_ = spec.GetArgument<std::string>("output_layout");
}

void Region::bind(const dali::Workspace &workspace, const Batch &input, const std::string &layout) {
  for (Argument *argument : {&start_, &shape_, &mirror_}) argument->bind(workspace);
  rank_ = input.rank();
  permute(layout);
  shapes_ = input.shapes().shapes;
  starts_.assign(shapes_.size(), 0);
  if (start_.given() || shape_.given()) {
    for (int sample = 0; sample < input.size(); ++sample) crop(sample, input.shape(sample));
  }

  mirrored_.assign(input.size(), false);
  if (!mirror_.per_sample() && !(mirror_.given() && mirror_.number(0, 0) != 0)) return;
  if (layout.find('W') == layout.npos) {
    refuse("`mirror` flips W; expected it in the input's layout, which is '", layout, "'.");
  }
  mirror_axis_ = int(layout.find('W'));
  for (int sample = 0; sample < input.size(); ++sample) mirrored_[sample] = is_set(mirror_, sample);
}

void Region::crop(int sample, Shape whole) {
  std::span start(&starts_[size_t(sample) * rank_], rank_),
      shape(&shapes_[size_t(sample) * rank_], rank_);
  if (start_.given()) read_whole_numbers(start_, sample, start);
  for (int axis = 0; axis < rank_; ++axis) shape[axis] -= start[axis];
  if (shape_.given()) read_whole_numbers(shape_, sample, shape);
  for (int axis = 0; axis < rank_; ++axis) {
    if (start[axis] >= 0 && shape[axis] >= 0 && start[axis] + shape[axis] <= whole[axis]) continue;
    refuse("`roi_start` ", to_text(start), " and `roi_shape` ", to_text(shape),
           " are out of bounds; expected a region within sample ", sample, ", of shape ",
           to_text(whole), ".");
  }
}

void Region::permute(const std::string &layout) {
  std::iota(source_axis_.begin(), source_axis_.end(), 0);
  resolved_layout_ = permuted_layout(layout, output_layout_);
  std::string unused = layout;
  for (size_t axis = 0; axis < layout.size(); ++axis) {
    source_axis_[axis] = int(unused.find(resolved_layout_[axis]));
    unused[source_axis_[axis]] = '\0';
  }
}

void Region::write_output_shape(int sample, int64_t *output_shape) const {
  for (int axis = 0; axis < rank_; ++axis) output_shape[axis] = shape(sample)[source_axis_[axis]];
}

int64_t Region::output_strides(int sample, int element_size, Strides &strides) const {
  Shape extents = shape(sample);
  int64_t stride = element_size;
  for (int axis = rank_ - 1; axis >= 0; --axis) {
    strides[source_axis_[axis]] = stride;
    stride *= extents[source_axis_[axis]];
  }
  if (!mirrored_[sample]) return 0;
  strides[mirror_axis_] = -strides[mirror_axis_];
  return (1 - extents[mirror_axis_]) * strides[mirror_axis_];
}

}  // namespace dali_norm
