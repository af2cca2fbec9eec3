// Checks an LRN call and lowers it to the kernels' terms.
#pragma once

#include "core/lrn.h"
#include "gpu/context.h"
#include "operators/axes.h"

namespace dali_norm {

class LrnJob {
 public:
  explicit LrnJob(const dali::OpSpec &spec);

  void setup(const dali::Workspace &workspace, Outputs &outputs);
  void place(std::span<const Batch> outputs, gpu::Context *context);

  std::vector<LrnSample> samples;  // the empty ones are left out
  LrnSettings settings{};

 private:
  AxesArgument axes_;
  dali::DALIDataType output_type_;
  double alpha_, divisor_per_axis_;
  std::vector<int> indices_;
};

}  // namespace dali_norm
