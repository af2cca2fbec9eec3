// Serves RandomAffine: from its draws to the matrix of a warp.
#include "dali/core/geom/mat.h"
#include "operators/stages/stage_operator.h"

namespace dali_norm {

class AffineMatrix : public StageOperator<dali::CPUBackend> {
 public:
  explicit AffineMatrix(const dali::OpSpec &spec)
      : StageOperator(spec),
        ranges_(spec, "ranges", kDraws),
        centre_(spec.GetRepeatedArgument<float>("centre")),
        expands_(spec.GetArgument<bool>("expands")),
        gives_sides_(spec.GetArgument<bool>("gives_sides")),
        is_coarse_(spec.GetArgument<bool>("is_coarse")) {
    if (!centre_.empty() && centre_.size() != 2) refuse("Expected `centre` along H and W.");
  }

 private:
  using Matrix = dali::mat<3, 3, double>;
  // The turns about D, H and W, the shifts along them, the scale, and the shears along W and H.
  static constexpr int kTurns = 0, kShifts = 3, kScale = 6, kShears = 7, kDraws = 9;

  bool keeps_layout() const override { return false; }

  dali::OutputDesc describe(const dali::Workspace &, const Batch &draws) const override {
    if (gives_sides_) return {dali::uniform_list_shape(draws.size(), {2}), DALI_INT64};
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

  static double on_grid(double value, double steps) {
    return std::floor(value * steps + 0.5) / steps;
  }

  // The sides that hold the corners. `matrix` then has the old middle in the new one.
  static void expand(double (&matrix)[3][4], double (&sides)[3], bool is_centred) {
    double old[] = {1, sides[1], sides[2]};
    for (int axis : {1, 2}) {
      const double *row = matrix[axis];
      double middle = row[1] * (old[1] - 1) / 2 + row[2] * (old[2] - 1) / 2 + row[3] + 0.5;
      double reach = (fabs(row[1]) * old[1] + fabs(row[2]) * old[2]) / 2;
      bool is_quarter_turn = is_centred && row[1] * row[2] == 0;
      sides[axis] =
          is_quarter_turn ? std::rint(2 * reach) : ceil(middle + reach) - floor(middle - reach);
    }
    for (int axis : {1, 2})
      matrix[axis][3] -=
          (matrix[axis][1] * (sides[1] - old[1]) + matrix[axis][2] * (sides[2] - old[2])) / 2;
  }

  void write(const float *draws, int rank, double (&matrix)[3][4], double (&sides)[3]) const {
    auto drawn = [&](int index) { return ranges_.at(index, draws[index]); };
    auto angle = [&](int index) { return drawn(index) * (M_PI / 180); };
    auto centre = [&](int axis) {
      return (centre_.empty() || axis == 0 ? sides[axis] / 2 : centre_[axis - 1]) - 0.5;
    };
    Matrix back = sheared_back(2, 1, angle(kShears)) * sheared_back(1, 2, angle(kShears + 1));
    for (int axis = 0; axis < (rank == 3 ? 3 : 1); ++axis)
      back = back * turned_back(axis, angle(kTurns + axis));
    // On these grids the warp's positions have no rounding.
    for (int axis = 3 - rank; axis < 3; ++axis) {
      double *row = matrix[axis];
      row[3] = centre(axis);
      for (int other = 3 - rank; other < 3; ++other) {
        row[other] = on_grid(back(axis, other) / drawn(kScale), 0x1p30);
        row[3] -= row[other] * (centre(other) + std::rint(drawn(kShifts + other) * sides[other]));
      }
    }
    if (expands_) expand(matrix, sides, centre_.empty());
    for (double (&row)[4] : matrix) {
      for (double &term : row) term = on_grid(term, is_coarse_ ? 0x1p16 : 0x1p32);
    }
  }

  void run(dali::Workspace &workspace, const Batch &draws, const Batch &outputs) const override {
    for (int sample = 0; sample < draws.size(); ++sample) {
      double matrix[3][4] = {{1}, {0, 1}, {0, 0, 1}}, sides[3] = {1, 1, 1};
      int rank = volume(Batch::input(workspace, 1).shape(sample)) == 2 ? 2 : 3;
      std::copy_n(values_in<int64_t>(workspace, 1, sample, rank), rank, sides + 3 - rank);
      if (workspace.NumInput() < 3 || *values_in<bool>(workspace, 2, sample, 1))
        write(values_in<float>(workspace, 0, sample, kDraws), rank, matrix, sides);
      if (gives_sides_) {
        std::copy_n(sides + 1, 2, pointer_to<int64_t>(outputs.address(sample)));
      } else {
        memcpy(pointer_to<double>(outputs.address(sample)), matrix, sizeof matrix);
      }
    }
  }

  Ranges ranges_;
  std::vector<float> centre_;
  bool expands_, gives_sides_, is_coarse_;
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
            DALI_FLOAT_VEC)
    .AddOptionalArg("centre", "Along H and W, from the corner. By default the middle.",
                    std::vector<float>{})
    .AddOptionalArg("expands", "Makes room for an image's corners, as Pillow's `rotate` does.",
                    false)
    .AddOptionalArg("gives_sides", "Of that image, in place of the matrix.", false)
    .AddOptionalArg("is_coarse", "Keeps 16 bits after the point, as Pillow's nearest does.", false);

DALI_REGISTER_OPERATOR(plugin__norm_stages__AffineMatrix, dali_norm::AffineMatrix, CPU);

}  // namespace dali
