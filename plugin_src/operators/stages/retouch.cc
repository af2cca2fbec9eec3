// Serves ColorJitter and the policies. DALI's contrast and hue are not torchvision's, its tables
// are the same for all samples, and a branch for each of 14 operations would be 60 operators.
#include "operators/stages/retouch.h"

#include <climits>

#include "operators/stages/stage_operator.h"

namespace dali_norm::retouch {

template <typename Backend>
class Retouch : public dali::StatelessOperator<Backend> {
 public:
  explicit Retouch(const dali::OpSpec &spec)
      : dali::StatelessOperator<Backend>(spec),
        mask_fill_(spec.GetArgument<int>("mask_fill")),
        fill_(spec.GetRepeatedArgument<int>("fill")) {
    if (fill_.size() == 1) fill_.resize(kMostChannels, fill_[0]);
    if (fill_.size() != kMostChannels) refuse("Expected 1 or 3 levels in `fill`.");
  }

  bool SetupImpl(std::vector<dali::OutputDesc> &outputs,
                 const dali::Workspace &workspace) override {
    Batch images = Batch::input(workspace, 0);
    Batch operations = Batch::input(workspace, 1), amounts = Batch::input(workspace, 2);
    type_ = data_type(images.type(), "x");
    is_mask_ = type_ == Type::kI8 || type_ == Type::kI16 || type_ == Type::kI32;
    if ((images.type() != DALI_UINT8 && !is_mask_) || images.rank() < 2 || images.rank() > 3)
      refuse("Expected uint8 images in HWC or HW, or masks of signed integers.");
    rounds_ = images.size() ? volume(operations.shape(0)) : 1;
    if (operations.type() != DALI_INT32 || amounts.type() != DALI_FLOAT || rounds_ < 1 ||
        !operations.is_uniform() || amounts.shapes() != operations.shapes())
      refuse("Expected as many int32 operations as float32 amounts, for every sample.");
    steps_.resize(rounds_ * images.size());
    for (size_t index = 0; index < steps_.size(); ++index) {
      int round = index / images.size(), sample = index % images.size();
      bool is_skipped = workspace.NumInput() == 4 && *values_in<int>(workspace, 3, sample, 1);
      steps_[index] = step_for(
          images.shape(sample),
          is_skipped ? kIdentity : pointer_to<const int>(operations.address(sample))[round],
          pointer_to<const float>(amounts.address(sample))[round]);
    }
    outputs.assign(1, {images.shapes(), images.type()});
    return true;
  }

  using dali::StatelessOperator<Backend>::RunImpl;
  void RunImpl(dali::Workspace &workspace) override {
    Batch images = Batch::input(workspace, 0), outputs(workspace.Output<Backend>(0));
    workspace.Output<Backend>(0).SetLayout(images.layout());
    int count = images.size();
    if (count == 0) return;
    if constexpr (kOnGpu) {
      ScratchpadContext context(workspace.stream(), {});
      int most_pixels = 0;
      Address spare = rounds_ > 1 ? address_of(context.device_memory(
                                        images.shapes().num_elements() * size_of(type_) + 1))
                                  : 0;
      for (int sample = 0; sample < count; ++sample) {
        connect(sample, images, outputs, spare);
        spare += volume(images.shape(sample)) * size_of(type_);
        most_pixels = greater(most_pixels, steps_[sample].pixels());
      }
      const Step *steps = context.upload(steps_.data(), steps_.size());
      Histograms *scratch = context.allocate<Histograms>(count);
      for (int round = 0; round < rounds_; ++round, steps += count) {
        gpu::check(
            is_mask_ ? launch_on_masks(steps, type_, mask_fill_, count, most_pixels, context.stream)
                     : launch(steps, scratch, count, most_pixels, context.stream));
      }
    } else {
      PoolWorkers workers(workspace.GetThreadPool());
      for (int sample = 0; sample < count; ++sample)
        workers.add([&, sample] { run_sample(sample, images, outputs); }, steps_[sample].pixels());
      workers.finish();
    }
  }

 private:
  static constexpr bool kOnGpu = std::is_same_v<Backend, dali::GPUBackend>;

  Step step_for(Shape shape, int number, float amount) const {
    const int operation = number % kStyleStep, style = number / kStyleStep;
    int64_t channels = shape.size() == 3 ? shape[2] : 1;
    if ((channels != 1 && channels != 3 && !is_mask_) || volume(shape) > INT_MAX) {
      refuse("The image has shape ", to_text(shape),
             "; expected 1 or 3 channels, and under 2^31 values.");
    }
    if (number < 0 || operation > kTranslateYShare || style > int(Style::kBicubic) ||
        (operation >= kShiftX && style == 0) || !is_finite(amount))
      refuse("There is no operation ", number, " with the amount ", amount, ".");
    Step step{0, 0, int(shape[0]), int(shape[1]), int(channels), Operation(operation), amount};
    step.rest = 1 - amount, step.style = Style(style);
    std::copy_n(fill_.begin(), kMostChannels, step.fill);
    prepare(step);
    return step;
  }

  // The rounds write to the output and to spare memory in turns, and the last to the output.
  void connect(int sample, const Batch &images, const Batch &outputs, Address spare) {
    Address input = images.address(sample);
    for (int round = 0; round < rounds_; ++round) {
      Step &step = steps_[round * images.size() + sample];
      step.input = input;
      input = step.output = (rounds_ - round) % 2 ? outputs.address(sample) : spare;
    }
  }

  void run_sample(int sample, const Batch &images, const Batch &outputs) {
    int64_t bytes = volume(images.shape(sample)) * size_of(type_);
    std::vector<uint8_t> spare(rounds_ > 1 ? bytes : 0);
    connect(sample, images, outputs, address_of(spare.data()));
    for (int round = 0; round < rounds_ && bytes; ++round) {
      const Step &step = steps_[round * images.size() + sample];
      is_mask_ ? run_on_mask(step, type_, mask_fill_) : run_on_image(step);
    }
  }

  int mask_fill_, rounds_ = 0;
  std::vector<int> fill_;
  Type type_{};
  bool is_mask_ = false;
  std::vector<Step> steps_;  // by round, then by sample
};

}  // namespace dali_norm::retouch

namespace dali {

DALI_SCHEMA(plugin__norm_stages__Retouch)
    .DocStr(
        "Gives each image its own list of operations, by their amounts. Masks are only warped. An "
        "image whose fourth input is not 0 is left alone.")
    .NumInput(3, 4)
    .InputDevice(1, 4, InputDevice::CPU)
    .NumOutput(1)
    .AddOptionalArg("mask_fill", "What a warp brings into a mask from outside.", 0)
    .AddOptionalArg("fill", "And into an image, if it is Pillow's.", std::vector<int>{0});

DALI_REGISTER_OPERATOR(plugin__norm_stages__Retouch, dali_norm::retouch::Retouch<CPUBackend>, CPU);
DALI_REGISTER_OPERATOR(plugin__norm_stages__Retouch, dali_norm::retouch::Retouch<GPUBackend>, GPU);

}  // namespace dali
