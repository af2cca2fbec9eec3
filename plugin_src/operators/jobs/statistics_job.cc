#include "operators/jobs/statistics_job.h"

#include <algorithm>

namespace dali_norm {

StatisticsJob::StatisticsJob(const dali::OpSpec &spec, const char *weights_name, bool keeps_axes)
    : axes_(spec), weights_(spec, weights_name), keeps_axes_(keeps_axes) {
  settings.normalizes = false;
  settings.type[kOutput] = Type::kF32;
  settings.weighted = weights_.given();
  settings.pooled = spec.GetArgument<bool>("batch");
}

void StatisticsJob::setup(const dali::Workspace &workspace, Outputs &outputs) {
  const Batch &input = input_ = Batch::data(workspace);
  settings.type[kInput] = data_type(input.type(), "x");
  weights_.bind(workspace);
  std::string layout = input.layout();
  int rank = input.rank();
  unsigned reduced = axes_.resolve(layout, rank).value_or(all_axes(rank));

  std::vector<int> output_axes;
  outputs.layout.clear();
  for (int axis = 0; axis < rank; ++axis) {
    if (!keeps_axes_ && reduced >> axis & 1) continue;
    output_axes.push_back(axis);
    if (!layout.empty()) outputs.layout += layout[axis];
  }
  outputs.type = DALI_FLOAT;
  outputs.shapes.resize(input.size(), output_axes.size());

  lowering_.clear();
  for (int index = 0; index < input.size(); ++index) {
    Shape shape = input.shape(index);
    if (settings.pooled) check_poolable(input.shape(0), 0, shape, index, reduced);
    // Not `tensor_shape_span`, which indexes an empty vector at rank 0.
    std::span output_shape(outputs.shapes.shapes.data() + index * output_axes.size(),
                           output_axes.size());
    std::ranges::transform(output_axes, output_shape.begin(),
                           [&](int axis) { return reduced >> axis & 1 ? 1 : shape[axis]; });
    if (volume(output_shape) == 0) continue;
    if (!settings.weighted && !lowering_.empty() &&
        std::ranges::equal(shape, input.shape(lowering_.last_index()))) {
      lowering_.repeat(index);
      continue;
    }

    Strides data = strides_of(shape, size_of(settings.type[kInput])), weights{};
    if (settings.weighted && volume(shape) > 0) {
      weights = weight_strides(weights_, index, shape, channel_axis(layout, rank));
    }
    Sample &sample = lowering_.add(index);
    for (int axis = 0; axis < rank; ++axis) {
      Axis next{shape[axis], {}};
      next.stride[kInput] = data[axis];
      next.stride[kWeights] = weights[axis];
      sample.append(next, reduced >> axis & 1);
    }
  }
}

std::span<const Sample> StatisticsJob::place(std::span<const Batch> outputs,
                                             gpu::Context *context) {
  lowering_.place(kInput, input_);
  lowering_.place(kOutput, outputs[0]);
  if (settings.statistic == Statistic::kPercentiles) {
    // DALI lays the samples of each output end to end, so one offset serves them all.
    for (size_t which = 0; which < outputs.size() && !lowering_.empty(); ++which) {
      int sample = lowering_.last_index();
      settings.percentiles.output_offset[which] =
          outputs[which].address(sample) - outputs[0].address(sample);
    }
  } else if (outputs.size() > 1) {
    settings.writes_spread = true;
    lowering_.place(kSpread, outputs[1]);
  }
  Binding weights[] = {{kWeights, &weights_}};
  lowering_.place(weights, settings, context);
  return lowering_.samples();
}

}  // namespace dali_norm
