// An operator that patches each sample of its first input. Subclasses say where, and with what.
#pragma once

#include "operators/stages/patch.h"
#include "operators/stages/stage_operator.h"

namespace dali_norm::patch {

template <typename Backend>
class PatchOperator : public dali::StatelessOperator<Backend> {
 public:
  explicit PatchOperator(const dali::OpSpec &spec) : dali::StatelessOperator<Backend>(spec) {}

  bool SetupImpl(std::vector<dali::OutputDesc> &outputs,
                 const dali::Workspace &workspace) override {
    Batch samples = Batch::input(workspace, 0);
    type_ = data_type(samples.type(), "x");
    outputs.assign(1, {samples.shapes(), samples.type()});
    return true;
  }

  using dali::StatelessOperator<Backend>::RunImpl;
  void RunImpl(dali::Workspace &workspace) override {
    Batch samples = Batch::input(workspace, 0), outputs(workspace.Output<Backend>(0));
    std::string layout = samples.layout();
    workspace.Output<Backend>(0).SetLayout(layout);
    if (samples.size() == 0) return;
    std::vector<Patch> patches;
    for (int sample = 0; sample < samples.size(); ++sample) {
      Patch &patch = patches.emplace_back(seen_as_rows(samples.shape(sample), layout));
      patch.input = samples.address(sample), patch.output = outputs.address(sample);
    }
    plan(workspace, patches);
    run(workspace, patches);
  }

 protected:
  // Sets the boxes, which are empty at first, and their fillings.
  virtual void plan(const dali::Workspace &workspace, std::span<Patch> patches) const = 0;

  std::vector<float> values_{0};  // for `Filling::kValues`

 private:
  // Without H and W side by side, a row is the last axis.
  static Patch seen_as_rows(Shape shape, const std::string &layout) {
    size_t h = layout.find("HW"), c = layout.find('C');
    size_t w = h != layout.npos ? h + 1 : greater<size_t>(shape.size(), 1) - 1;
    Patch patch{};
    patch.rows = volume(shape.first(w));
    patch.height = h != layout.npos ? shape[h] : patch.rows;
    patch.width = shape.empty() ? 1 : shape[w];
    patch.depth = shape.empty() ? 1 : volume(shape.subspan(w + 1));
    patch.channels = c != layout.npos ? shape[c] : 1;
    patch.channel_stride = c != layout.npos ? volume(shape.subspan(c + 1)) : 1;
    return patch;
  }

  void use_values(std::span<Patch> patches, const float *values) const {
    for (Patch &patch : patches) {
      if (patch.filling != Filling::kValues) continue;
      patch.source = address_of(values);
      if (values_.size() == 1) patch.channels = 1;
    }
  }

  void run(dali::Workspace &workspace, std::span<Patch> patches) const {
    if constexpr (std::is_same_v<Backend, dali::GPUBackend>) {
      ScratchpadContext context(workspace.stream(), {});
      if (std::ranges::count(patches, Filling::kValues, &Patch::filling))
        use_values(patches, context.upload(values_.data(), values_.size()));
      int64_t most_rows = std::ranges::max(patches, {}, &Patch::rows).rows;
      gpu::check(launch(context.upload(patches.data(), patches.size()), patches.size(), most_rows,
                        type_, context.stream));
    } else {
      use_values(patches, values_.data());
      // A task for each thread, since a sample may be as small as a label.
      PoolWorkers workers(workspace.GetThreadPool());
      size_t tasks = lesser<size_t>(workers.count(), patches.size());
      for (size_t task = 0; task < tasks; ++task) {
        auto write = [=, this] {
          for (size_t index = task; index < patches.size(); index += tasks)
            write_sample(patches[index]);
        };
        workers.add(write, 0);
      }
      workers.finish();
    }
  }

  void write_sample(const Patch &patch) const {
    visit_type(type_, [&]<typename T>(T) {
      cpu::vectorized([patch] {
        for (int64_t row = 0; row < patch.rows; ++row) write_row<T>(patch, Row(patch, row), 0, 1);
      });
    });
  }

  Type type_{};
};

}  // namespace dali_norm::patch
