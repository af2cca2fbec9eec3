// Serves the pipelines' Decode, which runs two of DALI's decoders at once on the GPU.
#include "dali/pipeline/operator/checkpointing/stateless_operator.h"
#include "operators/common/batch.h"

namespace dali_norm {
namespace {

// Whether a file is a JPEG whose components all have a sample for each pixel.
bool has_full_chroma(std::span<const uint8_t> file) {
  if (file.size() < 2 || file[0] != 0xFF || file[1] != 0xD8) return false;
  for (size_t at = 2; at + 10 <= file.size() && file[at] == 0xFF;) {
    size_t end = at + 2 + (file[at + 2] << 8 | file[at + 3]);
    if (uint8_t marker = file[at + 1]; marker >= 0xC0 && marker <= 0xC2) {
      // After the frame's sides, each component has an id, its sampling factors and a table.
      if (end > file.size()) return false;
      for (size_t factors = at + 11; factors < end; factors += 3) {
        if (file[factors] != 0x11) return false;
      }
      return true;
    }
    at = end;
  }
  return false;
}

}  // namespace

class DecoderLane : public dali::StatelessOperator<dali::CPUBackend> {
 public:
  explicit DecoderLane(const dali::OpSpec &spec)
      : StatelessOperator(spec), by_chroma_(spec.GetArgument<bool>("by_chroma")) {}

  bool SetupImpl(std::vector<dali::OutputDesc> &outputs,
                 const dali::Workspace &workspace) override {
    int count = workspace.GetInputBatchSize(0);
    outputs.assign(1, {dali::TensorListShape<>(count, 0), DALI_BOOL});
    return true;
  }

  using StatelessOperator::RunImpl;
  void RunImpl(dali::Workspace &workspace) override {
    Batch files = Batch::input(workspace, 0);
    auto lane = [&](int sample) -> bool & {
      return *workspace.Output<dali::CPUBackend>(0).mutable_tensor<bool>(sample);
    };
    int full = 0;
    for (int sample = 0; sample < files.size(); ++sample) {
      std::span file(pointer_to<const uint8_t>(files.address(sample)), volume(files.shape(sample)));
      full += lane(sample) = has_full_chroma(file);
    }
    // A decoder is fastest on files of one kind, as long as the other has a fair share too.
    if (by_chroma_ || 4 * std::min(full, files.size() - full) >= files.size()) return;
    for (int sample = 0; sample < files.size(); ++sample) lane(sample) = sample % 2 == 0;
  }

 private:
  bool by_chroma_;
};

}  // namespace dali_norm

namespace dali {

DALI_SCHEMA(plugin__norm_stages__DecoderLane)
    .DocStr(
        "Whether each encoded file goes to the first of two decoders. A second input is only "
        "waited for.")
    .NumInput(1, 2)
    .NumOutput(1)
    .AddArg("by_chroma",
            "Always chooses the JPEGs that need no upsampling, however few or many they are.",
            DALI_BOOL);

DALI_REGISTER_OPERATOR(plugin__norm_stages__DecoderLane, dali_norm::DecoderLane, CPU);

}  // namespace dali
