// Serves the pipelines' RandomCrop. Made of DALI's arithmetic, it would be 15 operators.
#include "dali/pipeline/operator/checkpointing/stateless_operator.h"
#include "operators/common/batch.h"

namespace dali_norm {

class RandomCorner : public dali::StatelessOperator<dali::CPUBackend> {
 public:
  explicit RandomCorner(const dali::OpSpec &spec)
      : StatelessOperator(spec),
        axes_(spec.GetRepeatedArgument<int>("axes")),
        least_(spec.GetRepeatedArgument<int>("least")),
        before_(spec.GetRepeatedArgument<int>("before")),
        refusal_(spec.GetArgument<std::string>("refusal")) {
    if (axes_.empty() || least_.size() != axes_.size() || before_.size() != axes_.size())
      refuse("Expected one of `least` and of `before` for each of `axes`.");
  }

  bool SetupImpl(std::vector<dali::OutputDesc> &outputs,
                 const dali::Workspace &workspace) override {
    Batch draws = Batch::input(workspace, 0), shapes = Batch::input(workspace, 1);
    auto [lowest, highest] = std::ranges::minmax(axes_);
    for (int sample = 0; sample < shapes.size(); ++sample) {
      if (shapes.type() != DALI_INT64 || lowest < 0 || volume(shapes.shape(sample)) <= highest ||
          draws.type() != DALI_FLOAT64 || volume(draws.shape(sample)) != std::ssize(axes_))
        refuse("Expected an int64 shape with all of `axes`, and a float64 draw for each.");
    }
    outputs.assign(1, {draws.shapes(), DALI_INT64});
    return true;
  }

  using StatelessOperator::RunImpl;
  void RunImpl(dali::Workspace &workspace) override {
    Batch draws = Batch::input(workspace, 0), shapes = Batch::input(workspace, 1);
    for (int sample = 0; sample < shapes.size(); ++sample) {
      int64_t *start = workspace.Output<dali::CPUBackend>(0).mutable_tensor<int64_t>(sample);
      for (size_t i = 0; i < axes_.size(); ++i) {
        int64_t spare = pointer_to<const int64_t>(shapes.address(sample))[axes_[i]] - least_[i];
        if (spare < 0 && !refusal_.empty()) refuse(refusal_);
        // As torchvision does, adds what is lacking on both sides.
        int64_t lacking = greater<int64_t>(-spare, 0), choices = std::abs(spare) + 1;
        double draw = pointer_to<const double>(draws.address(sample))[i];
        start[i] = int64_t(clamp<double>(draw * choices, 0, choices - 1)) - before_[i] - lacking;
      }
    }
  }

 private:
  std::vector<int> axes_, least_, before_;
  std::string refusal_;
};

}  // namespace dali_norm

namespace dali {

DALI_SCHEMA(plugin__norm_stages__RandomCorner)
    .DocStr("The start of torchvision's random crop, from uniform draws and a shape.")
    .NumInput(2)
    .NumOutput(1)
    .AddArg("axes", "Those that are cropped.", DALI_INT_VEC)
    .AddArg("least", "The extents that just fill the crop, once they are padded.", DALI_INT_VEC)
    .AddArg("before", "The padding before the data.", DALI_INT_VEC)
    .AddArg("refusal", "The error for smaller extents. If it is empty, they are padded.",
            DALI_STRING);

DALI_REGISTER_OPERATOR(plugin__norm_stages__RandomCorner, dali_norm::RandomCorner, CPU);

}  // namespace dali
