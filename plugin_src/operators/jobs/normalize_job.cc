#include "operators/jobs/normalize_job.h"

#include <algorithm>
#include <bit>

namespace dali_norm {

NormalizeJob::NormalizeJob(const dali::OpSpec &spec, Parameters parameters,
                           AxesOfLayout axes_of_layout)
    : axes_of_layout_(axes_of_layout),
      axes_(spec),
      region_(spec),
      mean_(std::move(parameters.mean)),
      spread_(std::move(parameters.spread)),
      scale_(std::move(parameters.scale)),
      shift_(std::move(parameters.shift)),
      mask_(spec, "mask"),
      output_type_(spec.GetArgument<dali::DALIDataType>("dtype")),
      unit_scale_(spec) {
  spread_.require_not_negative();
  settings.type[kOutput] = data_type(output_type_, "dtype");
  settings.computes_mean = !mean_.given();
  settings.computes_spread = !spread_.given();
  settings.weighted = mask_.given();
}

void NormalizeJob::read_batch_and_nonzero(const dali::OpSpec &spec) {
  settings.pooled = settings.reduces() && spec.GetArgument<bool>("batch");
  read_nonzero(spec, settings);
}

void NormalizeJob::read_epsilon_and_clip(const dali::OpSpec &spec) {
  settings.epsilon = finite_argument(spec, "epsilon", Sign::kNotNegative);
  if (!spec.HasArgument("clip")) return;
  std::vector<float> clip = spec.GetRepeatedArgument<float>("clip");
  if (clip.size() != 2) refuse("`clip` has ", clip.size(), " values; expected (low, high).");
  if (!(clip[0] <= clip[1]))
    refuse("`clip` is (", clip[0], ", ", clip[1], "); expected low <= high.");
  settings.low = clip[0], settings.high = clip[1];
}

void NormalizeJob::setup(const dali::Workspace &workspace, Outputs &outputs) {
  input_ = Batch::data(workspace);
  settings.type[kInput] = data_type(input_.type(), "x");
  unit_scale_.warn_once(settings.type[kInput], mean_, spread_);
  layout_ = input_.layout();
  channel_axis_ = channel_axis(layout_, input_.rank());
  region_.bind(workspace, input_, layout_);
  for (Argument *parameter : {&mean_, &spread_, &scale_, &shift_, &mask_})
    parameter->bind(workspace);

  describe_output(outputs);
  bool uniform = is_uniform();
  unsigned reduced = reduced_axes();
  lowering_.clear();
  for (int sample : indices_) {
    if (!lowering_.empty() && (uniform || repeats(sample, lowering_.last_index()))) {
      lowering_.repeat(sample);
      continue;
    }
    if (settings.pooled) {
      check_poolable(region_.shape(indices_[0]), indices_[0], region_.shape(sample), sample,
                     reduced);
    }
    lower(sample, reduced);
  }
}

// Also lists the samples that are not empty.
void NormalizeJob::describe_output(Outputs &outputs) {
  outputs.type = output_type_;
  outputs.layout = region_.output_layout();
  outputs.shapes.resize(input_.size(), input_.rank());
  indices_.clear();
  for (int sample = 0; sample < input_.size(); ++sample) {
    region_.write_output_shape(sample, outputs.shapes.tensor_shape_span(sample).data());
    if (volume(region_.shape(sample)) > 0) indices_.push_back(sample);
  }
}

bool NormalizeJob::is_uniform() const {
  return input_.is_uniform() && region_.is_constant() &&
         std::ranges::all_of(std::array{&mean_, &spread_, &scale_, &shift_, &mask_},
                             &Argument::is_uniform);
}

// Whether a sample lowers as another did. Most of a batch does, and this is far cheaper.
bool NormalizeJob::repeats(int sample, int previous) const {
  auto same = [&](const auto &shape_of) {
    return std::ranges::equal(shape_of(sample), shape_of(previous));
  };
  for (const Argument *argument : {&mean_, &spread_, &scale_, &shift_, &mask_}) {
    if (argument->per_sample() && !same([&](int i) { return argument->shape(i); })) return false;
  }
  return same([&](int i) { return input_.shape(i); }) &&
         same([&](int i) { return region_.start(i); }) &&
         same([&](int i) { return region_.shape(i); }) &&
         region_.is_mirrored(sample) == region_.is_mirrored(previous);
}

unsigned NormalizeJob::reduced_axes() const {
  unsigned all = all_axes(input_.rank());
  if (axes_of_layout_) {
    if (layout_.empty()) refuse("`x` has no layout; expected one such as 'HWC' or 'CHW'.");
    return axes_of_layout_(layout_);
  }
  if (auto given = axes_.resolve(layout_, input_.rank())) return *given;
  if (!settings.reduces()) return 0;
  const Argument &supplied = mean_.given() ? mean_ : spread_;
  if (!supplied.given()) return all;
  unsigned broadcast = all;
  Strides ignored;
  for (int sample : indices_) broadcast &= ~varying_axes(supplied, sample, ignored);
  // With no axis left, `lower` says which one the parameter must be constant along.
  return broadcast ? broadcast : all;
}

unsigned NormalizeJob::varying_axes(const Argument &parameter, int sample, Strides &strides) const {
  strides = parameter_strides(parameter, sample, region_.shape(sample), layout_, channel_axis_);
  unsigned varying = 0;
  for (int axis = 0; axis < kMaxRank; ++axis) varying |= unsigned{strides[axis] != 0} << axis;
  return varying;
}

void NormalizeJob::lower(int index, unsigned reduced) {
  Shape shape = region_.shape(index);
  Strides strides[kOperands] = {};
  unsigned statistics_vary = 0;
  for (auto [operand, parameter] : parameters()) {
    if (!parameter->given()) continue;
    unsigned varying = varying_axes(*parameter, index, strides[operand]);
    bool is_statistic = operand == kMean || operand == kSpread;
    if (is_statistic) statistics_vary |= varying;
    bool per_channel = parameter->shape(index).size() == 1 && channel_axis_ != kNoAxis;
    if (settings.reduces() && (varying & reduced) && (is_statistic || !per_channel)) {
      refuse("`", parameter->name(), "` has shape ", to_text(parameter->shape(index)),
             " for sample ", index, "; expected it to be constant along axis ",
             std::countr_zero(varying & reduced), ", which is reduced.");
    }
  }
  // With nothing to compute, a group is simply the elements that share a mean and a spread.
  if (!settings.reduces()) reduced = ~statistics_vary;

  Sample &sample = lowering_.add(index);
  strides[kInput] = strides_of(input_.shape(index), size_of(settings.type[kInput]));
  if (mask_.given())
    strides[kWeights] = weight_strides(mask_, index, input_.shape(index), channel_axis_);

  sample.start[kOutput] =
      region_.output_strides(index, size_of(settings.type[kOutput]), strides[kOutput]);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    for (Operand uncropped : {kInput, kWeights}) {
      sample.start[uncropped] += region_.start(index)[axis] * strides[uncropped][axis];
    }
    Axis next{shape[axis], {}};
    for (int operand = 0; operand < kOperands; ++operand)
      next.stride[operand] = strides[operand][axis];
    sample.append(next, reduced >> axis & 1);
  }
}

std::span<const Sample> NormalizeJob::place(std::span<const Batch> outputs, gpu::Context *context) {
  lowering_.place(kInput, input_);
  lowering_.place(kOutput, outputs[0]);
  std::vector<Binding> bindings = {{kWeights, &mask_}};
  for (Binding parameter : parameters()) bindings.push_back(parameter);
  lowering_.place(bindings, settings, context);
  return lowering_.samples();
}

}  // namespace dali_norm
