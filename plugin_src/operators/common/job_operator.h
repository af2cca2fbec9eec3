// A DALI operator: the job that a factory makes of its arguments, run by one device's kernels.
#pragma once

#include "cpu/kernels.h"
#include "dali/pipeline/operator/checkpointing/stateless_operator.h"
#include "operators/common/resources.h"

namespace dali_norm {

template <auto make_job, typename Backend>
class JobOperator : public dali::StatelessOperator<Backend> {
 public:
  explicit JobOperator(const dali::OpSpec &spec)
      : dali::StatelessOperator<Backend>(spec), job_(make_job(spec)) {
    if constexpr (kOnGpu) limits_ = narrowed_device_limits();
  }

  bool SetupImpl(std::vector<dali::OutputDesc> &descriptions,
                 const dali::Workspace &workspace) override {
    job_.setup(workspace, outputs_);
    descriptions.resize(workspace.NumOutput());
    for (dali::OutputDesc &output : descriptions)
      output.shape = outputs_.shapes, output.type = outputs_.type;
    return true;
  }

  using dali::StatelessOperator<Backend>::RunImpl;
  void RunImpl(dali::Workspace &workspace) override {
    const auto &input = workspace.Input<Backend>(0);
    std::vector<Batch> outputs;
    for (int index = 0; index < workspace.NumOutput(); ++index) {
      auto &output = workspace.Output<Backend>(index);
      output.SetLayout(outputs_.layout);
      // DALI itself drops source_info when the inputs disagree, as an image and its mask do.
      for (int sample = 0; sample < input.num_samples(); ++sample) {
        const std::string &info = input.GetMeta(sample).GetSourceInfo();
        if (!info.empty()) output.SetSourceInfo(sample, info);
      }
      outputs.emplace_back(output);
    }
    if constexpr (kOnGpu) {
      ScratchpadContext context(workspace.stream(), limits_);
      auto samples = job_.place(outputs, &context);
      if (!samples.empty()) gpu::run(samples, job_.settings, context);
    } else {
      PoolWorkers workers(workspace.GetThreadPool());
      auto samples = job_.place(outputs, nullptr);
      if (!samples.empty()) cpu::run(samples, job_.settings, workers);
    }
  }

 private:
  static constexpr bool kOnGpu = std::is_same_v<Backend, dali::GPUBackend>;
  std::invoke_result_t<decltype(make_job), const dali::OpSpec &> job_;
  Outputs outputs_;
  gpu::DeviceLimits limits_{};
};

template <auto make_job>
using OnCpu = JobOperator<make_job, dali::CPUBackend>;
template <auto make_job>
using OnGpu = JobOperator<make_job, dali::GPUBackend>;

}  // namespace dali_norm
