// Serves MixUp, CutMix and a choice between them. Made of DALI's operators that would be 40.
#include "operators/stages/mixture.h"

namespace dali_norm::patch {

template <typename Backend>
class Mix : public PatchOperator<Backend> {
 public:
  explicit Mix(const dali::OpSpec &spec)
      : PatchOperator<Backend>(spec),
        ways_(spec),
        are_labels_(spec.GetArgument<bool>("are_labels")) {}

 private:
  void plan(const dali::Workspace &workspace, std::span<Patch> patches) const override {
    if (!Batch::input(workspace, Ways::kSamples).is_uniform()) {
      refuse("The samples of a batch differ in shape, and cannot be mixed; expected a stage that ",
             "resizes or crops them to one size first.");
    }
    Box whole{0, 0, patches[0].height, patches[0].width};
    auto [box, own_share] = box_and_share(ways_.mixture(workspace), whole);
    std::vector<std::optional<int>> partners = ways_.partners(workspace);
    for (size_t sample = 0; sample < patches.size(); ++sample) {
      Patch &patch = patches[sample];
      if (partners[sample]) {
        patch.source = patches[*partners[sample]].input;
        patch.box = box, patch.own_share = own_share;
      } else if (are_labels_) {
        patch.box = whole, patch.filling = Filling::kValues;
      }
    }
  }

  // Where the samples are mixed, and their own share there.
  std::pair<Box, float> box_and_share(const std::optional<Mixture> &mixture, Box whole) const {
    if (!mixture) return {};
    if (!mixture->cut || are_labels_) return {whole, mixture->own_share};
    if (mixture->height != whole.height || mixture->width != whole.width)
      refuse("Expected samples with the height and width of their images.");
    return {*mixture->cut, 0};
  }

  Ways ways_;
  bool are_labels_;
};

}  // namespace dali_norm::patch

namespace dali {

DALI_SCHEMA(plugin__norm_stages__Mix)
    .DocStr(
        "Mixes a batch in one of several ways. Takes the samples, their images' shapes, which of "
        "them are padding, three uniform draws, and a drawn share for each way.")
    .NumInput(5, 64)
    .InputDevice(1, 64, InputDevice::CPU)
    .NumOutput(1)
    .AddArg("limits", "The first way whose limit is above the first draw is taken, if any.",
            DALI_FLOAT_VEC)
    .AddArg("cuts", "Whether each way is CutMix, and not MixUp.", DALI_INT_VEC)
    .AddArg("height_axis", "The place of H in the images' shapes. W follows it.", DALI_INT32)
    .AddOptionalArg("is_timms", "Takes timm's partners, and its box, whose sides may be odd.",
                    false)
    .AddOptionalArg("are_labels", "Blends by the images' shares, and makes padding zero.", false);

DALI_REGISTER_OPERATOR(plugin__norm_stages__Mix, dali_norm::patch::Mix<CPUBackend>, CPU);
DALI_REGISTER_OPERATOR(plugin__norm_stages__Mix, dali_norm::patch::Mix<GPUBackend>, GPU);

}  // namespace dali
