// Decodes the loader's baseline JPEGs in hardware. DALI's decoder takes its quota of them from its
// first batch, and has a stream for each thread, which share the GPU's queues with a model's.
#include "dali/core/cuda_event.h"
#include "gpu/jpeg/hardware.h"
#include "operators/common/resources.h"
#include "operators/stages/requests.h"

namespace dali_norm {

class DecodeJpegs : public dali::StatelessOperator<dali::MixedBackend> {
 public:
  explicit DecodeJpegs(const dali::OpSpec &spec)
      : StatelessOperator(spec),
        ready_(dali::CUDAEvent::Create()),
        threads_(kLanes, spec.GetArgument<int>("device_id"), false, "JPEG") {
    void *library = pointer_to<void>(spec.GetArgument<int64_t>("library"));
    for (int lane = 0; lane < kLanes; ++lane)
      lanes_.emplace_back(library, spec.GetArgument<bool>("exact"));
    engines_ = lanes_[0].engines();
  }

  bool SetupImpl(std::vector<dali::OutputDesc> &outputs,
                 const dali::Workspace &workspace) override {
    Batch requests = Batch::input(workspace, 1);
    outputs.assign(1, {dali::TensorListShape<>(requests.size(), 3), DALI_UINT8});
    for (int sample = 0; sample < requests.size(); ++sample) {
      const int64_t *sides = request_of(requests, sample).shape;
      outputs[0].shape.set_tensor_shape(sample, {sides[0], sides[1], 3});
    }
    return true;
  }

  using StatelessOperator::RunImpl;
  void RunImpl(dali::Workspace &workspace) override {
    workspace.Output<dali::GPUBackend>(0).SetLayout("HWC");
    ScratchpadContext context(workspace.stream(), {});
    const std::vector<gpu::Jpeg> jpegs = jpegs_of(workspace, context);
    const std::vector<std::span<const gpu::Jpeg>> groups = grouped(jpegs);
    gpu::check(cudaEventRecord(ready_, workspace.stream()));
    std::atomic<size_t> next = 0;
    for (gpu::JpegLane &lane : lanes_) {
      threads_.AddWork([&](int) {
        // A busy lane takes no group that another could start on.
        while (next < groups.size()) {
          gpu::check(cudaEventSynchronize(lane.done()));
          if (size_t index = next++; index < groups.size()) lane.decode(groups[index], ready_);
        }
      });
    }
    std::exception_ptr error;
    try {
      threads_.RunAll();
    } catch (...) {
      error = std::current_exception();
    }
    // After an error too, so that no buffer is freed while a lane uses it.
    for (gpu::JpegLane &lane : lanes_)
      gpu::check(cudaStreamWaitEvent(workspace.stream(), lane.done()));
    if (error) std::rethrow_exception(error);
  }

 private:
  // One prepares while the other decodes. A third slows a model that is launched from Python.
  static constexpr int kLanes = 2;
  static constexpr size_t kMostInGroup = 64;
  static constexpr int64_t kMostPixelsInGroup = 64 << 20;

  static std::vector<gpu::Jpeg> jpegs_of(dali::Workspace &workspace, gpu::Context &context) {
    Batch files = Batch::input(workspace, 0), requests = Batch::input(workspace, 1);
    Batch outputs(workspace.Output<dali::GPUBackend>(0));
    std::vector<gpu::Jpeg> jpegs;
    for (int sample = 0; sample < files.size(); ++sample) {
      const files::Request &request = request_of(requests, sample);
      auto *output = pointer_to<uint8_t>(outputs.address(sample));
      jpegs.push_back(
          {{pointer_to<const uint8_t>(files.address(sample)), size_t(volume(files.shape(sample)))},
           int(request.shape[0]),
           int(request.shape[1]),
           int(request.orientation),
           output,
           request.orientation == 1 ? output
                                    : context.allocate<uint8_t>(volume(outputs.shape(sample)))});
    }
    return jpegs;
  }

  // nvJPEG deals each call's images to the engines from the first on, so a group is whole rounds.
  std::vector<std::span<const gpu::Jpeg>> grouped(std::span<const gpu::Jpeg> jpegs) const {
    std::vector<std::span<const gpu::Jpeg>> groups;
    const size_t most = lesser(round_up(divide_up(jpegs.size(), kLanes), engines_), kMostInGroup);
    for (size_t count; !jpegs.empty(); jpegs = jpegs.subspan(count)) {
      int64_t pixels = 0;
      for (count = 0; count < jpegs.size(); ++count) {
        if (count && count % engines_ == 0 &&
            (count + engines_ > most || pixels >= kMostPixelsInGroup))
          break;
        pixels += int64_t{jpegs[count].height} * jpegs[count].width;
      }
      groups.push_back(jpegs.first(count));
    }
    return groups;
  }

  size_t engines_;
  dali::CUDAEvent ready_;
  std::vector<gpu::JpegLane> lanes_;
  dali::OldThreadPool threads_;
};

}  // namespace dali_norm

namespace dali {

DALI_SCHEMA(plugin__norm_stages__DecodeJpegs)
    .DocStr("Baseline JPEGs to upright RGB, given the loader's requests too. For internal use.")
    .NumInput(2)
    .NumOutput(1)
    .Unserializable()
    .AddArg("exact", "Interpolates chroma, as Pillow does.", DALI_BOOL)
    .AddArg("library", "The handle of nvJPEG.", DALI_INT64);

DALI_REGISTER_OPERATOR(plugin__norm_stages__DecodeJpegs, dali_norm::DecodeJpegs, Mixed);

}  // namespace dali
