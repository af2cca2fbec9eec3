// Serves RandomAffine: from its draws to the matrix of a warp.
#include "dali/core/geom/mat.h"
#include "operators/stages/stage_operator.h"

namespace dali_norm {

class AffineMatrix : public StageOperator<dali::CPUBackend> {
 public:
  explicit AffineMatrix(const dali::OpSpec &spec)
      : StageOperator(spec), ranges_(spec, "ranges", kDraws) {}

 private:
  using Matrix = dali::mat<3, 3, double>;
  // The turns about D, H and W, the shifts along them, the scale, and the shears along W and H.
  static constexpr int kTurns = 0, kShifts = 3, kScale = 6, kShears = 7, kDraws = 9;

  bool keeps_layout() const override { return false; }

  dali::OutputDesc describe(const dali::Workspace &, const Batch &draws) const override {
    return {dali::uniform_list_shape(draws.size(), dali::TensorShape<>{3, 4}), DALI_FLOAT64};
  }

  static Matrix turned_back(int axis, double angle) {
    Matrix turn = Matrix::eye();
    int a = (axis + 1) % 3, b = (axis + 2) % 3;
    turn(a, a) = turn(b, b) = cos(angle), turn(a, b) = -sin(angle), turn(b, a) = sin(angle);
    return turn;
  }

  static Matrix sheared_back(int along, int by, double angle) {
    Matrix shear = Matrix::eye();
    shear(along, by) = tan(angle);
    return shear;
  }

  // The warp takes multiples of 2^-32. These are, and so are their halves, with no rounding later.
  static double on_grid(double value) { return std::rint(value * 0x1p30) * 0x1p-30; }

  void write(const float *draws, const int64_t *extents, int rank, double *matrix) const {
    auto drawn = [&](int index) { return ranges_.at(index, draws[index]); };
    auto angle = [&](int index) { return drawn(index) * (M_PI / 180); };
    Matrix back = sheared_back(2, 1, angle(kShears)) * sheared_back(1, 2, angle(kShears + 1));
    for (int axis = 0; axis < (rank == 3 ? 3 : 1); ++axis)
      back = back * turned_back(axis, angle(kTurns + axis));
    double sides[3] = {1, 1, 1};
    std::copy_n(extents, rank, sides + 3 - rank);
    for (int axis = 3 - rank; axis < 3; ++axis) {
      double *row = matrix + 4 * axis;
      row[3] = (sides[axis] - 1) / 2;
      for (int other = 3 - rank; other < 3; ++other) {
        row[other] = on_grid(back(axis, other) / drawn(kScale));
        row[3] -= row[other] *
                  ((sides[other] - 1) / 2 + std::rint(drawn(kShifts + other) * sides[other]));
      }
    }
  }

  void run(dali::Workspace &workspace, const Batch &draws, const Batch &outputs) const override {
    for (int sample = 0; sample < draws.size(); ++sample) {
      auto *matrix = pointer_to<double>(outputs.address(sample));
      for (int index = 0; index < 12; ++index) matrix[index] = index % 5 == 0;
      if (workspace.NumInput() == 3 && !*values_in<bool>(workspace, 2, sample, 1)) continue;
      int rank = volume(Batch::input(workspace, 1).shape(sample)) == 2 ? 2 : 3;
      write(values_in<float>(workspace, 0, sample, kDraws),
            values_in<int64_t>(workspace, 1, sample, rank), rank, matrix);
    }
  }

  Ranges ranges_;
};

}  // namespace dali_norm

namespace dali {

DALI_SCHEMA(plugin__norm_stages__AffineMatrix)
    .DocStr(
        "The matrix of torchvision's random affine, from 9 uniform draws and the sides of an image "
        "or a volume. Where a third input is false, it is the identity.")
    .NumInput(2, 3)
    .NumOutput(1)
    .AddArg("ranges",
            "Low and high of the degrees about D, H and W, the shifts along them as shares, the "
            "scale, and the degrees of shear along W and H.",
            DALI_FLOAT_VEC);

DALI_REGISTER_OPERATOR(plugin__norm_stages__AffineMatrix, dali_norm::AffineMatrix, CPU);

}  // namespace dali
