// Checks an LRN call and lowers it to the kernels' terms.
#pragma once

#include "core/lrn.h"
#include "gpu/context.h"
#include "operators/common/axes.h"

namespace dali_norm {

class LrnJob {
 public:
  explicit LrnJob(const dali::OpSpec &spec);

  void setup(const dali::Workspace &workspace, Outputs &outputs);
  // Leaves out the empty samples.
  std::span<const LrnSample> place(std::span<const Batch> outputs, gpu::Context *context);

  LrnSettings settings{};

 private:
  AxesArgument axes_;
  dali::DALIDataType output_type_;
  double alpha_, divisor_per_axis_;
  std::vector<LrnSample> samples_;
  std::vector<int> indices_;
};

}  // namespace dali_norm
