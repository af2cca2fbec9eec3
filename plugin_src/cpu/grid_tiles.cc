#include "cpu/grid_tiles.h"

#include <optional>

#include "core/coefficients.h"
#include "cpu/lanes.h"

namespace dali_norm::cpu {
namespace {

constexpr int kMostElements = Patch::kMostElements;

// A small tile takes fewer lanes, since each must be set up.
int lanes_of(const Patch &tile) {
  int columns = int(tile.columns.count);
  int64_t size = std::min<int64_t>(tile.rows.count, kMostElements / columns) * columns;
  return int(std::min<int64_t>(lanes_for(columns, size < 2048 ? kChunk : 4 * kChunk), size));
}

// Calls `visitor(index, lane)` for each element, in a loop that vectorizes.
template <typename Visitor>
void for_each_element(int count, int lanes, Visitor visitor) {
  vectorized([=] {
    for (int64_t done = 0; done < count; done += lanes) {
      int64_t length = std::min<int64_t>(lanes, count - done);
#pragma GCC ivdep
      for (int64_t lane = 0; lane < length; ++lane) visitor(done + lane, lane);
    }
  });
}

// Leaves in the first lanes what `combine` makes of all the lanes of each column.
template <typename Combine>
void fold(double *values, int columns, int lanes, Combine combine) {
  vectorized([=] {
    for (int rows = lanes / columns; rows > 1; rows -= rows / 2) {
      const double *upper = values + (rows - rows / 2) * columns;
#pragma GCC ivdep
      for (int64_t i = 0; i < rows / 2 * columns; ++i) values[i] = combine(values[i], upper[i]);
    }
  });
}

// Calls `visitor` with the patch's input, dense, and as floats in place of float16.
template <typename Visitor>
void with_input(const Patch &patch, const Visitor &visitor) {
  const void *input = patch.read(kInput, buffer<uint32_t, struct Input>(kMostElements));
  visit_type(patch.settings.type[kInput], [&]<typename In>(In) {
    if constexpr (std::is_same_v<In, Half>) {
      visitor(as_floats(static_cast<const Half *>(input), patch.size()));
    } else {
      visitor(static_cast<const In *>(input));
    }
  });
}

// Calls `visitor` with a dense array to fill, which becomes the patch's output.
template <typename Visitor>
void with_output(const Patch &patch, const Visitor &visitor) {
  void *in_place = patch.in_place(kOutput);
  void *output = in_place ? in_place : buffer<uint32_t, struct Output>(kMostElements);
  visit_type(patch.settings.type[kOutput], [&]<typename Out>(Out) {
    if constexpr (std::is_same_v<Out, Half>) {
      float *floats = buffer<float, struct Unrounded>(kMostElements);
      visitor(floats);
      vectorized([&](auto instructions) {
        instructions.convert(floats, static_cast<Half *>(output), patch.size());
      });
    } else {
      visitor(static_cast<Out *>(output));
    }
  });
  if (!in_place) patch.write(output);
}

bool is_masked(const Settings &settings) { return settings.weighted || settings.nonzero; }

// A patch's input in double, and how much each element counts.
struct Weighted {
  double *values, *weights;

