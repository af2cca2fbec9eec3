#include "operators/common/argument.h"

#include <algorithm>
#include <charconv>

#include "operators/common/axes.h"

namespace dali_norm {
namespace {

std::vector<std::string> input_names(const dali::OpSpec &spec) {
  if (!spec.HasArgument("inputs")) return {};
  return spec.GetRepeatedArgument<std::string>("inputs");
}

bool broadcasts(Shape shape, Shape data) {
  return std::ranges::equal(shape, data,
                            [](int64_t own, int64_t full) { return own == 1 || own == full; });
}

}  // namespace

Strides strides_of(Shape shape, int element_size) {
  Strides strides{};
  int64_t stride = element_size;
  for (size_t axis = shape.size(); axis-- > 0; stride *= shape[axis]) {
    strides[axis] = shape[axis] == 1 ? 0 : stride;
  }
  return strides;
}

float finite_argument(const dali::OpSpec &spec, const char *name, Sign sign) {
  float value = spec.GetArgument<float>(name);
  if (!is_finite(value)) refuse("`", name, "` is ", value, "; expected a finite number.");
  if (value < 0 && sign == Sign::kNotNegative)
    refuse("`", name, "` is ", value, "; expected 0 or more.");
  return value;
}

void read_nonzero(const dali::OpSpec &spec, Settings &settings) {
  settings.nonzero = spec.GetArgument<bool>("nonzero");
  if (settings.weighted && settings.nonzero)
    refuse("`mask` and `nonzero` were both given; expected only one.");
}

void read_percentiles(const dali::OpSpec &spec, const char *name, Settings &settings) {
  std::vector<std::string> texts;
  if (spec.HasArgument(name)) texts = spec.GetRepeatedArgument<std::string>(name);
  if (texts.empty() || texts.size() > Percentiles::kMost)
    refuse("`", name, "` has ", texts.size(), " numbers; expected 1 to ", Percentiles::kMost, ".");
  settings.statistic = Statistic::kPercentiles;
  for (const std::string &text : texts) {
    double q = NAN;
    const char *end = text.data() + text.size();
    if (std::from_chars(text.data(), end, q).ptr != end || !(0 <= q && q <= 100))
      refuse("`", name, "` has '", text, "'; expected numbers from 0 to 100.");
    settings.percentiles.fraction[settings.percentiles.count++] = q / 100;
  }
}

void check_input_names(const dali::OpSpec &spec, const std::vector<std::string> &allowed) {
  std::vector<std::string> names = input_names(spec);
  if (std::ssize(names) != spec.NumRegularInput() - 1) {
    refuse("`inputs` has ", names.size(), " names; expected one for each of the ",
           spec.NumRegularInput() - 1, " inputs after `x`.");
  }
  for (const std::string &name : names) {
    if (std::ranges::count(allowed, name) == 0 || std::ranges::count(names, name) > 1) {
      std::string choices;
      for (const std::string &choice : allowed) choices += (choices.empty() ? "" : ", ") + choice;
      refuse("`inputs` has '", name, "'; expected each of these at most once: ", choices, ".");
    }
  }
}

Argument::Argument(const dali::OpSpec &spec, std::string name, std::optional<float> fallback)
    : name_(std::move(name)), constant_given_(spec.HasArgument(name_)) {
  std::vector<std::string> names = input_names(spec);
  auto found = std::ranges::find(names, name_);
  if (found != names.end()) {
    if (constant_given_)
      refuse("`", name_, "` is both a constant and an input; expected only one.");
    input_ = int(found - names.begin()) + 1;
    on_gpu_ = spec.InputDevice(input_) == dali::StorageDevice::GPU;
    if (spec.InputDevice(0) == dali::StorageDevice::CPU) require_cpu();
  } else if (constant_given_) {
    read_constant(spec);
  } else if (fallback) {
    floats_ = {*fallback};
  }
}

void Argument::read_constant(const dali::OpSpec &spec) {
  dali::DALIDataType declared = spec.GetSchema().GetArgumentType(name_);
  if (declared == DALI_FLOAT_VEC) {
    floats_ = spec.GetRepeatedArgument<float>(name_);
  } else {
    type_ = Type::kI64;
    integers_ = declared == DALI_BOOL ? std::vector<int64_t>{spec.GetArgument<bool>(name_)}
                                      : spec.GetRepeatedArgument<int64_t>(name_);
  }
  int64_t count = floats_.size() + integers_.size();
  shape_ = {count};
  if (type_ != Type::kF32 || !spec.HasArgument(name_ + "_shape")) return;
  shape_ = spec.GetRepeatedArgument<int64_t>(name_ + "_shape");
  double product = 1;  // cannot overflow into a match
  for (int64_t extent : shape_) product *= extent < 0 ? NAN : double(extent);
  if (product != count) {
    refuse("`", name_, "_shape` is ", to_text(shape_), "; expected a shape of ", count,
           " elements.");
  }
}

void Argument::bind(const dali::Workspace &workspace) {
  if (!per_sample()) return;
  batch_ = Batch::input(workspace, input_);
  type_ = numeric_type(batch_.type(), name_);
  // Such a vector would pass for one per channel. A mask has the shape of its sample instead.
  bool is_per_frame = batch_.layout() == "F" && Batch::input(workspace, 0).rank() > 1;
  if (is_per_frame && name_ != "mask" && name_ != "weights") {
    refuse("`", name_, "` comes from fn.per_frame; expected one value for each sample. To vary a ",
           "statistic by frame, give it the sample's rank, as in shape (frames, 1, 1, 1).");
  }
}

Address Argument::address(int sample) const {
  if (per_sample()) return batch_.address(sample);
  return type_ == Type::kF32 ? address_of(floats_.data()) : address_of(integers_.data());
}

void Argument::require_cpu() const {
  if (on_gpu_) refuse("`", name_, "` is on the GPU; expected it on the CPU.");
}

void Argument::require_not_negative() const {
  for (float value : floats_) {
    if (value < 0) refuse("`", name_, "` has ", value, "; expected no negative values.");
  }
}

Strides parameter_strides(const Argument &parameter, int sample, Shape data,
                          const std::string &layout, int channel_axis) {
  Shape shape = parameter.shape(sample);
  Strides strides{};
  if (volume(shape) == 1) return strides;
  int element_size = size_of(parameter.type());
  if (shape.size() == 1 && channel_axis != kNoAxis && shape[0] == data[channel_axis]) {
    strides[channel_axis] = element_size;
    return strides;
  }
  if (!broadcasts(shape, data)) {
    refuse("`", parameter.name(), "` has shape ", to_text(shape), ", and sample ", sample,
           " has shape ", to_text(data), " and layout '", layout,
           "'; expected one element, one per channel, or the sample's rank with each extent 1 or "
           "full.");
  }
  return strides_of(shape, element_size);
}

Strides weight_strides(const Argument &weights, int sample, Shape data, int channel_axis) {
  Shape given = weights.shape(sample);
  std::vector<int64_t> shape(given.begin(), given.end());
  if (shape.size() + 1 == data.size() && channel_axis != kNoAxis) {
    shape.insert(shape.begin() + channel_axis, 1);
  }
  if (!broadcasts(shape, data)) {
    refuse("`", weights.name(), "` has shape ", to_text(given), ", and sample ", sample,
           " has shape ", to_text(data),
           "; expected the sample's rank with each extent 1 or full, or its shape without C.");
  }
  return strides_of(shape, size_of(weights.type()));
}

}  // namespace dali_norm
