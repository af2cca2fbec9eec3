// Checks a call of the form `scale * (x - mean) / spread + shift`, and lowers it for the kernels.
#pragma once

#include "operators/common/axes.h"
#include "operators/common/lowering.h"
#include "operators/common/region.h"
#include "operators/common/unit_scale.h"

namespace dali_norm {

class NormalizeJob {
 public:
  struct Parameters {
    Argument mean, spread, scale, shift;
  };
  // For operators whose reduced axes follow from the layout, which is not empty.
  using AxesOfLayout = unsigned (*)(const std::string &layout);

  NormalizeJob(const dali::OpSpec &spec, Parameters parameters,
               AxesOfLayout axes_of_layout = nullptr);

  // Each reads arguments that only some of the schemas have.
  void read_batch_and_nonzero(const dali::OpSpec &spec);
  void read_epsilon_and_clip(const dali::OpSpec &spec);

  void setup(const dali::Workspace &workspace, Outputs &outputs);
  // Leaves out the empty samples.
  std::span<const Sample> place(std::span<const Batch> outputs, gpu::Context *context);

  Settings settings;

 private:
  unsigned reduced_axes() const;
  unsigned varying_axes(const Argument &parameter, int sample, Strides &strides) const;
  bool is_uniform() const;
  bool repeats(int sample, int previous) const;
  void lower(int sample, unsigned reduced);
  void describe_output(Outputs &outputs);
  std::array<Binding, 4> parameters() const {
    return {{{kMean, &mean_}, {kSpread, &spread_}, {kScale, &scale_}, {kShift, &shift_}}};
  }

  AxesOfLayout axes_of_layout_;
  AxesArgument axes_;
  Region region_;
  Argument mean_, spread_, scale_, shift_, mask_;
  dali::DALIDataType output_type_;

  Batch input_;
  std::string layout_;
  int channel_axis_ = kNoAxis;
  UnitScaleWarning unit_scale_;
  std::vector<int> indices_;
  Lowering lowering_;
};

}  // namespace dali_norm
