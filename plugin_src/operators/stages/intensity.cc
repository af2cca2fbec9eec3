// Serves GaussianNoise, RandomGamma and RandomScaleShift.
#include "operators/stages/intensity.h"

#include <mutex>

#include "operators/stages/stage_operator.h"

namespace dali_norm::intensity {

template <typename Backend>
class Intensity : public StageOperator<Backend> {
 public:
  explicit Intensity(const dali::OpSpec &spec)
      : StageOperator<Backend>(spec),
        change_(change_named(spec.GetArgument<std::string>("change"))),
        ranges_(spec, "ranges", 2),
        clip_(spec.GetRepeatedArgument<float>("clip")),
        truncates_(spec.GetArgument<bool>("truncates")) {
    if (clip_.empty()) clip_ = {-HUGE_VALF, HUGE_VALF};
    if (clip_.size() != 2) refuse("Expected `clip` as (low, high).");
  }

 private:
  static Change change_named(const std::string &name) {
    if (name != "noise" && name != "gamma" && name != "scale_shift")
      refuse("`change` is '", name, "'; expected 'noise', 'gamma' or 'scale_shift'.");
    return name == "noise" ? Change::kNoise
                           : (name == "gamma" ? Change::kGamma : Change::kScaleShift);
  }

  void run(dali::Workspace &workspace, const Batch &inputs, const Batch &outputs) const override {
    const Type type = data_type(inputs.type(), "x");
    std::vector<Sample> samples;
    for (int index = 0; index < inputs.size(); ++index) {
      const float *draws = values_in<float>(workspace, 1, index, 4);
      uint64_t seed = uint64_t{bits_as<uint32_t>(draws[3])} << 32 | bits_as<uint32_t>(draws[2]);
      samples.push_back({inputs.address(index), outputs.address(index), volume(inputs.shape(index)),
                         (change_ == Change::kScaleShift) + ranges_.at(0, draws[0]),
                         ranges_.at(1, draws[1]), clip_[0], clip_[1], truncates_, seed,
                         key_of(HUGE_VAL), key_of(-HUGE_VAL)});
    }
    if constexpr (StageOperator<Backend>::kOnGpu) {
      ScratchpadContext context(workspace.stream(), {});
      auto *uploaded = const_cast<Sample *>(context.upload(samples.data(), samples.size()));
      int64_t largest = std::ranges::max(samples, {}, &Sample::size).size;
      gpu::check(launch(uploaded, samples.size(), largest, change_, type, context.stream));
    } else {
      visit_type(type, [&]<typename T>(T) { run_on_host<T>(workspace, samples); });
    }
  }

  template <typename T>
  void run_on_host(dali::Workspace &workspace, std::span<Sample> samples) const {
    auto size = [&](int index) { return samples[index].size; };
    std::mutex merging;
    if (change_ == Change::kGamma) {
      in_runs(workspace, samples.size(), size, [&](int index, int64_t first, int64_t end) {
        Sample &sample = samples[index];
        long long least, most;
        find_extremes<T>(sample, first, end, 1, least, most);
        std::lock_guard lock(merging);
        sample.least = lesser(sample.least, least), sample.most = greater(sample.most, most);
      });
    }
    in_runs(workspace, samples.size(), size, [&](int index, int64_t first, int64_t end) {
      cpu::vectorized([&] { write<T>(samples[index], change_, first, end, 1); });
    });
  }

  Change change_;
  Ranges ranges_;
  std::vector<float> clip_;
  bool truncates_;
};

}  // namespace dali_norm::intensity

namespace dali {

DALI_SCHEMA(plugin__norm_stages__Intensity)
    .DocStr(
        "Changes each value, from 4 uniform draws for each sample: one for each of `ranges`, and "
        "two whose bits seed the noise.")
    .NumInput(2)
    .InputDevice(1, InputDevice::CPU)
    .NumOutput(1)
    .AddArg("change", "noise, gamma or scale_shift.", DALI_STRING)
    .AddArg("ranges",
            "Low and high of the stddev, the gamma or the factor less 1, and then of the shift.",
            DALI_FLOAT_VEC)
    .AddOptionalArg("clip", "The range of a result with noise.", std::vector<float>{})
    .AddOptionalArg("truncates", "Cuts the noise to whole numbers.", false);

DALI_REGISTER_OPERATOR(plugin__norm_stages__Intensity, dali_norm::intensity::Intensity<CPUBackend>,
                       CPU);
DALI_REGISTER_OPERATOR(plugin__norm_stages__Intensity, dali_norm::intensity::Intensity<GPUBackend>,
                       GPU);

}  // namespace dali
