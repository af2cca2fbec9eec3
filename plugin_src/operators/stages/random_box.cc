// Serves the pipelines' RandomResizedCrop. Made of DALI's arithmetic, it would be 25 operators.
#include "dali/pipeline/operator/checkpointing/stateless_operator.h"
#include "operators/common/batch.h"

namespace dali_norm {

class RandomBox : public dali::StatelessOperator<dali::CPUBackend> {
 public:
  explicit RandomBox(const dali::OpSpec &spec)
      : StatelessOperator(spec),
        scale_(spec.GetRepeatedArgument<float>("scale")),
        ratio_(spec.GetRepeatedArgument<float>("ratio")) {
    if (scale_.size() != 2 || ratio_.size() != 2 || !(ratio_[0] > 0 && is_finite(ratio_[1])))
      refuse("Expected `scale` and `ratio` as (low, high), with positive and finite ratios.");
  }

  bool SetupImpl(std::vector<dali::OutputDesc> &outputs,
                 const dali::Workspace &workspace) override {
    Batch shapes = Batch::input(workspace, 0), draws = Batch::input(workspace, 1);
    for (int sample = 0; sample < shapes.size(); ++sample) {
      if (shapes.type() != DALI_INT64 || volume(shapes.shape(sample)) < 2 ||
          draws.type() != DALI_FLOAT || volume(draws.shape(sample)) != 2 * kAttempts + 2)
        refuse("Expected an int64 shape, and ", 2 * kAttempts + 2, " float32 draws.");
    }
    outputs.assign(2, {dali::uniform_list_shape(shapes.size(), {2}), DALI_INT64});
    return true;
  }

  using StatelessOperator::RunImpl;
  void RunImpl(dali::Workspace &workspace) override {
    Batch shapes = Batch::input(workspace, 0), draws = Batch::input(workspace, 1);
    for (int sample = 0; sample < shapes.size(); ++sample) {
      draw(pointer_to<const int64_t>(shapes.address(sample)),
           pointer_to<const float>(draws.address(sample)),
           workspace.Output<dali::CPUBackend>(0).mutable_tensor<int64_t>(sample),
           workspace.Output<dali::CPUBackend>(1).mutable_tensor<int64_t>(sample));
    }
  }

 private:
  static constexpr int kAttempts = 10;

  void draw(const int64_t *whole, const float *draws, int64_t *start, int64_t *shape) const {
    double height = whole[0], width = whole[1], least = ratio_[0], most = ratio_[1];
    for (int attempt = 0; attempt < kAttempts; ++attempt) {
      const float *own = draws + 2 + 2 * attempt;
      double area = height * width * (scale_[0] + (double(scale_[1]) - scale_[0]) * own[0]);
      double ratio = least * std::pow(most / least, double(own[1]));
      double sides[] = {std::rint(std::sqrt(area / ratio)), std::rint(std::sqrt(area * ratio))};
      if (!(sides[0] >= 1 && sides[0] <= height && sides[1] >= 1 && sides[1] <= width)) continue;
      for (int axis : {0, 1}) {
        int64_t spare = whole[axis] - (shape[axis] = int64_t(sides[axis]));
        start[axis] = std::min(int64_t(double(draws[axis]) * (spare + 1)), spare);
      }
      return;
    }
    // The largest box in the middle that has an allowed ratio.
    shape[0] = int64_t(clamp(std::rint(width / least), 1.0, height));
    shape[1] = int64_t(clamp(std::rint(height * most), 1.0, width));
    for (int axis : {0, 1}) start[axis] = (whole[axis] - shape[axis]) / 2;
  }

  std::vector<float> scale_, ratio_;
};

}  // namespace dali_norm

namespace dali {

DALI_SCHEMA(plugin__norm_stages__RandomBox)
    .DocStr("The start and shape of torchvision's random resized crop, from uniform draws.")
    .NumInput(2)
    .NumOutput(2)
    .AddArg("scale", "The range of the box's share of the area.", DALI_FLOAT_VEC)
    .AddArg("ratio", "The range of its width over its height.", DALI_FLOAT_VEC);

DALI_REGISTER_OPERATOR(plugin__norm_stages__RandomBox, dali_norm::RandomBox, CPU);

}  // namespace dali
