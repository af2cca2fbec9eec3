// Serves the loader's cache. DALI's own inputs copy a batch whose samples lie apart on the GPU.
#include "dali/pipeline/operator/checkpointing/stateless_operator.h"
#include "operators/common/batch.h"

namespace dali_norm {

class CachedImages : public dali::StatelessOperator<dali::GPUBackend> {
 public:
  explicit CachedImages(const dali::OpSpec &spec)
      : StatelessOperator(spec),
        type_(spec.GetArgument<dali::DALIDataType>("dtype")),
        layout_(spec.GetArgument<dali::TensorLayout>("layout")),
        device_(spec.GetArgument<int>("device_id")) {}

  bool HasContiguousOutputs() const override { return false; }
  bool SetupImpl(std::vector<dali::OutputDesc> &, const dali::Workspace &) override {
    return false;
  }

  using StatelessOperator::RunImpl;
  void RunImpl(dali::Workspace &workspace) override {
    Batch places = Batch::input(workspace, 0);
    auto &output = workspace.Output<dali::GPUBackend>(0);
    output.Reset();
    output.set_type(type_), output.set_sample_dim(layout_.size()), output.SetLayout(layout_);
    output.set_pinned(false), output.set_device_id(device_);
    output.SetSize(places.size());
    for (int sample = 0; sample < places.size(); ++sample) {
      if (places.type() != DALI_INT64 || volume(places.shape(sample)) != 1 + layout_.size())
        refuse("Expected an address and a shape for each sample, in int64.");
      const auto *place = pointer_to<const int64_t>(places.address(sample));
      dali::TensorShape<> shape(place + 1, place + 1 + layout_.size());
      size_t bytes = shape.num_elements() * dali::TypeTable::GetTypeInfo(type_).size();
      output.SetSample(sample, std::shared_ptr<void>(pointer_to<void>(place[0]), [](void *) {}),
                       bytes, false, shape, type_, device_, output.order(), layout_);
    }
  }

 private:
  dali::DALIDataType type_;
  dali::TensorLayout layout_;
  int device_;
};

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

DALI_REGISTER_OPERATOR(plugin__norm_stages__CachedImages, dali_norm::CachedImages, GPU);

}  // namespace dali
