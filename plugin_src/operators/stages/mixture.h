// How a batch is mixed, from its draws. Images, masks and labels must all agree on it.
#pragma once

#include <optional>

#include "operators/stages/patch_operator.h"

namespace dali_norm::patch {

struct Mixture {
  std::optional<Box> cut;  // CutMix's box. MixUp blends whole images
  int64_t height, width;   // of the images, if there is a `cut`
  float own_share;         // of a whole image
};

// The arguments and inputs that the mixing operators have in common.
class Ways {
 public:
  enum Input { kSamples, kImageShape, kIsPadding, kDraws, kShares };

  explicit Ways(const dali::OpSpec &spec)
      : limits_(spec.GetRepeatedArgument<float>("limits")),
        cuts_(spec.GetRepeatedArgument<int>("cuts")),
        height_axis_(spec.GetArgument<int>("height_axis")),
        is_timms_(spec.GetArgument<bool>("is_timms")) {
    if (cuts_.size() != limits_.size() || spec.NumRegularInput() != kShares + int(cuts_.size()))
      refuse("Expected one of `limits`, one of `cuts` and one input of shares for each way.");
  }

  // The first sample's draws decide. Nothing, if they choose no way.
  std::optional<Mixture> mixture(const dali::Workspace &workspace) const {
    const float *draws = values_in<float>(workspace, kDraws, 0, 3);
    size_t way = std::ranges::upper_bound(limits_, draws[0]) - limits_.begin();
    if (way == limits_.size()) return {};
    float share = *values_in<float>(workspace, kShares + way, 0, 1);
    if (!cuts_[way]) return Mixture{{}, 0, 0, share};

    if (height_axis_ < 0) refuse("`height_axis` is ", height_axis_, "; expected 0 or more.");
    Batch shapes = Batch::input(workspace, kImageShape);
    int64_t rank = greater<int64_t>(volume(shapes.shape(0)), height_axis_ + 2);
    const int64_t *sides = values_in<int64_t>(workspace, kImageShape, 0, rank) + height_axis_;
    auto [top, height] = cut(sides[0], draws[1], share);
    auto [left, width] = cut(sides[1], draws[2], share);
    return Mixture{Box{top, left, height, width}, sides[0], sides[1],
                   float(1 - double(height * width) / double(sides[0] * sides[1]))};
  }

  // Each sample takes from the one before it, or for timm from its opposite. Padding has none.
  std::vector<std::optional<int>> partners(const dali::Workspace &workspace) const {
    std::vector<std::optional<int>> partners(workspace.GetInputBatchSize(kSamples));
    std::vector<int> real;
    for (size_t sample = 0; sample < partners.size(); ++sample) {
      if (!*values_in<bool>(workspace, kIsPadding, sample, 1)) real.push_back(sample);
    }
    for (size_t index = 0, count = real.size(); index < count; ++index)
      partners[real[index]] = real[is_timms_ ? count - 1 - index : (index + count - 1) % count];
    return partners;
  }

 private:
  // The start and length of the box along one side.
  std::pair<int64_t, int64_t> cut(int64_t side, float draw, double share) const {
    int64_t middle = one_of(side, draw);
    int64_t length = int64_t(std::sqrt(share < 1 ? 1 - share : 0) * side);
    int64_t start = greater<int64_t>(middle - length / 2, 0);
    return {start, lesser(middle + (length + is_timms_) / 2, side) - start};
  }

  std::vector<float> limits_;
  std::vector<int> cuts_;
  int height_axis_;
  bool is_timms_;
};

}  // namespace dali_norm::patch
