// Which source pixels make each resized pixel along one axis, and their weights.
//
// The arithmetic is Pillow's, operation for operation, so the files that use it are compiled with
// no fused multiply-add.
#pragma once

#include "core/types.h"

namespace dali_norm {

enum class Filter : uint8_t { kNearest, kBilinear, kBicubic, kLanczos };

// The weights for bytes are integers with this many bits after the point.
constexpr int kWeightBits = 22;

// `source` pixels are resized to `target`, of which the window keeps `length` from `start`.
struct Stretch {
  int source, target, start, length;

  DN_SHARED double scale() const { return double(source) / target; }
  DN_SHARED bool is_inside(int position) const {
    return int64_t{start} + position >= 0 && int64_t{start} + position < target;
  }
  DN_SHARED bool overhangs() const { return !is_inside(0) || !is_inside(length - 1); }
  // The resized pixel at a position in the window, or the closest one.
  DN_SHARED int pixel(int position) const {
    return int(clamp<int64_t>(int64_t{start} + position, 0, target - 1));
  }
};

// Neither end moves back from one position to the next.
struct alignas(8) Footprint {
  int first, count;

  DN_SHARED int end() const { return first + count; }
};

DN_SHARED bool only_selects(const Stretch &stretch, Filter filter) {
  return filter == Filter::kNearest || stretch.source == stretch.target;
}

DN_SHARED double reach_of(const Stretch &stretch, Filter filter) {
  int lobes = filter == Filter::kBilinear ? 1 : filter == Filter::kBicubic ? 2 : 3;
  return lobes * greater(stretch.scale(), 1.0);
}

DN_SHARED int most_taps(const Stretch &stretch, Filter filter) {
  if (only_selects(stretch, filter)) return 1;
  return lesser(int(2 * reach_of(stretch, filter) + 1.001), stretch.source);
}

// The most source pixels that `positions` neighbours can cover.
DN_SHARED int most_covered(const Stretch &stretch, Filter filter, int positions) {
  double covered = (positions - 1) * stretch.scale() + 2 + most_taps(stretch, filter);
  return int(lesser<double>(covered, stretch.source));
}

// What adding `step` to `sum` gives after `count` times, with each sum rounded. Between two powers
// of two every addition but the first rounds alike, so most of them can be taken at once.
DN_SHARED double after_additions(double sum, double step, int count) {
  while (count > 0) {
    double next_power = bits_as<double>((bits_as<int64_t>(sum) >> 52 << 52) + (int64_t{1} << 52));
    sum += step, --count;
    double rounded_step = (sum + step) - sum;
    int at_once = int(clamp<double>((next_power - sum) / rounded_step - 2, 0, count));
    sum += at_once * rounded_step, count -= at_once;
  }
  return sum;
}

DN_SHARED Footprint footprint_of(const Stretch &stretch, Filter filter, Type type, int position) {
  int pixel = stretch.pixel(position);
  if (stretch.source == stretch.target) return {pixel, 1};
  double scale = stretch.scale(), center = (pixel + 0.5) * scale;
  if (filter == Filter::kNearest) {
    // Pillow multiplies in its 16-bit mode and adds in the others, which breaks ties differently.
    if (type != Type::kU16) center = after_additions(scale * 0.5, scale, pixel);
    return {lesser(int(center), stretch.source - 1), 1};
  }
  double reach = reach_of(stretch, filter);
  int first = greater(int(center - reach + 0.5), 0);
  return {first, lesser(int(center + reach + 0.5), stretch.source) - first};
}

DN_SHARED double sinc(double x) { return x == 0 ? 1 : sin(x * M_PI) / (x * M_PI); }

DN_SHARED double filter_at(Filter filter, double offset) {
  if (filter == Filter::kLanczos)
    return offset >= -3 && offset < 3 ? sinc(offset) * sinc(offset / 3) : 0;
  double x = fabs(offset);
  if (filter == Filter::kBilinear) return x < 1 ? 1 - x : 0;
  if (x < 1) return (1.5 * x - 2.5) * x * x + 1;
  return x < 2 ? (((x - 5) * x + 8) * x - 4) * -0.5 : 0;
}

DN_SHARED double value_of_lane(double value, int lane) {
#ifdef __CUDA_ARCH__
  return __shfl_sync(~0u, value, lane);
#else
  return value;
#endif
}

// The taps of every position in a window. `Weight` is int for bytes, else double.
template <typename Weight>
struct Taps {
  Footprint *footprints;
  Weight *weights;
  int64_t stride;  // `most_taps`

  DN_SHARED Weight *weights_at(int position) const { return weights + position * stride; }

  // Outside the resized image the weights are 0. On the GPU a whole warp may share the taps.
  DN_SHARED void write(const Stretch &stretch, Filter filter, Type type, int position, int lane = 0,
                       int lanes = 1) const {
    Footprint footprint = footprints[position] = footprint_of(stretch, filter, type, position);
    double center = (stretch.pixel(position) + 0.5) * stretch.scale();
    double narrowing = 1 / greater(stretch.scale(), 1.0), total = 0;
    auto height = [&](int tap) {
      if (only_selects(stretch, filter)) return 1.0;
      return filter_at(filter, (footprint.first + tap - center + 0.5) * narrowing);
    };
    for (int first = 0; first < footprint.count; first += lanes) {
      double own = height(first + lane);
      for (int other = 0; other < lesser(lanes, footprint.count - first); ++other)
        total += lanes == 1 ? own : value_of_lane(own, other);
    }
    for (int tap = lane; tap < footprint.count; tap += lanes) {
      double weight = stretch.is_inside(position) ? height(tap) / total : 0;
      if constexpr (std::is_integral_v<Weight>)
        weight = weight * (1 << kWeightBits) + (weight < 0 ? -0.5 : 0.5);
      weights_at(position)[tap] = Weight(weight);
    }
  }
};

}  // namespace dali_norm
