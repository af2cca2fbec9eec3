// Decodes the loader's baseline JPEGs in hardware. DALI's decoder takes its quota of them from its
// first batch, and has a stream for each thread, which share the GPU's queues with a model's.
#include "core/library.h"
#include "dali/core/cuda_event.h"
#include "dali/core/device_guard.h"
#include "dali/core/mm/memory.h"
#include "gpu/jpeg/colours.h"
#include "gpu/jpeg/hardware.h"
#include "operators/stages/requests.h"

namespace dali_norm {

static int knob(const char *name, int value) {
  const char *text = getenv(name);
  return text ? atoi(text) : value;
}

class DecodeJpegs : public dali::StatelessOperator<dali::MixedBackend> {
 public:
  explicit DecodeJpegs(const dali::OpSpec &spec)
      : StatelessOperator(spec),
        ready_(dali::CUDAEvent::Create()),
        threads_(kLanes, spec.GetArgument<int>("device_id"), false, "JPEG") {
    for (int lane = 0; lane < kLanes; ++lane) {
      lanes_.emplace_back(pointer_to<void>(spec.GetArgument<int64_t>("library")), [](size_t bytes) {
        return dali::mm::alloc_raw_shared<uint8_t, dali::mm::memory_kind::device>(bytes, 256);
      });
    }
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
    const std::vector<gpu::Jpeg> jpegs = jpegs_of(workspace);
    const std::vector<std::span<const gpu::Jpeg>> groups = grouped(jpegs);
    gpu::check(cudaEventRecord(ready_, workspace.stream()));
    std::atomic<size_t> next = 0;
    for (gpu::JpegLane &lane : lanes_) {
      threads_.AddWork([&](int) {
        if (knob("J_WAIT", 1)) gpu::check(cudaEventSynchronize(lane.done()));
        for (size_t index = next++; index < groups.size(); index = next++) {
          lane.decode(groups[index], ready_);
          if (knob("J_SYNC", 0)) gpu::check(cudaEventSynchronize(lane.done()));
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
  const int kLanes = knob("J_LANES", 3);
  const int kMostInGroup = knob("J_GROUP", 32);
  const int64_t kMostPixelsInGroup = int64_t(knob("J_PIXELS", 100)) << 20;

  static std::vector<gpu::Jpeg> jpegs_of(dali::Workspace &workspace) {
    Batch files = Batch::input(workspace, 0), requests = Batch::input(workspace, 1);
    Batch outputs(workspace.Output<dali::GPUBackend>(0));
    std::vector<gpu::Jpeg> jpegs;
    for (int sample = 0; sample < files.size(); ++sample) {
      const files::Request &request = request_of(requests, sample);
      jpegs.push_back(
          {{pointer_to<const uint8_t>(files.address(sample)), size_t(volume(files.shape(sample)))},
           int(request.shape[0]),
           int(request.shape[1]),
           int(request.orientation),
           pointer_to<uint8_t>(outputs.address(sample))});
    }
    return jpegs;
  }

  std::vector<std::span<const gpu::Jpeg>> grouped(std::span<const gpu::Jpeg> jpegs) const {
    std::vector<std::span<const gpu::Jpeg>> groups;
    const size_t most = clamp<size_t>(divide_up(jpegs.size(), kLanes), 1, kMostInGroup);
    for (size_t count; !jpegs.empty(); jpegs = jpegs.subspan(count)) {
      int64_t pixels = 0;
      for (count = 0; count < lesser(most, jpegs.size()) && pixels < kMostPixelsInGroup; ++count)
        pixels += int64_t{jpegs[count].height} * jpegs[count].width;
      groups.push_back(jpegs.first(count));
    }
    return groups;
  }

  dali::CUDAEvent ready_;
  std::vector<gpu::JpegLane> lanes_;
  dali::OldThreadPool threads_;
};

DN_EXPORT bool dali_norm_has_jpeg_hardware(int device, void *library) try {
  dali::DeviceGuard guard(device);
  gpu::JpegLane lane(library, {});
  return true;
} catch (const std::exception &) {
  return false;
}

}  // namespace dali_norm

namespace dali {

DALI_SCHEMA(plugin__norm_stages__DecodeJpegs)
    .DocStr("Baseline JPEGs to upright RGB, given the loader's requests too. For internal use.")
    .NumInput(2)
    .NumOutput(1)
    .Unserializable()
    .AddArg("library", "The handle of nvJPEG.", DALI_INT64);

DALI_REGISTER_OPERATOR(plugin__norm_stages__DecodeJpegs, dali_norm::DecodeJpegs, Mixed);

}  // namespace dali
