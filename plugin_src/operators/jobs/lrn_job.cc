#include "operators/jobs/lrn_job.h"

#include <bit>

#include "operators/common/argument.h"

namespace dali_norm {

LrnJob::LrnJob(const dali::OpSpec &spec)
    : axes_(spec), output_type_(spec.GetArgument<dali::DALIDataType>("dtype")) {
  alpha_ = finite_argument(spec, "alpha", Sign::kNotNegative);
  settings.k = finite_argument(spec, "k", Sign::kNotNegative);
  settings.beta = finite_argument(spec, "beta", Sign::kAny);
  settings.output_type = data_type(output_type_, "dtype");
  int64_t size = spec.GetArgument<int64_t>("size");
  if (size < 1) refuse("`size` is ", size, "; expected 1 or more.");
  std::string even_window = spec.GetArgument<std::string>("even_window");
  if (even_window != "onnx" && even_window != "torch") {
    refuse("`even_window` is '", even_window, "'; expected 'onnx' or 'torch'.");
  }
  settings.back = even_window == "onnx" ? (size - 1) / 2 : size / 2;
  settings.ahead = size - 1 - settings.back;
  divisor_per_axis_ = spec.GetArgument<bool>("scaled") ? size : 1;
}

void LrnJob::setup(const dali::Workspace &workspace, Outputs &outputs) {
  Batch input = Batch::data(workspace);
  settings.input_type = data_type(input.type(), "x");
  outputs = {input.shapes(), output_type_, input.layout()};
  std::optional<unsigned> axes = axes_.resolve(outputs.layout, input.rank());
  if (!axes) {
    int channels = channel_axis(outputs.layout, input.rank());
    if (channels == kNoAxis) {
      refuse("`x` has layout '", outputs.layout,
             "'; expected one with C, or `axes` or `axis_names`.");
    }
    axes = 1u << channels;
  }
  settings.c = alpha_ / std::pow(divisor_per_axis_, std::popcount(*axes));

  samples_.clear();
  indices_.clear();
  for (int index = 0; index < input.size(); ++index) {
    Shape shape = input.shape(index);
    if (volume(shape) == 0) continue;
    indices_.push_back(index);
    LrnSample &sample = samples_.emplace_back();
    sample.input = input.address(index);
    for (size_t axis = 0; axis < shape.size(); ++axis)
      sample.append(shape[axis], *axes >> axis & 1);
  }
}

std::span<const LrnSample> LrnJob::place(std::span<const Batch> outputs, gpu::Context *) {
  for (size_t i = 0; i < samples_.size(); ++i) samples_[i].output = outputs[0].address(indices_[i]);
  return samples_;
}

}  // namespace dali_norm
