// Checks a resample call and lowers it to the kernels' terms.
#pragma once

#include "core/resample.h"
#include "gpu/context.h"
#include "operators/common/unit_scale.h"

namespace dali_norm {

class ResampleJob {
 public:
  explicit ResampleJob(const dali::OpSpec &spec);

  void setup(const dali::Workspace &workspace, Outputs &outputs);
  // Leaves out the empty samples.
  std::span<const ResampleSample> place(std::span<const Batch> outputs, gpu::Context *context);

  ResampleSettings settings{};

 private:
  enum class FirstPass { kHorizontal, kHorizontalUnlessTall, kCheaper };
  using Pair = std::array<int64_t, 2>;

  void read_layouts(const Batch &input, Outputs &outputs);
  void lower(const Batch &input, int index, int64_t *output_shape);
  Image parameter_image(const Argument &parameter, int index, Shape window) const;

  Argument size_, roi_start_, roi_shape_, window_start_, window_shape_, mirror_, mean_, stddev_;
  FirstPass first_pass_ = FirstPass::kCheaper;
  float fill_;
  UnitScaleWarning unit_scale_;
  std::optional<dali::DALIDataType> output_type_;
  std::string wanted_layout_, layout_, output_layout_;  // the last two are never empty
  // The output's and the parameters' starts are offsets until they are placed.
  std::vector<ResampleSample> samples_;
  std::vector<int> indices_;
};

}  // namespace dali_norm
