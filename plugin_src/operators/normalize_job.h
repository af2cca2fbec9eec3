// Checks a Normalize, InstanceNorm, BatchNorm or MinMax call and lowers it to the kernels' terms.
#pragma once

#include "operators/axes.h"
#include "operators/lowering.h"
#include "operators/region.h"

namespace dali_norm {

class NormalizeJob {
 public:
  explicit NormalizeJob(const dali::OpSpec &spec);

  void setup(const dali::Workspace &workspace, Outputs &outputs);
  // Leaves out the empty samples.
  std::span<const Sample> place(std::span<const Batch> outputs, gpu::Context *context);

  Settings settings;

 private:
  enum class Kind { kNormalize, kInstanceNorm, kBatchNorm, kMinMax };
  static Kind checked_kind(const dali::OpSpec &spec);

  bool is_norm() const { return kind_ == Kind::kInstanceNorm || kind_ == Kind::kBatchNorm; }
  void read_settings(const dali::OpSpec &spec);
  void read_range(const dali::OpSpec &spec);
  void warn_of_unit_scale();
  unsigned reduced_axes() const;
  unsigned varying_axes(const Argument &parameter, int sample, Strides &strides) const;
  bool is_uniform() const;
  bool repeats(int sample, int previous) const;
  void lower(int sample, unsigned reduced);
  void describe_output(Outputs &outputs);
  std::array<Binding, 4> parameters() const {
    return {{{kMean, &mean_}, {kSpread, &spread_}, {kScale, &scale_}, {kShift, &shift_}}};
  }

  Kind kind_;
  AxesArgument axes_;
  Region region_;
  Argument mean_, spread_, scale_, shift_, mask_;
  dali::DALIDataType output_type_;

  Batch input_;
  std::string layout_;
  int channel_axis_ = kNoAxis;
  bool has_warned_ = false;
  std::vector<int> indices_;
  Lowering lowering_;
};

}  // namespace dali_norm
