// Serves RandomCrop's `foreground`. A list of voxels is int32, with a row of D, H and W for each.
#include "dali/core/geom/mat.h"
#include "operators/stages/stage_operator.h"

namespace dali_norm::foreground {

using Voxel = std::array<int, 3>;

class Listing : public dali::StatelessOperator<dali::CPUBackend> {
 public:
  using StatelessOperator::StatelessOperator;

  bool SetupImpl(std::vector<dali::OutputDesc> &, const dali::Workspace &) override {
    return false;
  }

  using StatelessOperator::RunImpl;
  void RunImpl(dali::Workspace &workspace) override {
    Batch samples = Batch::input(workspace, 0);
    std::vector<std::vector<Voxel>> lists(samples.size());
    dali::ThreadPool &pool = workspace.GetThreadPool();
    share_out(pool, threads(pool), lists.size(),
              [&](int sample) { lists[sample] = list(workspace, samples, sample); });
    dali::TensorListShape<> shapes(lists.size(), 2);
    for (int sample = 0; sample < samples.size(); ++sample)
      shapes.set_tensor_shape(sample, {std::ssize(lists[sample]), 3});
    auto &output = workspace.Output<dali::CPUBackend>(0);
    output.Resize(shapes, DALI_INT32);
    for (int sample = 0; sample < samples.size(); ++sample)
      std::ranges::copy(lists[sample], static_cast<Voxel *>(output.raw_mutable_tensor(sample)));
  }

 private:
  virtual int threads(dali::ThreadPool &) const { return 1; }
  virtual std::vector<Voxel> list(const dali::Workspace &workspace, const Batch &samples,
                                  int sample) const = 0;
};

class ForegroundVoxels : public Listing {
 public:
  using Listing::Listing;

 private:
  static constexpr int64_t kMost = 4096;

  int threads(dali::ThreadPool &pool) const override { return pool.NumThreads(); }

  // One from each stretch of equal length. The golden ratio keeps them from lining up.
  static int64_t rank_of(int64_t index, int64_t count) {
    if (count <= kMost) return index;
    return (index * 65536 + index * 40503 % 65536) * count / (kMost * 65536);
  }

  template <typename T>
  static std::vector<Voxel> listed(const T *values, const Voxels &voxels) {
    auto is_in = [](T value) { return widen<float>(value) > 0; };
    const int length = voxels.row_length();
    std::vector<int64_t> before{0};
    cpu::vectorized([&] {
      for (int64_t row = 0; row < voxels.rows(); ++row) {
        int count = 0;
        for (int index = 0; index < length; ++index) count += is_in(values[row * length + index]);
        before.push_back(before.back() + count);
      }
    });
    std::vector<Voxel> found;
    for (int64_t index = 0, row = 0; index < lesser(before.back(), kMost); ++index) {
      int64_t rank = rank_of(index, before.back());
      while (before[row + 1] <= rank) ++row;
      int column = -1;
      for (rank -= before[row]; rank >= 0;) rank -= is_in(values[row * length + ++column]);
      found.push_back({int(row / voxels.sides[1] % voxels.sides[0]), int(row % voxels.sides[1]),
                       column / voxels.inner});
    }
    return found;
  }

  std::vector<Voxel> list(const dali::Workspace &, const Batch &masks, int sample) const override {
    Voxels voxels = SpatialAxes(masks.layout()).of(masks.shape(sample));
    return visit_type(data_type(masks.type(), "x"), [&]<typename T>(T) {
      return listed(pointer_to<const T>(masks.address(sample)), voxels);
    });
  }
};

inline std::span<const Voxel> voxels_in(const Batch &lists, int sample) {
  if (lists.type() != DALI_INT32 || lists.rank() != 2 ||
      (lists.shape(sample)[0] && lists.shape(sample)[1] != 3))
    refuse("Expected a list of voxels for each sample.");
  return {pointer_to<const Voxel>(lists.address(sample)), size_t(lists.shape(sample)[0])};
}

class WarpVoxels : public Listing {
 public:
  using Listing::Listing;