  explicit Weighted(const Patch &patch)
      : values(buffer<double, Weighted>(2 * kMostElements)), weights(values + kMostElements) {
    const Settings &settings = patch.settings;
    int count = patch.size();
    patch.read_as(kInput, values);
    if (!is_masked(settings)) {
      std::fill_n(weights, count, 1);
      return;
    }
    if (settings.weighted) patch.read_as(kWeights, weights);
    if (settings.weighs()) return;
    for_each_element(count, count,
                     [to = weights, from = settings.weighted ? weights : values](
                         int64_t i, int64_t) { to[i] = from[i] != 0 ? 1. : 0.; });
  }
};

// A parameter's values for the patch, or zeros if there is no such parameter.
template <Operand kOperand>
const float *parameter(const Patch &patch) {
  static constexpr float kZeros[kMostElements] = {};
  if (!patch.settings.has_parameter(kOperand)) return kZeros;
  float *values = buffer<float, std::integral_constant<Operand, kOperand>>(kMostElements);
  patch.read_as(kOperand, values);
  return values;
}

void reduce_plain(const Patch &tile, Moments *partials) {
  constexpr int kRows = 4;
  int columns = int(tile.columns.count), lanes = lanes_of(tile);
  std::optional<FloatLanes> started;
  for_each_patch(tile, [&](const Patch &patch) {
    with_input(patch, [&](const auto *values) {
      if (!started) started.emplace(values, lanes, columns);
      vectorized([=, totals = *started, count = patch.size()] {
        int done = 0;
        for (; done + kRows * lanes <= count; done += kRows * lanes)
          totals.template add<kRows>(values + done, lanes, 0, lanes);
        for (; done < count; done += lanes)
          totals.template add<1>(values + done, lanes, 0, std::min(lanes, count - done));
      });
    });
  });
  const FloatLanes &totals = *started;
  for (double *sums : {totals.sums, totals.squares}) fold(sums, columns, lanes, std::plus{});
  for (int column = 0; column < columns; ++column) {
    partials[column] =
        totals.moments(column, tile.rows.count, totals.sums[column], totals.squares[column]);
  }
}

// Every input has at most 32 significant bits, so this gives back the value of a flat group.
double rounded_to_32_bits(double value) {
  constexpr uint64_t kLastBit = 1 << 21;
  return bits_as<double>((bits_as<uint64_t>(value) + kLastBit / 2) & -kLastBit);
}

// An element that hardly counts may lie far out, so the pivot is the patch's own rough mean.
void add_weighted(const Patch &patch, Moments *partials) {
  Weighted input(patch);
  double *x = input.values, *w = input.weights;
  int columns = int(patch.columns.count), count = patch.size(), lanes = lanes_of(patch);
  double *totals = buffer<double, struct Sums>(4 * lanes), *pivots = totals + lanes;
  double *sums = pivots + lanes, *squares = sums + lanes;
  std::fill_n(totals, 4 * lanes, 0);
  for_each_element(count, lanes, [=](int64_t i, int64_t lane) {
    double value = x[i];
    x[i] = value = w[i] != 0 ? value : 0;
    totals[lane] += w[i], pivots[lane] += w[i] * value;
  });
  for (double *lane_sums : {totals, pivots}) fold(lane_sums, columns, lanes, std::plus{});
  for_each_element(columns, columns, [=](int64_t i, int64_t) {
    pivots[i] = rounded_to_32_bits(pivot_from(pivots[i] / totals[i]));
  });
  repeat(pivots, columns, lanes);
  for_each_element(count, lanes, [=](int64_t i, int64_t lane) {
    double distance = x[i] - pivots[lane];
    sums[lane] += w[i] * distance, squares[lane] += w[i] * distance * distance;
  });
  for (double *lane_sums : {sums, squares}) fold(lane_sums, columns, lanes, std::plus{});
  for (int i = 0; i < columns; ++i)
    partials[i] = merge(partials[i], moments_from_sums(totals[i], pivots[i], sums[i], squares[i]));
}

// (x - center) * gain + bias, for each lane.
struct Coefficients {
  int lanes;
  double *center, *gain, *bias;

  explicit Coefficients(const Patch &tile)
      : lanes(lanes_of(tile)),
        center(buffer<double, Coefficients>(3 * lanes)),
        gain(center + lanes),
        bias(gain + lanes) {}

  void set(int64_t column, const Standardizer &standardizer) const {
    center[column] = standardizer.pivot, gain[column] = standardizer.inverse_stddev;
    bias[column] = -standardizer.offset * standardizer.inverse_stddev;
  }

