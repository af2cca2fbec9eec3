// Gets a step of `retouch` ready, and runs it on the host.
#include <numbers>

#include "cpu/vectorized.h"
#include "operators/stages/retouch.h"

namespace dali_norm::retouch {

// Shears keep the top left corner in place, and a rotation the middle.
static void set_tensor_warp(Step &step) {
  double amount = step.amount, matrix[2][3] = {{1, 0, 0}, {0, 1, 0}};
  double halves[] = {0.5 * step.width, 0.5 * step.height};
  if (step.operation == kRotate) {
    double angle = (amount - 360 * std::floor(amount / 360)) * (std::numbers::pi / 180);
    matrix[0][0] = matrix[1][1] = std::cos(angle);
    matrix[0][1] = -(matrix[1][0] = std::sin(angle));
  } else if (step.operation <= kShearY) {
    int axis = step.operation - kShearX;
    matrix[axis][1 - axis] = amount, matrix[axis][2] = amount * halves[1 - axis];
  } else {
    matrix[step.operation - kTranslateX][2] = -std::trunc(amount);
  }
  for (int axis : {0, 1}) {
    for (int term : {0, 1, 2})
      step.warp[axis][term] = float(matrix[axis][term]) / float(halves[axis]);
  }
}

// By value, or each byte that is written might have changed `step`.
static void write_image(const Step step) {
  Histograms found{};
  Tables tables;
  for (int index = 0; step.needs_histograms() && index < step.pixels(); ++index)
    survey(step, index, [&](int channel, int level) { ++found.counts[channel][level]; });
  for (int channel = 0; channel < step.channels; ++channel) {
    for (int level = 0; level < kLevels; ++level)
      tables.levels[channel][level] = table_entry(step, found, channel, level);
  }
  for (int index = 0; index < step.pixels(); ++index)
    write_pixel(step, tables, step.blur.weights, index);
}

void run_on_mask(const Step step, Type type, int fill) {
  visit_mask_type(type, [&]<typename T>(T) {
    for (int index = 0; index < step.pixels(); ++index) write_mask_pixel<T>(step, index, fill);
  });
}

void run_on_image(const Step step) {
  cpu::vectorized([&] { write_image(step); });
}

static PillowWarp pillow_warp(const Step &step) {
  PillowWarp warp{{{1, 0, 0}, {0, 1, 0}}};
  auto &matrix = warp.matrix;
  const double amount = step.amount, sides[] = {double(step.width), double(step.height)};
  if (step.operation == kRotate) {
    double angle = (amount - 360 * std::floor(amount / 360)) * (std::numbers::pi / 180);
    auto rounded = [](double value) { return std::rint(value * 1e15) / 1e15; };
    matrix[0][0] = matrix[1][1] = rounded(std::cos(angle));
    matrix[0][1] = -(matrix[1][0] = rounded(std::sin(angle)));
    for (int axis : {0, 1})
      matrix[axis][2] =
          matrix[axis][0] * (-sides[0] / 2) + matrix[axis][1] * (-sides[1] / 2) + sides[axis] / 2;
  } else if (step.operation <= kShearY) {
    matrix[step.operation - kShearX][kShearY - step.operation] = amount;
  } else if (step.operation <= kTranslateY) {
    matrix[step.operation - kTranslateX][2] = -std::trunc(amount);
  } else {
    int axis = (step.operation - kShiftX) % 2;
    double pixels = step.operation <= kShiftY ? amount : amount * sides[axis];
    matrix[axis][2] = step.operation <= kShiftYShare ? pixels : -std::trunc(pixels);
  }
  return warp;
}

static void set_blur(Step &step) {
  const double sigma = fabs(step.amount);
  const int radius = step.blur.radius = int(lesser<double>(4 * sigma + 0.5, kLargestRadius));
  auto height = [&](int tap) { return exp(-0.5 * tap * tap / (sigma * sigma)); };
  double total = 1;
  for (int tap = 1; tap <= radius; ++tap) total += 2 * height(tap);
  step.blur.weights[0] = 1 << 15;
  for (int tap = 1; tap <= radius; ++tap)
    step.blur.weights[0] -=
        2 * (step.blur.weights[tap] = std::rint(height(tap) / total * (1 << 15)));
}

void prepare(Step &step) {
  if (step.operation == kBlurX || step.operation == kBlurY) return set_blur(step);
  if (!step.is_warp() || step.pixels() == 0) return;
  if (step.style == Style::kTensor) return set_tensor_warp(step);
  step.pillow = pillow_warp(step);
}

}  // namespace dali_norm::retouch
