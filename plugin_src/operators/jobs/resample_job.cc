#include "operators/jobs/resample_job.h"

#include "operators/common/axes.h"
#include "operators/common/region.h"
#include "operators/common/upload.h"

namespace dali_norm {
namespace {

// Of images and windows: Pillow holds a side in float32.
constexpr int64_t kLongestSide = 1 << 24;
// Of the resized image, which is never made whole.
constexpr int64_t kLargestSize = 1 << 30;

int choice_of(const dali::OpSpec &spec, const char *name, std::vector<std::string> choices) {
  std::string given = spec.GetArgument<std::string>(name), listed;
  auto found = std::ranges::find(choices, given);
  if (found != choices.end()) return int(found - choices.begin());
  for (const std::string &choice : choices) listed += (listed.empty() ? "'" : ", '") + choice + "'";
  refuse("`", name, "` is '", given, "'; expected one of ", listed, ".");
}

std::array<int64_t, 2> pair_of(const Argument &argument, int sample, std::array<int64_t, 2> pair,
                               int64_t least, int64_t most) {
  if (argument.given()) read_whole_numbers(argument, sample, pair);
  if (std::ranges::min(pair) < least || std::ranges::max(pair) > most) {
    refuse("`", argument.name(), "` is ", to_text(pair), " for sample ", sample, "; expected ",
           least, " to ", most, ".");
  }
  return pair;
}

Image image_of(const Strides &strides, const std::string &layout) {
  Image image{};
  for (size_t axis = 0; axis < layout.size(); ++axis) {
    char name = layout[axis];
    (name == 'H'   ? image.row_stride
     : name == 'W' ? image.column_stride
                   : image.channel_stride) = strides[axis];
  }
  return image;
}

}  // namespace

ResampleJob::ResampleJob(const dali::OpSpec &spec)
    : size_(spec, "size"),
      roi_start_(spec, "roi_start"),
      roi_shape_(spec, "roi_shape"),
      window_start_(spec, "window_start"),
      window_shape_(spec, "window_shape"),
      mirror_(spec, "mirror"),
      mean_(spec, "mean", 0),
      stddev_(spec, "stddev", 1),
      fill_(spec.GetArgument<float>("fill")),
      unit_scale_(spec) {
  for (const Argument *argument :
       {&size_, &roi_start_, &roi_shape_, &window_start_, &window_shape_, &mirror_})
    argument->require_cpu();
  if (!size_.given()) refuse("`size` is missing; expected (height, width).");
  stddev_.require_not_negative();
  settings.filter =
      Filter(choice_of(spec, "interpolation", {"nearest", "bilinear", "bicubic", "lanczos"}));
  if (spec.HasArgument("first_pass"))
    first_pass_ = FirstPass(
        choice_of(spec, "first_pass", {"horizontal", "horizontal_unless_tall", "cheaper"}));
  if (spec.HasArgument("dtype")) {
    output_type_ = spec.GetArgument<dali::DALIDataType>("dtype");
  } else if (mean_.given() || stddev_.given()) {
    output_type_ = DALI_FLOAT;
  }
  if (spec.HasArgument("output_layout"))
    wanted_layout_ = spec.GetArgument<std::string>("output_layout");
}

void ResampleJob::setup(const dali::Workspace &workspace, Outputs &outputs) {
  Batch input = Batch::data(workspace);
  outputs.type = output_type_.value_or(input.type());
  settings.input_type = data_type(input.type(), "x");
  settings.output_type = data_type(outputs.type, "dtype");
  settings.keeps_values = outputs.type == input.type() && !mean_.given() && !stddev_.given();
  settings.fill = visit_type(settings.input_type, [&](auto tag) {
    return widen<double>(narrow<decltype(tag)>(double{fill_}));
  });
  unit_scale_.warn_once(settings.input_type, mean_, stddev_);
  for (Argument *argument : {&size_, &roi_start_, &roi_shape_, &window_start_, &window_shape_,
                             &mirror_, &mean_, &stddev_})
    argument->bind(workspace);
  settings.mean_type = mean_.type(), settings.stddev_type = stddev_.type();
  read_layouts(input, outputs);
  outputs.shapes.resize(input.size(), input.rank());
  samples_.clear(), indices_.clear();
  for (int index = 0; index < input.size(); ++index)
    lower(input, index, outputs.shapes.tensor_shape_span(index).data());
}

void ResampleJob::read_layouts(const Batch &input, Outputs &outputs) {
  std::string given = input.layout();
  layout_ = !given.empty() ? given : input.rank() == 2 ? "HW" : input.rank() == 3 ? "HWC" : "";
  if (layout_ != "HWC" && layout_ != "CHW" && layout_ != "HW") {
    refuse("`x` has rank ", input.rank(), " and layout '", given, "'; expected HWC, CHW or HW.");
  }
  outputs.layout = permuted_layout(given, wanted_layout_);
  output_layout_ = given.empty() ? layout_ : outputs.layout;
}

Image ResampleJob::parameter_image(const Argument &parameter, int index, Shape window) const {
  if (!parameter.given()) return {};
  int channels = layout_ == "HW" ? kNoAxis : int(layout_.find('C'));
  return image_of(parameter_strides(parameter, index, window, layout_, channels), layout_);
}

void ResampleJob::lower(const Batch &input, int index, int64_t *output_shape) {
  Shape shape = input.shape(index);
  Pair whole{shape[layout_.find('H')], shape[layout_.find('W')]};
  if (std::ranges::min(whole) < 1 || std::ranges::max(whole) > kLongestSide) {
    refuse("`x` has shape ", to_text(shape), " in sample ", index, "; expected sides of 1 to ",
           kLongestSide, ".");
  }
  Pair corner = pair_of(roi_start_, index, {0, 0}, 0, kLongestSide);
  Pair region{whole[0] - corner[0], whole[1] - corner[1]}, room = region;
  if (roi_shape_.given()) region = pair_of(roi_shape_, index, {}, 1, kLongestSide);
  if (std::ranges::min(region) < 1 || region[0] > room[0] || region[1] > room[1]) {
    refuse("`roi_start` ", to_text(corner), " and `roi_shape` ", to_text(region),
           " are out of bounds; expected a region within sample ", index, ", of shape ",
           to_text(shape), ".");
  }
  Pair size = pair_of(size_, index, {}, 1, kLargestSize);
  Pair start = pair_of(window_start_, index, {0, 0}, -kLargestSize, kLargestSize);
  Pair window =
      pair_of(window_shape_, index, {size[0] - start[0], size[1] - start[1]}, 0, kLongestSide);
  int64_t channels = layout_ == "HW" ? 1 : shape[layout_.find('C')], kept_shape[3];
  auto extent_of = [&](char axis) { return axis == 'C' ? channels : window[axis == 'W']; };
  std::ranges::transform(layout_, kept_shape, extent_of);
  std::ranges::transform(output_layout_, output_shape, extent_of);
  bool is_mirrored = is_set(mirror_, index);
  if (window[0] == 0 || window[1] == 0 || channels == 0) return;

  int64_t shrinks[2] = {region[0] - size[0], region[1] - size[1]};
  bool gains = first_pass_ == FirstPass::kCheaper ? shrinks[0] > 2 * shrinks[1]
                                                  : region[0] > 100 * region[1];
  Shape kept(kept_shape, shape.size());
  ResampleSample sample{
      image_of(strides_of(shape, size_of(settings.input_type)), layout_),
      image_of(strides_of({output_shape, shape.size()}, size_of(settings.output_type)),
               output_layout_),
      parameter_image(mean_, index, kept),
      parameter_image(stddev_, index, kept),
      {int(region[0]), int(size[0]), int(start[0]), int(window[0])},
      {int(region[1]), int(size[1]), int(start[1]), int(window[1])},
      layout_ == "HWC" ? int(channels) : 1,
      is_mirrored,
      first_pass_ != FirstPass::kHorizontal && shrinks[0] > 0 && gains};
  sample.input.start = input.address(index) + sample.input.at(corner[0], corner[1]);
  for (int64_t plane = 0; plane < channels / sample.channels; ++plane) {
    samples_.push_back(sample), indices_.push_back(index);
    for (Image *image : {&sample.input, &sample.output, &sample.mean, &sample.stddev})
      image->start += image->channel_stride;
  }
}

std::span<const ResampleSample> ResampleJob::place(std::span<const Batch> outputs,
                                                   gpu::Context *context) {
  std::vector<Address> means, stddevs;
  Upload upload(context);
  upload.add(mean_, outputs[0].size(), means), upload.add(stddev_, outputs[0].size(), stddevs);
  upload.send();
  for (size_t i = 0; i < samples_.size(); ++i) {
    samples_[i].output.start += outputs[0].address(indices_[i]);
    samples_[i].mean.start += means[indices_[i]];
    samples_[i].stddev.start += stddevs[indices_[i]];
  }
  return samples_;
}

}  // namespace dali_norm
