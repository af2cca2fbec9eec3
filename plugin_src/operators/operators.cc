// The DALI operators: each is a job, run by the kernels of one device.
#include "cpu/kernels.h"
#include "dali/pipeline/operator/checkpointing/stateless_operator.h"
#include "operators/lrn_job.h"
#include "operators/moments_job.h"
#include "operators/normalize_job.h"
#include "operators/resources.h"

namespace dali_norm {

template <typename Job, typename Backend>
class JobOperator : public dali::StatelessOperator<Backend> {
 public:
  explicit JobOperator(const dali::OpSpec &spec)
      : dali::StatelessOperator<Backend>(spec), job_(spec) {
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
  Job job_;
  Outputs outputs_;
  gpu::DeviceLimits limits_{};
};

template <typename Job>
using OnCpu = JobOperator<Job, dali::CPUBackend>;
template <typename Job>
using OnGpu = JobOperator<Job, dali::GPUBackend>;

}  // namespace dali_norm

namespace dali {

using namespace dali_norm;

DALI_REGISTER_OPERATOR(plugin__norm__Normalize, OnCpu<NormalizeJob>, CPU);
DALI_REGISTER_OPERATOR(plugin__norm__Normalize, OnGpu<NormalizeJob>, GPU);
DALI_REGISTER_OPERATOR(plugin__norm__InstanceNorm, OnCpu<NormalizeJob>, CPU);
DALI_REGISTER_OPERATOR(plugin__norm__InstanceNorm, OnGpu<NormalizeJob>, GPU);
DALI_REGISTER_OPERATOR(plugin__norm__BatchNorm, OnCpu<NormalizeJob>, CPU);
DALI_REGISTER_OPERATOR(plugin__norm__BatchNorm, OnGpu<NormalizeJob>, GPU);
DALI_REGISTER_OPERATOR(plugin__norm__MinMax, OnCpu<NormalizeJob>, CPU);
DALI_REGISTER_OPERATOR(plugin__norm__MinMax, OnGpu<NormalizeJob>, GPU);
DALI_REGISTER_OPERATOR(plugin__norm__Mean, OnCpu<MomentsJob>, CPU);
DALI_REGISTER_OPERATOR(plugin__norm__Mean, OnGpu<MomentsJob>, GPU);
DALI_REGISTER_OPERATOR(plugin__norm__Moments, OnCpu<MomentsJob>, CPU);
DALI_REGISTER_OPERATOR(plugin__norm__Moments, OnGpu<MomentsJob>, GPU);
DALI_REGISTER_OPERATOR(plugin__norm__LRN, OnCpu<LrnJob>, CPU);
DALI_REGISTER_OPERATOR(plugin__norm__LRN, OnGpu<LrnJob>, GPU);

}  // namespace dali
