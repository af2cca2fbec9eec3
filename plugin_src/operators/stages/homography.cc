// Serves RandomPerspective.
#include "operators/stages/stage_operator.h"

namespace dali_norm {

class Homography : public StageOperator<dali::CPUBackend> {
 public:
  explicit Homography(const dali::OpSpec &spec)
      : StageOperator(spec),
        distortion_(spec.GetArgument<float>("distortion")),
        probability_(spec.GetArgument<float>("probability")) {}

 private:
  bool keeps_layout() const override { return false; }

  dali::OutputDesc describe(const dali::Workspace &, const Batch &draws) const override {
    return {dali::uniform_list_shape(draws.size(), {8}), DALI_FLOAT};
  }

  // By Gauss and Jordan. Returns false if the corners leave it open.
  static bool solve(std::array<std::array<double, 9>, 8> &rows) {
    for (int column = 0; column < 8; ++column) {
      auto size = [&](const auto &row) { return fabs(row[column]); };
      std::swap(rows[column],
                *std::ranges::max_element(rows.begin() + column, rows.end(), {}, size));
      const auto pivot = rows[column];
      if (size(pivot) < 1e-9) return false;
      for (int index = 0; index < 8; ++index) {
        double factor = (rows[index][column] - (index == column)) / pivot[column];
        for (int term = 0; term < 9; ++term) rows[index][term] -= factor * pivot[term];
      }
    }
    return true;
  }

  void run(dali::Workspace &workspace, const Batch &inputs, const Batch &outputs) const override {
    for (int sample = 0; sample < inputs.size(); ++sample) {
      const float *draws = values_in<float>(workspace, 0, sample, 9);
      const int64_t *sides = values_in<int64_t>(workspace, 1, sample, 2);
      std::array<std::array<double, 9>, 8> rows;
      for (int corner = 0; corner < 4; ++corner) {
        double from[2], to[2];  // along H and W
        for (int axis : {0, 1}) {
          // A hair more, so that a product that is whole in decimals stays whole.
          int64_t most = int64_t(distortion_ * (1 + 1e-7) * (sides[axis] / 2));
          int64_t inwards = one_of(most + 1, draws[1 + 2 * corner + axis]),
                  is_far = corner >> axis & 1;
          from[axis] = is_far * (sides[axis] - 1),
          to[axis] = from[axis] + (is_far ? -inwards : inwards);
        }
        auto [y, x] = to;
        rows[2 * corner] = {x, y, 1, 0, 0, 0, -from[1] * x, -from[1] * y, from[1]};
        rows[2 * corner + 1] = {0, 0, 0, x, y, 1, -from[0] * x, -from[0] * y, from[0]};
      }
      const bool is_on = draws[0] < probability_ && solve(rows);
      for (int term = 0; term < 8; ++term)
        pointer_to<float>(outputs.address(sample))[term] = is_on ? rows[term][8] : term % 4 == 0;
    }
  }

  float distortion_, probability_;
};

}  // namespace dali_norm

namespace dali {

DALI_SCHEMA(plugin__norm_stages__Homography)
    .DocStr(
        "Pillow's 8 coefficients of torchvision's random perspective, from 9 uniform draws and an "
        "image's sides.")
    .NumInput(2)
    .NumOutput(1)
    .AddArg("distortion", "How far a corner may move, as a share of half the side.", DALI_FLOAT)
    .AddArg("probability", "Of anything but the identity.", DALI_FLOAT);

DALI_REGISTER_OPERATOR(plugin__norm_stages__Homography, dali_norm::Homography, CPU);

}  // namespace dali
