// Serves GaussianBlur. DALI's own takes 300 times as long as a copy on volumes of several channels.
#include "operators/stages/blur.h"

#include <numeric>

#include "operators/stages/stage_operator.h"

namespace dali_norm::blur {

// Its weights along each axis, from the centre outwards.
struct Sample {
  const float *input;
  float *output;
  Voxels voxels;
  std::vector<float> weights[3];

  int radius(int axis) const { return weights[axis].size() - 1; }
};

// `line(offset)` is the neighbour at that distance.
template <typename Line>
void mix_lines(std::span<const float> weights, Line line, int length, float *__restrict__ sums) {
  const float *centre = line(0);
  for (int i = 0; i < length; ++i) sums[i] = weights[0] * centre[i];
  for (int tap = 1; tap < std::ssize(weights); ++tap) {
    const float *before = line(-tap), *after = line(tap), weight = weights[tap];
    for (int i = 0; i < length; ++i) sums[i] += weight * (before[i] + after[i]);
  }
}

// On the host. Rows count through all of the sample's planes.
void blur_rows(const Sample &sample, int64_t first, int64_t end) {
  const Voxels &voxels = sample.voxels;
  const auto [depth, height, width] = voxels.sides;
  const int length = voxels.row_length(), inner = voxels.inner, reach = sample.radius(2);
  std::vector<float> slice(sample.radius(0) ? voxels.plane_size() : 0),
      padded(length + 2 * reach * inner);
  float *line = padded.data() + reach * inner;
  for (int64_t row = first; row < end; ++row) {
    const int y = row % height, z = row / height % depth;
    const float *own = sample.input + (row - y) * length;
    const float *plane = slice.empty() ? own : slice.data();
    for (int part = 0; !slice.empty() && (y == 0 || row == first) && part < height; ++part) {
      auto deeper = [&](int by) {
        return own + (mirrored(z + by, depth) - z) * voxels.plane_size() + part * length;
      };
      mix_lines(sample.weights[0], deeper, length, &slice[part * length]);
    }
    auto lower = [&](int by) { return plane + mirrored(y + by, height) * length; };
    mix_lines(sample.weights[1], lower, length, line);
    for (int by = 1; by <= reach; ++by) {
      for (int x : {-by, width - 1 + by})
        std::copy_n(line + mirrored(x, width) * inner, inner, line + x * inner);
    }
    mix_lines(
        sample.weights[2], [&](int by) { return line + by * inner; }, length,
        sample.output + row * length);
  }
}

// Up to three, whose `weights` are their axes for now.
std::vector<Pass> passes_for(const Sample &sample) {
  const Voxels &voxels = sample.voxels;
  const auto [depth, height, width] = voxels.sides;
  std::vector<Pass> passes;
  if (voxels.outer * voxels.volume_size() == 0) return passes;
  if (sample.radius(0))
    passes.push_back({0, 0, 0, voxels.outer, depth, voxels.plane_size(), sample.radius(0)});
  Pass &down = passes.emplace_back(
      Pass{0, 0, 1, voxels.outer * depth, height, voxels.row_length(), sample.radius(1)});
  if (sample.radius(2) == down.radius && down.can_go_across(width, voxels.inner)) {
    down.step = voxels.inner;
  } else if (sample.radius(2)) {
    passes.push_back({0, 0, 2, voxels.rows(), width, voxels.inner, sample.radius(2)});
  }
  return passes;
}

void blur_on_gpu(std::span<const Sample> samples, gpu::Context &context) {
  std::vector<float> weights;
  std::vector<Pass> rounds(3 * samples.size(), Pass{.columns = 1});
  for (size_t index = 0; index < samples.size(); ++index) {
    const Sample &sample = samples[index];
    std::vector<Pass> passes = passes_for(sample);
    int64_t size = sample.voxels.outer * sample.voxels.volume_size();
    float *spare = passes.size() > 1 ? context.allocate<float>(size) : nullptr;
    Address input = address_of(sample.input);
    for (size_t round = 0; round < passes.size(); ++round) {
      Pass &pass = rounds[round * samples.size() + index] = passes[round];
      const std::vector<float> &own = sample.weights[pass.weights];
      pass.weights = weights.size() * sizeof(float);
      weights.insert(weights.end(), own.begin(), own.end());
      pass.input = input;
      pass.output = input = address_of((passes.size() - round) % 2 ? sample.output : spare);
    }
  }
  if (weights.empty()) return;
  Address table = address_of(context.upload(weights.data(), weights.size()));
  for (Pass &pass : rounds) pass.weights += table;
  const Pass *uploaded = context.upload(rounds.data(), rounds.size());
  for (size_t first = 0; first < rounds.size(); first += samples.size())
    gpu::check(launch({&rounds[first], samples.size()}, uploaded + first, context.stream));
}

template <typename Backend>
class Blur : public StageOperator<Backend> {
 public:
  explicit Blur(const dali::OpSpec &spec)
      : StageOperator<Backend>(spec),
        sigma_(spec, "sigma", 1),
        radii_(spec.GetRepeatedArgument<int>("radii")) {}