 private:
  std::vector<Voxel> list(const dali::Workspace &workspace, const Batch &lists,
                          int sample) const override {
    const double *matrix = values_in<double>(workspace, 1, sample, 12);
    int rank = volume(Batch::input(workspace, 2).shape(sample)) == 2 ? 2 : 3;
    int64_t sides[3] = {1, 1, 1};
    std::copy_n(values_in<int64_t>(workspace, 2, sample, rank), rank, sides + 3 - rank);
    dali::mat<3, 3, double> back;
    for (int index = 0; index < 9; ++index)
      back(index / 3, index % 3) = matrix[index / 3 * 4 + index % 3];
    const auto forth = dali::inverse(back);
    std::vector<Voxel> moved;
    for (auto [z, y, x] : voxels_in(lists, sample)) {
      auto at = forth * dali::dvec3(z - matrix[3], y - matrix[7], x - matrix[11]) + 0.5;
      auto is_inside = [&](int axis) { return at[axis] >= 0 && at[axis] < sides[axis]; };
      if (is_inside(0) && is_inside(1) && is_inside(2))
        moved.push_back({int(at[0]), int(at[1]), int(at[2])});
    }
    return moved;
  }
};

// Its draws are whether to choose a voxel, and which.
class ForegroundCorner : public StageOperator<dali::CPUBackend> {
 public:
  explicit ForegroundCorner(const dali::OpSpec &spec)
      : StageOperator(spec),
        probability_(spec.GetArgument<float>("probability")),
        sides_(spec.GetRepeatedArgument<int>("sides")),
        before_(spec.GetRepeatedArgument<int>("before")),
        after_(spec.GetRepeatedArgument<int>("after")) {
    if (sides_.size() > 3 || before_.size() != sides_.size() || after_.size() != sides_.size())
      refuse("Expected up to 3 `sides`, and one of `before` and of `after` for each.");
  }

 private:
  void run(dali::Workspace &workspace, const Batch &starts, const Batch &outputs) const override {
    const int rank = sides_.size();
    for (int sample = 0; sample < starts.size(); ++sample) {
      auto *start = pointer_to<int64_t>(outputs.address(sample));
      std::copy_n(values_in<int64_t>(workspace, 0, sample, rank), rank, start);
      const float *draws = values_in<float>(workspace, 1, sample, 2);
      const int64_t *extents = values_in<int64_t>(workspace, 2, sample, rank);
      std::span voxels = voxels_in(Batch::input(workspace, 3), sample);
      if (voxels.empty() || !(draws[0] < probability_)) continue;
      const int *voxel = &voxels[one_of(voxels.size(), draws[1])][3 - rank];
      for (int axis = 0; axis < rank; ++axis) {
        int64_t first = -before_[axis], last = extents[axis] + after_[axis] - sides_[axis];
        start[axis] = clamp<int64_t>(voxel[axis] - sides_[axis] / 2, lesser(first, last),
                                     greater(first, last));
      }
    }
  }

  float probability_;
  std::vector<int> sides_, before_, after_;
};

}  // namespace dali_norm::foreground

namespace dali {

DALI_SCHEMA(plugin__norm_stages__ForegroundVoxels)
    .DocStr("Where a mask is above 0: all such voxels, or 4,096 that are spread over them.")
    .NumInput(1)
    .NumOutput(1);

DALI_SCHEMA(plugin__norm_stages__WarpVoxels)
    .DocStr("Where voxels go under a warp's matrix, for those that stay within the given sides.")
    .NumInput(3)
    .NumOutput(1);

DALI_SCHEMA(plugin__norm_stages__ForegroundCorner)
    .DocStr(
        "The start of a crop, or else that of one around a voxel. It also takes 2 uniform draws, "
        "the extents along the cropped axes, and the voxels.")
    .NumInput(4)
    .NumOutput(1)
    .AddArg("probability", "Of a crop around a voxel.", DALI_FLOAT)
    .AddArg("sides", "The crop's, along the last of D, H and W.", DALI_INT_VEC)
    .AddArg("before", "The padding before the data.", DALI_INT_VEC)
    .AddArg("after", "The padding after it.", DALI_INT_VEC);

DALI_REGISTER_OPERATOR(plugin__norm_stages__ForegroundVoxels,
                       dali_norm::foreground::ForegroundVoxels, CPU);
DALI_REGISTER_OPERATOR(plugin__norm_stages__WarpVoxels, dali_norm::foreground::WarpVoxels, CPU);
DALI_REGISTER_OPERATOR(plugin__norm_stages__ForegroundCorner,
                       dali_norm::foreground::ForegroundCorner, CPU);

}  // namespace dali
