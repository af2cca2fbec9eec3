// Serves the loader's cache, whose memory Python owns. A sample's place is its address and shape.
#include "core/library.h"
#include "dali/core/device_guard.h"
#include "dali/kernels/common/scatter_gather.h"
#include "operators/stages/requests.h"

namespace dali_norm {

struct Place {
  void *address;
  dali::TensorShape<> shape;

  Place(const Batch &places, int sample, int rank) {
    if (places.type() != DALI_INT64 || volume(places.shape(sample)) != 1 + rank)
      refuse("Expected an address and a shape for each sample, in int64.");
    const auto *words = pointer_to<const int64_t>(places.address(sample));
    address = pointer_to<void>(words[0]), shape = {words + 1, words + 1 + rank};
  }
};

// DALI's own inputs copy a batch whose samples lie apart.
template <typename Backend>
class CachedImages : public dali::StatelessOperator<Backend> {
 public:
  explicit CachedImages(const dali::OpSpec &spec)
      : dali::StatelessOperator<Backend>(spec),
        type_(spec.GetArgument<dali::DALIDataType>("dtype")),
        layout_(spec.GetArgument<dali::TensorLayout>("layout")) {}

  bool HasContiguousOutputs() const override { return false; }
  bool SetupImpl(std::vector<dali::OutputDesc> &, const dali::Workspace &) override {
    return false;
  }

  using dali::StatelessOperator<Backend>::RunImpl;
  void RunImpl(dali::Workspace &workspace) override {
    Batch places = Batch::input(workspace, 0);
    auto &output = workspace.Output<Backend>(0);
    int device = std::is_same_v<Backend, dali::GPUBackend>
                     ? this->spec_.template GetArgument<int>("device_id")
                     : dali::CPU_ONLY_DEVICE_ID;
    output.Reset();
    output.set_type(type_), output.set_sample_dim(layout_.size()), output.SetLayout(layout_);
    output.set_pinned(false), output.set_device_id(device);
    output.SetSize(places.size());
    for (int sample = 0; sample < places.size(); ++sample) {
      auto [address, shape] = Place(places, sample, layout_.size());
      size_t bytes = shape.num_elements() * dali::TypeTable::GetTypeInfo(type_).size();
      output.SetSample(sample, std::shared_ptr<void>(address, [](void *) {}), bytes, false, shape,
                       type_, device, output.order(), layout_);
    }
  }

 private:
  dali::DALIDataType type_;
  dali::TensorLayout layout_;
};

// Copies each sample to its place, unless that address is 0, and passes the batch on.
template <typename Backend>
class CacheImages : public dali::StatelessOperator<Backend> {
 public:
  using dali::StatelessOperator<Backend>::StatelessOperator;

  bool HasContiguousOutputs() const override { return false; }
  bool SetupImpl(std::vector<dali::OutputDesc> &, const dali::Workspace &) override {
    return false;
  }

  using dali::StatelessOperator<Backend>::RunImpl;
  void RunImpl(dali::Workspace &workspace) override {
    const auto &input = workspace.Input<Backend>(0);
    Batch places = Batch::input(workspace, 1);
    for (int sample = 0; sample < places.size(); ++sample) {
      auto [address, shape] = Place(places, sample, input.sample_dim());
      if (!address) continue;
      if (shape != input.tensor_shape(sample))
        refuse("A sample has shape ", input.tensor_shape(sample), ", but its place in the cache ",
               shape, ".");
      copies_.AddCopy(address, input.raw_tensor(sample),
                      shape.num_elements() * input.type_info().size());
    }
    if constexpr (kOnGpu) {
      copies_.Run(workspace.stream());
    } else {
      copies_.Run(workspace.GetThreadPool());
    }
    workspace.Output<Backend>(0).ShareData(input);
  }

 private:
  static constexpr bool kOnGpu = std::is_same_v<Backend, dali::GPUBackend>;
  std::conditional_t<kOnGpu, dali::kernels::ScatterGatherGPU, dali::kernels::ScatterGatherCPU>
      copies_;
};

// Outside DALI's and PyTorch's pools, which would keep it. Null if there is none.
DN_EXPORT void *dali_norm_allocate(int device, size_t bytes) try {
  dali::DeviceGuard guard(device);
  void *memory = nullptr;
  if (cudaMalloc(&memory, bytes) != cudaSuccess) cudaGetLastError();
  return memory;
} catch (const std::exception &) {
  return nullptr;
}

DN_EXPORT void dali_norm_free(int device, void *memory) try {
  dali::DeviceGuard guard(device);
  cudaFree(memory);
} catch (const std::exception &) {  // CUDA has shut down, or this is a forked child
}

}  // namespace dali_norm

namespace dali {

DALI_SCHEMA(plugin__norm_stages__CachedImages)
    .DocStr("Tensors at the given addresses, which the caller keeps alive. For internal use.")
    .NumInput(1)
    .InputDevice(0, InputDevice::CPU)
    .NumOutput(1)
    .Unserializable()
    .AddArg("dtype", "Their type.", DALI_DATA_TYPE)
    .AddArg("layout", "Their layout.", DALI_TENSOR_LAYOUT);

DALI_SCHEMA(plugin__norm_stages__CacheImages)
    .DocStr("Passes tensors on, and copies them to the given addresses. For internal use.")
    .NumInput(2)
    .InputDevice(1, InputDevice::CPU)
    .NumOutput(1)
    .PassThrough({{0, 0}})
    .Unserializable();

DALI_REGISTER_OPERATOR(plugin__norm_stages__CachedImages, dali_norm::CachedImages<CPUBackend>, CPU);
DALI_REGISTER_OPERATOR(plugin__norm_stages__CachedImages, dali_norm::CachedImages<GPUBackend>, GPU);
DALI_REGISTER_OPERATOR(plugin__norm_stages__CacheImages, dali_norm::CacheImages<CPUBackend>, CPU);
DALI_REGISTER_OPERATOR(plugin__norm_stages__CacheImages, dali_norm::CacheImages<GPUBackend>, GPU);

}  // namespace dali
