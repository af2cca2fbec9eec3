// Checks a Mean or Moments call and lowers it to the kernels' terms.
#pragma once

#include "operators/axes.h"
#include "operators/lowering.h"

namespace dali_norm {

class MomentsJob {
 public:
  explicit MomentsJob(const dali::OpSpec &spec);

  void setup(const dali::Workspace &workspace, Outputs &outputs);
  // Leaves out the samples with no groups.
  std::span<const Sample> place(std::span<const Batch> outputs, gpu::Context *context);

  Settings settings;

 private:
  AxesArgument axes_;
  Argument weights_;
  bool keeps_axes_ = true;
  Batch input_;
  Lowering lowering_;
};

}  // namespace dali_norm
