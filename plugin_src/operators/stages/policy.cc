// Serves Policy: from uniform draws to each image's list of operations.
#include <numeric>

#include "operators/stages/retouch.h"
#include "operators/stages/stage_operator.h"

namespace dali_norm::retouch {

// As `Operation.row` in pipelines/stages/policy.py.
struct Slot {
  float number, other_number, probability;
  float magnitude, spread, largest;  // a spread below 0 is uniform up to the magnitude
  float offset, gain, truncates, is_signed, low, high, uniform_from;

  static constexpr int kDraws = 5;  // whether, two for the magnitude, the sign, and the filter

  double amount(const float *draws) const {
    double normal = sqrt(-2 * log(1 - double(draws[1]))) * cos(2 * M_PI * draws[2]);
    double level = spread < 0 ? double(magnitude) * draws[1] : magnitude + spread * normal;
    double change = gain * (clamp<double>(level, 0, largest) / 10);
    change = truncates ? trunc(change) : change;
    double value =
        clamp<double>(offset + (is_signed && draws[3] < 0.5 ? -change : change), low, high);
    return uniform_from > 0 ? uniform_from + (value - uniform_from) * draws[3] : value;
  }
};

class Policy : public dali::StatelessOperator<dali::CPUBackend> {
 public:
  explicit Policy(const dali::OpSpec &spec)
      : StatelessOperator(spec),
        weights_(spec.GetRepeatedArgument<float>("weights")),
        count_(spec.GetArgument<int>("count")),
        repeats_(spec.GetArgument<bool>("repeats")) {
    std::vector<float> table = spec.GetRepeatedArgument<float>("slots");
    slots_.resize(table.size() * sizeof(float) / sizeof(Slot));
    memcpy(slots_.data(), table.data(), slots_.size() * sizeof(Slot));
    if (weights_.empty() || slots_.empty() || slots_.size() % weights_.size() || count_ < 1)
      refuse("Expected as many `slots` for each of `weights`, and a `count` of at least 1.");
    length_ = slots_.size() / weights_.size();
    // A blur is two operations.
    stride_ = 1 + (std::ranges::count(slots_, kBlurX, &Slot::number) > 0);
  }

  bool SetupImpl(std::vector<dali::OutputDesc> &outputs,
                 const dali::Workspace &workspace) override {
    auto shapes =
        dali::uniform_list_shape(workspace.GetInputBatchSize(0), {count_ * length_ * stride_});
    outputs = {{shapes, DALI_INT32}, {shapes, DALI_FLOAT}};
    return true;
  }

  using StatelessOperator::RunImpl;
  void RunImpl(dali::Workspace &workspace) override {
    for (int sample = 0; sample < workspace.GetInputBatchSize(0); ++sample) {
      write(values_in<float>(workspace, 0, sample, count_ * (1 + length_ * Slot::kDraws)),
            workspace.Output<dali::CPUBackend>(0).mutable_tensor<int>(sample),
            workspace.Output<dali::CPUBackend>(1).mutable_tensor<float>(sample));
    }
  }

 private:
  void write(const float *draws, int *numbers, float *amounts) const {
    std::vector<double> weights(weights_.begin(), weights_.end()), limits(weights.size());
    for (int turn = 0; turn < count_; ++turn) {
      std::partial_sum(weights.begin(), weights.end(), limits.begin());
      size_t chosen = std::upper_bound(limits.begin(), limits.end() - 1, *draws++ * limits.back()) -
                      limits.begin();
      if (!repeats_) weights[chosen] = 0;
      for (const Slot &slot : std::span(slots_).subspan(chosen * length_, length_)) {
        int number = draws[0] >= slot.probability
                         ? kIdentity
                         : int(draws[4] < 0.5 ? slot.number : slot.other_number);
        amounts = std::fill_n(amounts, stride_, slot.amount(draws));
        *numbers++ = number;
        if (stride_ == 2) *numbers++ = number == kBlurX ? kBlurY : kIdentity;
        draws += Slot::kDraws;
      }
    }
  }

  std::vector<float> weights_;
  std::vector<Slot> slots_;
  int count_, length_, stride_;
  bool repeats_;
};

}  // namespace dali_norm::retouch

namespace dali {

DALI_SCHEMA(plugin__norm_stages__Policy)
    .DocStr("The operations and the amounts for `retouch`, from uniform draws.")
    .NumInput(1)
    .NumOutput(2)
    .AddArg("slots", "The sub-policies' operations, 13 numbers each.", DALI_FLOAT_VEC)
    .AddArg("weights", "One for each sub-policy.", DALI_FLOAT_VEC)
    .AddArg("count", "How many sub-policies an image gets.", DALI_INT32)
    .AddArg("repeats", "Whether it may get one twice.", DALI_BOOL);

DALI_REGISTER_OPERATOR(plugin__norm_stages__Policy, dali_norm::retouch::Policy, CPU);

}  // namespace dali