 private:
  static constexpr int kLargestRadius = 4096;

  std::vector<float> weights_for(double sigma, int axis) const {
    double radius = radii_.empty() ? std::floor(4 * sigma + 0.5) : radii_.at(axis);
    if (!(sigma >= 0 && radius >= 0 && radius <= kLargestRadius))
      refuse("Expected a sigma of 0 or more, and a radius of up to ", kLargestRadius, ".");
    std::vector<double> heights{1};
    for (int tap = 1; tap <= radius; ++tap)
      heights.push_back(exp(-0.5 * tap * tap / (sigma * sigma)));
    double total = 2 * std::accumulate(heights.begin(), heights.end(), 0.0) - 1;
    while (heights.back() < 1e-8) heights.pop_back();  // as in most of a kernel of 23
    for (double &height : heights) height /= total;
    return {heights.begin(), heights.end()};
  }

  void run(dali::Workspace &workspace, const Batch &inputs, const Batch &outputs) const override {
    if (inputs.type() != DALI_FLOAT) refuse("Expected float32.");
    const SpatialAxes axes(inputs.layout());
    std::vector<Sample> samples;
    for (int index = 0; index < inputs.size(); ++index) {
      double sigma = sigma_.at(0, *values_in<float>(workspace, 1, index, 1));
      Sample &sample = samples.emplace_back(Sample{pointer_to<const float>(inputs.address(index)),
                                                   pointer_to<float>(outputs.address(index)),
                                                   axes.of(inputs.shape(index)),
                                                   {{1}}});
      for (int axis = 0; axis < axes.count; ++axis)
        sample.weights[3 - axes.count + axis] = weights_for(sigma, axis);
    }
    if constexpr (StageOperator<Backend>::kOnGpu) {
      ScratchpadContext context(workspace.stream(), {});
      blur_on_gpu(samples, context);
    } else {
      auto rows = [&](int index) {
        return volume(inputs.shape(index)) ? samples[index].voxels.rows() : 0;
      };
      in_runs(workspace, inputs.size(), rows, [&](int index, int64_t first, int64_t end) {
        cpu::vectorized([&] { blur_rows(samples[index], first, end); });
      });
    }
  }

  Ranges sigma_;
  std::vector<int> radii_;
};

}  // namespace dali_norm::blur

namespace dali {

DALI_SCHEMA(plugin__norm_stages__Blur)
    .DocStr("A Gaussian blur of float32 images or volumes, from a uniform draw for each sample.")
    .NumInput(2)
    .InputDevice(1, InputDevice::CPU)
    .NumOutput(1)
    .AddArg("sigma", "Its range.", DALI_FLOAT_VEC)
    .AddOptionalArg("radii", "One for each spatial axis. By default 4 sigma.", std::vector<int>{});

DALI_REGISTER_OPERATOR(plugin__norm_stages__Blur, dali_norm::blur::Blur<CPUBackend>, CPU);
DALI_REGISTER_OPERATOR(plugin__norm_stages__Blur, dali_norm::blur::Blur<GPUBackend>, GPU);

}  // namespace dali
