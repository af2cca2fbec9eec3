// Mixes labels that are indices. A row has at most two values, so DALI's `one_hot` and a blend of
// whole rows would spend a millisecond a batch on zeros.
#include "operators/stages/mixture.h"

namespace dali_norm::patch {

class MixClasses : public dali::StatelessOperator<dali::CPUBackend> {
 public:
  explicit MixClasses(const dali::OpSpec &spec)
      : StatelessOperator(spec),
        ways_(spec),
        classes_(spec.GetArgument<int>("classes")),
        smoothing_(spec.GetArgument<float>("smoothing")) {
    if (classes_ < 1) refuse("`classes` is ", classes_, "; expected at least 1.");
  }

  bool SetupImpl(std::vector<dali::OutputDesc> &outputs,
                 const dali::Workspace &workspace) override {
    Batch labels = Batch::input(workspace, Ways::kSamples);
    for (int sample = 0; sample < labels.size(); ++sample) {
      if (volume(labels.shape(sample)) != 1) refuse("Expected one label for each sample.");
    }
    outputs.assign(1, {dali::uniform_list_shape(labels.size(), {classes_}), DALI_FLOAT});
    return true;
  }

  using StatelessOperator::RunImpl;
  void RunImpl(dali::Workspace &workspace) override {
    Batch labels = Batch::input(workspace, Ways::kSamples);
    if (labels.size() == 0) return;
    Type type = numeric_type(labels.type(), "labels");
    std::optional<Mixture> mixture = ways_.mixture(workspace);
    float own_share = mixture ? mixture->own_share : 1;
    std::vector<std::optional<int>> partners = ways_.partners(workspace);
    for (int sample = 0; sample < labels.size(); ++sample) {
      float *row = workspace.Output<dali::CPUBackend>(0).mutable_tensor<float>(sample);
      std::fill_n(row, classes_, partners[sample] ? smoothing_ / classes_ : 0);
      auto add = [&](int owner, float share) {
        double label = load(labels.address(owner), type);
        if (!(label >= 0 && label < classes_))
          refuse("A label is ", label, "; expected 0 to ", classes_ - 1, ".");
        row[int(label)] += share * (1 - smoothing_);
      };
      if (partners[sample]) add(sample, own_share), add(*partners[sample], 1 - own_share);
    }
  }

 private:
  Ways ways_;
  int classes_;
  float smoothing_;
};

}  // namespace dali_norm::patch

namespace dali {

DALI_SCHEMA(plugin__norm_stages__MixClasses)
    .DocStr("The same as `mix` on the labels' one-hot rows, in float32. Padding's row is zero.")
    .NumInput(5, 64)
    .NumOutput(1)
    .AddArg("limits", "As for `mix`.", DALI_FLOAT_VEC)
    .AddArg("cuts", "As for `mix`.", DALI_INT_VEC)
    .AddArg("height_axis", "As for `mix`.", DALI_INT32)
    .AddOptionalArg("is_timms", "As for `mix`.", false)
    .AddOptionalArg("smoothing", "The share that is spread over all classes.", 0.f)
    .AddArg("classes", "The length of a row.", DALI_INT32);

DALI_REGISTER_OPERATOR(plugin__norm_stages__MixClasses, dali_norm::patch::MixClasses, CPU);

}  // namespace dali
