// Serves MixUp, CutMix and a choice between them. Made of DALI's operators that would be 40.
#include "operators/stages/patch_operator.h"

namespace dali_norm::patch {

template <typename Backend>
class Mix : public PatchOperator<Backend> {
 public:
  explicit Mix(const dali::OpSpec &spec)
      : PatchOperator<Backend>(spec),
        limits_(spec.GetRepeatedArgument<float>("limits")),
        cuts_(spec.GetRepeatedArgument<int>("cuts")),
        height_axis_(spec.GetArgument<int>("height_axis")),
        are_labels_(spec.GetArgument<bool>("are_labels")) {
    if (cuts_.size() != limits_.size() || spec.NumRegularInput() != kShares + int(cuts_.size()))
      refuse("Expected one of `limits`, one of `cuts` and one input of shares for each way.");
  }

 private:
  enum Input { kSamples, kImageShape, kIsPadding, kDraws, kShares };

  // Each sample takes from the one before it, and the first from the last.
  void plan(const dali::Workspace &workspace, std::span<Patch> patches) const override {
    Batch samples = Batch::input(workspace, kSamples);
    if (!samples.is_uniform()) {
      refuse("The samples of a batch differ in shape, and cannot be mixed; expected a stage that ",
             "resizes or crops them to one size first.");
    }
    Box whole{0, 0, patches[0].height, patches[0].width};
    auto [box, own_share] = mixture(workspace, whole);
    std::vector<Patch *> mixed;
    for (size_t sample = 0; sample < patches.size(); ++sample) {
      if (!*values_in<bool>(workspace, kIsPadding, sample, 1)) {
        mixed.push_back(&patches[sample]);
      } else if (are_labels_) {
        patches[sample].box = whole, patches[sample].filling = Filling::kValues;
      }
    }
    for (size_t index = 0; index < mixed.size(); ++index) {
      mixed[index]->source = mixed[(index ? index : mixed.size()) - 1]->input;
      mixed[index]->box = box, mixed[index]->own_share = own_share;
    }
  }

  // Where the samples are mixed, and their own share there. The first sample's draws decide.
  std::pair<Box, float> mixture(const dali::Workspace &workspace, Box whole) const {
    const float *draws = values_in<float>(workspace, kDraws, 0, 3);
    size_t way = std::ranges::upper_bound(limits_, draws[0]) - limits_.begin();
    if (way == limits_.size()) return {};
    float share = *values_in<float>(workspace, kShares + way, 0, 1);
    if (!cuts_[way]) return {whole, share};

    Batch shapes = Batch::input(workspace, kImageShape);
    int64_t rank = greater<int64_t>(volume(shapes.shape(0)), height_axis_ + 2);
    const int64_t *sides = values_in<int64_t>(workspace, kImageShape, 0, rank) + height_axis_;
    if (height_axis_ < 0 || (!are_labels_ && (sides[0] != whole.height || sides[1] != whole.width)))
      refuse("Expected samples with the height and width of their images.");
    auto [top, height] = cut(sides[0], draws[1], share);
    auto [left, width] = cut(sides[1], draws[2], share);
    if (!are_labels_) return {{top, left, height, width}, 0};
    return {whole, 1 - double(height * width) / double(sides[0] * sides[1])};
  }

  // The start and length of the box along one side.
  static std::pair<int64_t, int64_t> cut(int64_t side, float draw, double share) {
    int64_t middle = one_of(side, draw);
    int64_t half = int64_t(0.5 * std::sqrt(share < 1 ? 1 - share : 0) * side);
    int64_t start = greater<int64_t>(middle - half, 0);
    return {start, lesser(middle + half, side) - start};
  }

  std::vector<float> limits_;
  std::vector<int> cuts_;
  int height_axis_;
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
    .AddOptionalArg("are_labels", "Blends by the images' shares, and makes padding zero.", false);

DALI_REGISTER_OPERATOR(plugin__norm_stages__Mix, dali_norm::patch::Mix<CPUBackend>, CPU);
DALI_REGISTER_OPERATOR(plugin__norm_stages__Mix, dali_norm::patch::Mix<GPUBackend>, GPU);

}  // namespace dali
