// What the operators of the pipelines' stages share.
#pragma once

#include "cpu/vectorized.h"
#include "dali/pipeline/operator/checkpointing/stateless_operator.h"
#include "operators/common/resources.h"
#include "operators/stages/voxels.h"

namespace dali_norm {

// A sample's values in an input on the CPU, which must have that many of that type.
template <typename T>
const T *values_in(const dali::Workspace &workspace, int input, int sample, int64_t count) {
  const auto &batch = workspace.Input<dali::CPUBackend>(input);
  if (batch.tensor_shape(sample).num_elements() != count)
    refuse("Expected ", count, " values for each sample in input ", input, ".");
  return batch.template tensor<T>(sample);
}

// One of 0 to `count` - 1, from a uniform draw.
inline int64_t one_of(int64_t count, float draw) {
  return clamp<int64_t>(int64_t(double(draw) * count), 0, count - 1);
}

// An argument that is (low, high), or several such pairs.
class Ranges {
 public:
  Ranges(const dali::OpSpec &spec, const std::string &name, size_t count)
      : ends_(spec.GetRepeatedArgument<float>(name)) {
    if (ends_.size() != 2 * count || !std::ranges::all_of(ends_, is_finite))
      refuse("Expected ", 2 * count, " finite numbers in `", name, "`.");
  }

  double at(int index, float draw) const {
    return ends_[2 * index] + (double(ends_[2 * index + 1]) - ends_[2 * index]) * draw;
  }

 private:
  std::vector<float> ends_;
};

// Where a layout has DHW, or else HW.
struct SpatialAxes {
  int first, count;

  explicit SpatialAxes(const std::string &layout) {
    count = layout.find('D') == layout.npos ? 2 : 3;
    size_t found = layout.find(count == 3 ? "DHW" : "HW");
    if (found == layout.npos) refuse("`x` has layout '", layout, "'; expected DHW or HW in it.");
    first = found;
  }

  Voxels of(Shape shape) const {
    if (volume(shape.subspan(first)) > INT_MAX)
      refuse("`x` has shape ", to_text(shape), "; expected under 2^31 values in a volume.");
    Voxels voxels{volume(shape.first(first)), {1, 1, 1}, int(volume(shape.subspan(first + count)))};
    std::copy_n(&shape[first], count, voxels.sides + 3 - count);
    return voxels;
  }
};

// Calls `work(sample, first, end)` on the pool, for runs of each sample's `count(sample)` items.
template <typename Count, typename Work>
void in_runs(dali::Workspace &workspace, int samples, Count count, Work work) {
  struct Run {
    int sample;
    int64_t first, end;
  };
  dali::ThreadPool &pool = workspace.GetThreadPool();
  std::vector<Run> runs;
  for (int sample = 0; sample < samples; ++sample) {
    int64_t items = count(sample),
            length = divide_up(items, divide_up(4 * pool.NumThreads(), samples));
    for (int64_t first = 0; first < items; first += length)
      runs.push_back({sample, first, lesser(first + length, items)});
  }
  share_out(pool, pool.NumThreads(), runs.size(),
            [&](int64_t index) { work(runs[index].sample, runs[index].first, runs[index].end); });
}

// An operator with one output, whose other inputs are on the CPU. DALI's conditionals may give it
// no samples.
template <typename Backend>
class StageOperator : public dali::StatelessOperator<Backend> {
 public:
  using dali::StatelessOperator<Backend>::StatelessOperator;

  bool SetupImpl(std::vector<dali::OutputDesc> &outputs,
                 const dali::Workspace &workspace) override {
    outputs.assign(1, describe(workspace, Batch::input(workspace, 0)));
    return true;
  }

  using dali::StatelessOperator<Backend>::RunImpl;
  void RunImpl(dali::Workspace &workspace) override {
    Batch samples = Batch::input(workspace, 0);
    if (keeps_layout()) workspace.Output<Backend>(0).SetLayout(samples.layout());
    if (samples.size()) run(workspace, samples, Batch(workspace.Output<Backend>(0)));
  }

 protected:
  static constexpr bool kOnGpu = std::is_same_v<Backend, dali::GPUBackend>;

  virtual bool keeps_layout() const { return true; }
  virtual dali::OutputDesc describe(const dali::Workspace &, const Batch &samples) const {
    return {samples.shapes(), samples.type()};
  }
  virtual void run(dali::Workspace &workspace, const Batch &samples,
                   const Batch &outputs) const = 0;
};

}  // namespace dali_norm
