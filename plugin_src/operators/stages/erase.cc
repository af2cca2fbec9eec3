// Serves RandomErasing. DALI's `erase` has no noise, and finding the box would be 25 operators.
#include "operators/stages/patch_operator.h"

namespace dali_norm::patch {

template <typename Backend>
class Erase : public PatchOperator<Backend> {
 public:
  explicit Erase(const dali::OpSpec &spec)
      : PatchOperator<Backend>(spec),
        probability_(spec.GetArgument<float>("probability")),
        scale_(spec.GetRepeatedArgument<float>("scale")),
        ratio_(spec.GetRepeatedArgument<float>("ratio")),
        is_noise_(!spec.HasArgument("values")),
        is_colour_(spec.GetArgument<bool>("is_colour")),
        counts_(spec.GetRepeatedArgument<int>("counts")),
        box_(spec.GetArgument<int>("box")) {
    if (counts_.size() != 2 || counts_[0] < 1 || counts_[0] > counts_[1] || box_ < 0 ||
        box_ >= counts_[1])
      refuse("Expected `counts` as (low, high) from 1 on, and a `box` below them.");
    if (!is_noise_) this->values_ = spec.GetRepeatedArgument<float>("values");
    if (scale_.size() != 2 || ratio_.size() != 2 || this->values_.empty())
      refuse("Expected `scale` and `ratio` as (low, high), and at least one of `values`.");
  }

 private:
  static constexpr int kAttempts = 10;

  struct Draws {
    float chance, top, left;
    uint32_t seed[2];  // the bits of two draws
    struct {
      float area, slant;
    } attempts[kAttempts];
  };

  void plan(const dali::Workspace &workspace, std::span<Patch> patches) const override {
    for (size_t sample = 0; sample < patches.size(); ++sample) {
      Patch &patch = patches[sample];
      int64_t values = this->values_.size();
      if (values != 1 && values != patch.channels)
        refuse("`value` has ", values, " numbers; expected 1, or ", patch.channels, " channels'.");
      Draws draws;
      constexpr int kEach = sizeof draws / sizeof(float);
      const float *all = values_in<float>(workspace, 1, sample, kEach * counts_[1]);
      memcpy(&draws, all + kEach * box_, sizeof draws);
      // The first box's chance serves them all, and the last one's gives their number.
      int count = counts_[0] + one_of(counts_[1] - counts_[0] + 1, all[kEach * (counts_[1] - 1)]);
      if (all[0] < probability_ && box_ < count)
        patch.box = box_in(patch.height, patch.width, draws, count);
      patch.filling =
          !is_noise_ ? Filling::kValues : (is_colour_ ? Filling::kColour : Filling::kNoise);
      patch.seed = uint64_t(draws.seed[0]) << 32 | draws.seed[1];
    }
  }

  Box box_in(int64_t height, int64_t width, const Draws &draws, int count) const {
    for (auto [share, slant] : draws.attempts) {
      double area = height * width * (scale_[0] + (double(scale_[1]) - scale_[0]) * share) / count;
      double ratio = ratio_[0] * std::pow(double(ratio_[1]) / ratio_[0], double(slant));
      double tall = std::rint(std::sqrt(area * ratio)), wide = std::rint(std::sqrt(area / ratio));
      if (tall < height && wide < width) {
        return {one_of(height - tall + 1, draws.top), one_of(width - wide + 1, draws.left),
                int64_t(tall), int64_t(wide)};
      }
    }
    return {};
  }

  float probability_;
  std::vector<float> scale_, ratio_;
  bool is_noise_, is_colour_;
  std::vector<int> counts_;
  int box_;
};

}  // namespace dali_norm::patch

namespace dali {

DALI_SCHEMA(plugin__norm_stages__Erase)
    .DocStr("torchvision's random erasing, from 25 uniform draws for each sample and box.")
    .NumInput(2)
    .InputDevice(1, InputDevice::CPU)
    .NumOutput(1)
    .AddArg("probability", "That a sample is erased.", DALI_FLOAT)
    .AddArg("scale", "The range of the box's share of the area.", DALI_FLOAT_VEC)
    .AddArg("ratio", "The range of its height over its width.", DALI_FLOAT_VEC)
    .AddOptionalArg<std::vector<float>>("values", "One, or one for each channel. Else noise.",
                                        nullptr)
    .AddOptionalArg("is_colour", "Gives the noise one value for each channel.", false)
    .AddOptionalArg("counts", "The range of the number of boxes, which share the area.",
                    std::vector<int>{1, 1})
    .AddOptionalArg("box", "The one to erase.", 0);

DALI_REGISTER_OPERATOR(plugin__norm_stages__Erase, dali_norm::patch::Erase<CPUBackend>, CPU);
DALI_REGISTER_OPERATOR(plugin__norm_stages__Erase, dali_norm::patch::Erase<GPUBackend>, GPU);

}  // namespace dali
