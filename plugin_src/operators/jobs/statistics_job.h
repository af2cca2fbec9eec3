// Checks a call that returns statistics, and lowers it for the kernels.
#pragma once

#include "operators/common/axes.h"
#include "operators/common/lowering.h"

namespace dali_norm {

class StatisticsJob {
 public:
  StatisticsJob(const dali::OpSpec &spec, const char *weights_name, bool keeps_axes);

  void setup(const dali::Workspace &workspace, Outputs &outputs);
  // Leaves out the samples with no groups.
  std::span<const Sample> place(std::span<const Batch> outputs, gpu::Context *context);

  Settings settings;

 private:
  AxesArgument axes_;
  Argument weights_;
  bool keeps_axes_;
  Batch input_;
  Lowering lowering_;
};

}  // namespace dali_norm
