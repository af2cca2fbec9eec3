// Checks a Mean or Moments call and lowers it to the kernels' terms.
#pragma once

#include "operators/axes.h"
#include "operators/placement.h"

namespace dali_norm {

class MomentsJob {
 public:
  explicit MomentsJob(const dali::OpSpec &spec);

  void setup(const dali::Workspace &workspace, Outputs &outputs);
  void place(std::span<const Batch> outputs, gpu::Context *context);

  std::vector<Sample> samples;  // those with no groups are left out
  Settings settings;

 private:
  AxesArgument axes_;
  Argument weights_;
  bool keeps_axes_ = true;
  std::vector<int> indices_;
};

}  // namespace dali_norm
