// Serves CropToForeground.
#include "operators/stages/foreground_box.h"

#include <mutex>

#include "operators/stages/stage_operator.h"

namespace dali_norm::foreground {

template <typename Backend>
class ForegroundBox : public StageOperator<Backend> {
 public:
  explicit ForegroundBox(const dali::OpSpec &spec)
      : StageOperator<Backend>(spec), margins_(spec.GetRepeatedArgument<int>("margins")) {
    if (!std::ranges::all_of(margins_, [](int margin) { return margin >= 0 && margin < 1 << 20; }))
      refuse("Expected `margins` from 0 to below 2^20.");
  }

 private:
  bool keeps_layout() const override { return false; }

  dali::OutputDesc describe(const dali::Workspace &, const Batch &samples) const override {
    return {dali::uniform_list_shape(samples.size(), dali::TensorShape<>{2, std::ssize(margins_)}),
            DALI_INT32};
  }

  void run(dali::Workspace &workspace, const Batch &samples, const Batch &outputs) const override {
    const Type type = data_type(samples.type(), "x");
    const SpatialAxes axes(samples.layout());
    if (std::ssize(margins_) != axes.count) refuse("Expected ", axes.count, " `margins`.");
    std::vector<Search> searches;
    int64_t most_rows = 0;
    for (int sample = 0; sample < samples.size(); ++sample) {
      Search &search =
          searches.emplace_back(Search{samples.address(sample), outputs.address(sample),
                                       axes.of(samples.shape(sample)), axes.count});
      std::ranges::copy(margins_, search.margins + 3 - axes.count);
      most_rows = greater(most_rows, search.voxels.rows());
    }
    if constexpr (StageOperator<Backend>::kOnGpu) {
      ScratchpadContext context(workspace.stream(), {});
      auto *uploaded = const_cast<Search *>(context.upload(searches.data(), searches.size()));
      gpu::check(launch(uploaded, searches.size(), most_rows, type, context.stream));
    } else {
      std::mutex merging;
      auto rows = [&](int sample) { return searches[sample].voxels.rows(); };
      in_runs(workspace, samples.size(), rows, [&](int sample, int64_t first, int64_t end) {
        Search &search = searches[sample];
        Bounds own;
        visit_type(type, [&]<typename T>(T) {
          cpu::vectorized([&] {
            for (int64_t row = first; row < end; ++row) search.add_row<T>(row, 0, 1, own);
          });
        });
        std::lock_guard lock(merging);
        for (int axis = 0; axis < 3; ++axis)
          search.bounds.add(axis, own.first[axis], own.last[axis]);
      });
      for (const Search &search : searches) search.write();
    }
  }

  std::vector<int> margins_;
};

}  // namespace dali_norm::foreground

namespace dali {

DALI_SCHEMA(plugin__norm_stages__ForegroundBox)
    .DocStr("The start and the sides of the box around the values above 0, as two rows of int32.")
    .NumInput(1)
    .NumOutput(1)
    .AddArg("margins", "One for each spatial axis.", DALI_INT_VEC);

DALI_REGISTER_OPERATOR(plugin__norm_stages__ForegroundBox,
                       dali_norm::foreground::ForegroundBox<CPUBackend>, CPU);
DALI_REGISTER_OPERATOR(plugin__norm_stages__ForegroundBox,
                       dali_norm::foreground::ForegroundBox<GPUBackend>, GPU);

}  // namespace dali