  double operator()(double x, int64_t lane) const {
    return (x - center[lane]) * gain[lane] + bias[lane];
  }
};

template <typename Partial>
Coefficients standardizing(const Patch &tile, const Partial *totals) {
  Coefficients coefficients(tile);
  const Settings &settings = tile.settings;
  int columns = int(tile.columns.count);
  const float *means = parameter<kMean>(tile.first_row());
  const float *spreads = parameter<kSpread>(tile.first_row());
  if (settings.reduces()) {
    for (int i = 0; i < columns; ++i)
      coefficients.set(i, standardizer_of(totals[i], settings, Parameters{{means[i], spreads[i]}}));
    return coefficients;
  }
  // Supplied statistics may be as many as the elements, so this loop must vectorize too.
  for_each_element(columns, columns,
                   [=, is_variance = settings.spread_is_variance, epsilon = settings.epsilon,
                    least = settings.min_stddev * settings.min_stddev](int64_t i, int64_t) {
                     double spread = spreads[i];
                     double variance =
                         greater(spread * (is_variance ? 1 : spread) + epsilon, least);
                     double inverse = 1 / std::sqrt(variance);
                     coefficients.set(i, {means[i], 0, variance == 0 ? 0 : inverse});
                   });
  return coefficients;
}

bool scales_along_rows(const Sample &sample) {
  for (int axis = 0; axis < sample.rank; ++axis) {
    const PerOperand &stride = sample.axes[axis].stride;
    if (sample.is_reduced(axis) && (stride[kScale] || stride[kShift])) return true;
  }
  return false;
}

// Where there is a mask, or the scale and the shift differ within a group.
void apply_by_element(const Patch &patch, Coefficients standardize) {
  Weighted input(patch);
  double *x = input.values, *w = input.weights;
  const float *scale = parameter<kScale>(patch), *shift = parameter<kShift>(patch);
  double low = patch.settings.low, high = patch.settings.high;
  with_output(patch, [&]<typename Out>(Out *output) {
    for_each_element(patch.size(), standardize.lanes, [=](int64_t i, int64_t lane) {
      double masked_out = shift[i], y = standardize(x[i], lane) * scale[i] + masked_out;
      output[i] = narrow<Out>(clamp(w[i] != 0 ? y : masked_out, low, high));
    });
  });
}

void apply_by_lane(const Patch &patch, Coefficients affine) {
  double low = patch.settings.low, high = patch.settings.high;
  with_input(patch, [&](const auto *input) {
    with_output(patch, [&]<typename Out>(Out *output) {
      for_each_element(patch.size(), affine.lanes, [=](int64_t i, int64_t lane) {
        output[i] = narrow<Out>(clamp(affine(input[i], lane), low, high));
      });
    });
  });
}

void apply_coefficients(const Patch &tile, Coefficients coefficients) {
  int columns = int(tile.columns.count);
  bool by_element = is_masked(tile.settings) || scales_along_rows(*tile.grid.sample);
  if (!by_element) {
    const float *scale = parameter<kScale>(tile.first_row());
    const float *shift = parameter<kShift>(tile.first_row());
    for_each_element(columns, columns, [=](int64_t i, int64_t) {
      coefficients.gain[i] *= scale[i];
      coefficients.bias[i] = coefficients.bias[i] * scale[i] + shift[i];
    });
  }
  for (double *values : {coefficients.center, coefficients.gain, coefficients.bias})
    repeat(values, columns, coefficients.lanes);
  for_each_patch(tile, [&](const Patch &patch) {
    (by_element ? apply_by_element : apply_by_lane)(patch, coefficients);
  });
}

}  // namespace

void reduce_tile(const Patch &tile, Moments *partials) {
  if (is_masked(tile.settings)) {
    std::fill_n(partials, tile.columns.count, Moments{});
    for_each_patch(tile, [&](const Patch &patch) { add_weighted(patch, partials); });
  } else {
    reduce_plain(tile, partials);
  }
  if (tile.settings.computes_mean) return;
  const float *means = parameter<kMean>(tile.first_row());
  for (int i = 0; i < tile.columns.count; ++i) partials[i] = about(partials[i], means[i]);
}

void reduce_tile(const Patch &tile, Extrema *partials) {
  int columns = int(tile.columns.count), lanes = lanes_of(tile);
  double *lowest = buffer<double, Extrema>(2 * lanes), *highest = lowest + lanes;
  std::fill_n(lowest, lanes, HUGE_VAL), std::fill_n(highest, lanes, -HUGE_VAL);
  for_each_patch(tile, [&](const Patch &patch) {
    Weighted input(patch);
    for_each_element(patch.size(), lanes, [=](int64_t i, int64_t lane) {
      double x = input.values[i], weight = input.weights[i];
      lowest[lane] = lesser(lowest[lane], weight != 0 ? x : HUGE_VAL);
      highest[lane] = greater_or_nan(highest[lane], weight != 0 ? x : -HUGE_VAL);
    });
  });
  fold(lowest, columns, lanes, [](double a, double b) { return lesser(a, b); });
  fold(highest, columns, lanes, [](double a, double b) { return greater_or_nan(a, b); });
  for (int i = 0; i < columns; ++i) partials[i] = {lowest[i], highest[i]};
}

void apply_tile(const Patch &tile, const Moments *totals) {
  apply_coefficients(tile, standardizing(tile, totals));
}

void apply_tile(const Patch &tile, const Extrema *totals) {
  apply_coefficients(tile, standardizing(tile, totals));
}

}  // namespace dali_norm::cpu
