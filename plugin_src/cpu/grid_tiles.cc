#include "cpu/grid_tiles.h"

#include <optional>
#include <utility>

#include "core/coefficients.h"
#include "cpu/lanes.h"

namespace dali_norm::cpu {
namespace {

// Calls `visitor(index)` in a loop that vectorizes.
template <typename Visitor>
void for_each_index(int count, Visitor visitor) {
  vectorized([=] {
    Visitor visit = visitor;  // a local copy stays in registers
#pragma GCC ivdep
    for (int64_t i = 0, end = count; i < end; ++i) visit(i);
  });
}

// Calls `visit(0)` to `visit(count - 1)` in a loop that vectorizes, and reads the `streams` ahead.
template <typename Visitor, typename... T>
void stream_through(int64_t count, Visitor visit, const T *...streams) {
  constexpr int64_t kRun = 128;  // more prefetches at once would wait for each other
  for (int64_t first = 0; first < count; first += kRun) {
    int64_t length = std::min(kRun, count - first);
    (prefetch_beyond(streams + first, length), ...);
#pragma GCC ivdep
    for (int64_t i = 0; i < length; ++i) visit(first + i);
  }
}

// For a chunk that goes by column: calls `visitor_of(column)(index)`.
template <typename VisitorOf, typename... T>
void for_each_in_columns(const Cells &chunk, VisitorOf visitor_of, const T *...streams) {
  vectorized([=, columns = chunk.columns.count, rows = chunk.rows.count] {
    for (int64_t column = 0, first = 0; column < columns; ++column, first += rows) {
      stream_through(
          rows, [=, visit = visitor_of(column)](int64_t i) { visit(first + i); },
          (streams + first)...);
    }
  });
}

// How the elements of a tile's chunks are dealt to lanes, each of which stays on one column. A
// chunk is a few *blocks* with `width` lanes each: one for each column, or one for them all.
struct Lanes {
  int columns, blocks, width;

  explicit Lanes(const Cells &tile) : columns(int(tile.columns.count)), blocks(1) {
    if (tile.grid.by_column && columns > 1) {
      blocks = columns, width = kLanesAtOnce;
    } else {
      width = int(std::min<int64_t>(
          lanes_for(columns), std::min<int64_t>(tile.rows.count, kChunkSize / columns) * columns));
    }
  }

  int count() const { return blocks * width; }

  // Calls `visitor(index, lane)`.
  template <typename Visitor, typename... T>
  void for_each_element(const Cells &chunk, Visitor visitor, const T *...streams) const {
    vectorized([=, *this, size = chunk.size() / blocks] {
      for (int64_t block = 0, lanes = width; block < blocks; ++block) {
        for (int64_t done = 0; done < size; done += lanes) {
          int64_t first = block * size + done, lane = block * lanes;
          stream_through(
              std::min(lanes, size - done), [=](int64_t i) { visitor(first + i, lane + i); },
              (streams + first)...);
        }
      }
    });
  }

  // From a value for each column to one for each lane, in place.
  template <typename Real>
  void spread(Real *values) const {
    if (blocks == 1) return repeat(values, columns, width);
    vectorized([=, *this] {
      for (int64_t column = columns; column-- > 0;)
        std::fill_n(values + column * kLanesAtOnce, kLanesAtOnce, Real{values[column]});
    });
  }

  // The reverse: each column gets what `combine` makes of its lanes.
  template <typename Combine>
  void fold(double *values, Combine combine) const {
    auto halve = [=](double *rows, int count, int length) {
#pragma GCC unroll 8
      for (; count > 1; count -= count / 2) {
        const double *upper = rows + (count - count / 2) * length;
#pragma GCC ivdep
        for (int64_t i = 0, end = count / 2 * length; i < end; ++i)
          rows[i] = combine(rows[i], upper[i]);
      }
      return rows[0];
    };
    vectorized([=, *this] {
      if (blocks == 1) halve(values, width / columns, columns);
      for (int64_t column = 0; blocks > 1 && column < columns; ++column)
        values[column] = halve(values + column * kLanesAtOnce, kLanesAtOnce, 1);
    });
  }
};

// Calls `visitor` with the chunk's input, dense, and as floats in place of float16.
template <typename Visitor>
void with_input(const Cells &chunk, const Visitor &visitor) {
  const void *input = chunk.read(kInput, buffer<uint32_t, struct Input>(kChunkSize));
  visit_type(chunk.settings.type[kInput], [&]<typename In>(In) {
    visitor(without_halves(static_cast<const In *>(input), chunk.size()));
  });
}

bool is_wide_integer(Type type) { return type == Type::kU32 || type == Type::kI32; }

// Calls `visitor` with a dense array of `Result` to fill, which becomes the chunk's output.
template <typename Result, typename Visitor>
void with_output(const Cells &chunk, const Visitor &visitor) {
  void *in_place = chunk.in_place(kOutput);
  void *output = in_place ? in_place : buffer<uint32_t, struct Output>(kChunkSize);
  Type type = chunk.settings.type[kOutput];
  Result *results = type == Type::kF32 ? static_cast<Result *>(output)
                                       : buffer<Result, struct Unrounded>(kChunkSize);
  visitor(results);
  visit_type(type, [&]<typename Out>(Out) {
    auto *typed = static_cast<Out *>(output);
    if constexpr (std::is_integral_v<Out>) {
      for_each_index(chunk.size(), [=](int64_t i) { typed[i] = narrow<Out>(results[i]); });
    } else if constexpr (std::is_same_v<Out, Half> && std::is_same_v<Result, float>) {
      vectorized([&](auto instructions) { instructions.convert(results, typed, chunk.size()); });
    }
  });
  if (!in_place) chunk.write(output);
}

bool is_masked(const Settings &settings) { return settings.weighted || settings.nonzero; }

// A chunk's input in double, and how much each element counts.
struct Weighted {
  const double *values, *weights;

  explicit Weighted(const Cells &chunk)
      : values(chunk.read_as(kInput, buffer<double, struct Values>(kChunkSize))) {
    const Settings &settings = chunk.settings;
    double *spare = buffer<double, struct Weights>(kChunkSize);
    weights = settings.weighted ? chunk.read_as(kWeights, spare) : values;
    if (settings.weighs()) return;
    double of_zero = is_masked(settings) ? 0 : 1;
    for_each_index(chunk.size(),
                   [=, mask = weights](int64_t i) { spare[i] = mask[i] != 0 ? 1 : of_zero; });
    weights = spare;
  }
};

// A parameter's values for the chunk, or zeros if there is no such parameter.
template <Operand kOperand>
const float *parameter(const Cells &chunk) {
  static constexpr float kZeros[kChunkSize] = {};
  if (!chunk.settings.has_parameter(kOperand)) return kZeros;
  return chunk.read_as(kOperand,
                       buffer<float, std::integral_constant<Operand, kOperand>>(kChunkSize));
}

void reduce_plain(const Cells &tile, Moments *partials) {
  Lanes lanes(tile);
  int count = lanes.count();
  double *sums = buffer<double, struct PlainSums>(4 * count), *squares = sums + count;
  double *pivots = squares + count, *firsts = pivots + count;
  std::fill_n(sums, 2 * count, 0);
  const double *first_row = tile.first_row().read_as(kInput, firsts);
  for_each_index(lanes.columns,
                 [=](int64_t i) { pivots[i] = firsts[i] = pivot_from(first_row[i]); });
  lanes.spread(pivots);
  for_each_chunk(tile, [&](const Cells &chunk) {
    with_input(chunk, [&](const auto *x) {
      auto add = [=](int64_t i, int64_t lane) {
        double distance = x[i] - pivots[lane];
        sums[lane] += distance, squares[lane] += distance * distance;
      };
      lanes.for_each_element(chunk, add, x);
    });
  });
  for (double *lane_sums : {sums, squares}) lanes.fold(lane_sums, std::plus{});
  for_each_index(lanes.columns, [=, rows = double(tile.rows.count)](int64_t i) {
    partials[i] = moments_from_sums(rows, firsts[i], sums[i], squares[i]);
  });
}

// Every input has at most 32 significant bits, so this gives back the value of a flat group.
double rounded_to_32_bits(double value) {
  constexpr uint64_t kLastBit = 1 << 21;
  return bits_as<double>((bits_as<uint64_t>(value) + kLastBit / 2) & -kLastBit);
}

// An element that hardly counts may lie far out, so the pivot is the chunk's own rough mean.
void add_weighted(const Cells &chunk, Moments *partials) {
  Weighted input(chunk);
  const double *x = input.values, *w = input.weights;
  Lanes lanes(chunk);
  int count = lanes.count();
  double *totals = buffer<double, struct Sums>(5 * count), *means = totals + count;
  double *sums = means + count, *squares = sums + count, *pivots = squares + count;
  std::fill_n(totals, 4 * count, 0);
  lanes.for_each_element(chunk, [=](int64_t i, int64_t lane) {
    double term = w[i] * x[i];
    totals[lane] += w[i], means[lane] += w[i] != 0 ? term : 0;
  });
  for (double *lane_sums : {totals, means}) lanes.fold(lane_sums, std::plus{});
  for_each_index(lanes.columns, [=](int64_t i) {
    pivots[i] = means[i] = rounded_to_32_bits(pivot_from(means[i] / totals[i]));
  });
  lanes.spread(pivots);
  lanes.for_each_element(chunk, [=](int64_t i, int64_t lane) {
    double distance = x[i] - pivots[lane];
    distance = w[i] != 0 ? distance : 0;
    sums[lane] += w[i] * distance, squares[lane] += w[i] * distance * distance;
  });
  for (double *lane_sums : {sums, squares}) lanes.fold(lane_sums, std::plus{});
  for (int i = 0; i < lanes.columns; ++i)
    partials[i] = merge(partials[i], moments_from_sums(totals[i], means[i], sums[i], squares[i]));
}

template <typename Real>
struct Linear {
  Real center, gain, bias;

  Real operator()(Real x) const { return (x - center) * gain + bias; }
};

// A linear map for each column at first. If they are spread, one for each lane.
template <typename Real>
struct Coefficients {
  Lanes lanes;
  Real *own_center, *gain, *bias;
  const Real *center;  // may be the supplied means, where they lie
  int gains;           // and biases: one for each column, or one that all of them share

  explicit Coefficients(const Cells &tile)
      : lanes(tile),
        own_center(buffer<Real, Coefficients>(3 * lanes.count())),
        gain(own_center + lanes.count()),
        bias(gain + lanes.count()),
        center(own_center),
        gains(lanes.columns) {}

  Linear<Real> operator[](int64_t i) const { return {center[i], gain[i], bias[i]}; }

  void unshare_gains() {
    if (std::exchange(gains, lanes.columns) == lanes.columns) return;
    for (Real *values : {gain, bias})
      for_each_index(gains, [=, shared = values[0]](int64_t i) { values[i] = shared; });
  }
  void spread_centers() {
    if (lanes.count() == lanes.columns) return;
    if (center != own_center) std::copy_n(center, lanes.columns, own_center);
    center = own_center;
    lanes.spread(own_center);
  }
  void spread() {
    spread_centers();
    unshare_gains();
    for (Real *values : {gain, bias}) lanes.spread(values);
  }
};

// Supplied statistics may be as many as the elements, so these loops must vectorize too.
template <typename Real>
Coefficients<Real> supplied(const Cells &tile) {
  Coefficients<Real> to(tile);
  const Settings &settings = tile.settings;
  const float *means = parameter<kMean>(tile.first_row());
  if constexpr (std::is_same_v<Real, float>) {
    to.center = means;
  } else {
    for_each_index(to.lanes.columns, [=](int64_t i) { to.own_center[i] = means[i]; });
  }
  if (!tile.grid.varies(kSpread, false)) to.gains = 1;
  const float *spreads = parameter<kSpread>(tile.first_row().first_columns(to.gains));
  auto set = [&](auto stddev_of) {
    for_each_index(to.gains, [=, least = Real(settings.min_stddev)](int64_t i) {
      Real stddev = greater(stddev_of(spreads[i]), least), inverse = 1 / stddev;
      to.gain[i] = stddev == 0 ? 0 : inverse, to.bias[i] = 0;
    });
  };
  Real epsilon = settings.epsilon;
  if (settings.spread_is_variance) {
    set([=](Real variance) { return std::sqrt(greater<Real>(variance + epsilon, 0)); });
  } else if (epsilon != 0) {
    set([=](Real stddev) { return std::sqrt(stddev * stddev + epsilon); });
  } else {
    set([](Real stddev) { return std::abs(stddev); });
  }
  return to;
}

template <typename Partial>
Coefficients<double> computed(const Cells &tile, const Partial *totals) {
  Coefficients<double> to(tile);
  const float *means = parameter<kMean>(tile.first_row());
  const float *spreads = parameter<kSpread>(tile.first_row());
  for (int i = 0; i < to.lanes.columns; ++i) {
    auto [pivot, offset, inverse] =
        standardizer_of(totals[i], tile.settings, Parameters{{means[i], spreads[i]}});
    to.own_center[i] = pivot, to.gain[i] = inverse, to.bias[i] = -offset * inverse;
  }
  return to;
}

bool scaling_varies(const Grid &grid, bool by_row) {
  return grid.varies(kScale, by_row) || grid.varies(kShift, by_row);
}

// Returns whether there was any.
template <typename Real>
bool take_in_scaling(const Cells &tile, Coefficients<Real> &to) {
  auto take_in = [&](auto scale, auto shift) {
    for_each_index(to.gains, [=](int64_t i) {
      to.gain[i] *= scale(i), to.bias[i] = to.bias[i] * scale(i) + shift(i);
    });
  };
  if (scaling_varies(tile.grid, false)) {
    to.unshare_gains();
    const float *scales = parameter<kScale>(tile.first_row());
    const float *shifts = parameter<kShift>(tile.first_row());
    take_in([=](int64_t i) { return scales[i]; }, [=](int64_t i) { return shifts[i]; });
    return true;
  }
  Real scale = tile.settings.parameter(kScale, tile.grid.start);
  Real shift = tile.settings.parameter(kShift, tile.grid.start);
  if (scale == 1 && shift == 0) return false;
  take_in([=](int64_t) { return scale; }, [=](int64_t) { return shift; });
  return true;
}

// By their bits, which compare as the magnitudes do, and faster. NaN is above all.
bool are_magnitudes_within(const float *values, int count, float least, float limit) {
  bool result;
  vectorized([=, &result] {
    int32_t lowest = INT32_MAX, highest = 0;
#pragma GCC unroll 4
    for (int64_t i = 0; i < count; ++i) {
      int32_t bits = bits_as<int32_t>(std::abs(values[i]));
      lowest = lesser(lowest, bits), highest = greater(highest, bits);
    }
    result = lowest >= bits_as<int32_t>(least) && highest < bits_as<int32_t>(limit);
  });
  return result;
}

// Only if they lie so far within float32's range that nothing was lost, or will be.
std::optional<Coefficients<float>> supplied_in_float(const Cells &tile) {
  Coefficients<float> maps = supplied<float>(tile);
  auto has_ordinary_gains = [&] {
    return are_magnitudes_within(maps.gain, maps.gains, 0x1p-40f, 0x1p40f);
  };
  if (!are_magnitudes_within(maps.center, maps.lanes.columns, 0, 0x1p100f) ||
      !has_ordinary_gains() || (take_in_scaling(tile, maps) && !has_ordinary_gains()))
    return {};
  return maps;
}

// Where there is a mask, or the scale and the shift differ within a group.
template <typename Result>
void apply_by_element(const Cells &tile, Coefficients<double> standardize) {
  standardize.spread();
  double low = tile.settings.low, high = tile.settings.high;
  for_each_chunk(tile, [&](const Cells &chunk) {
    Weighted input(chunk);
    const double *x = input.values, *w = input.weights;
    const float *scale = parameter<kScale>(chunk), *shift = parameter<kShift>(chunk);
    with_output<Result>(chunk, [&](Result *output) {
      auto apply = [=](int64_t i, int64_t lane) {
        double masked_out = shift[i], y = standardize[lane](x[i]) * scale[i] + masked_out;
        output[i] = clamp(w[i] != 0 ? y : masked_out, low, high);
      };
      standardize.lanes.for_each_element(chunk, apply, output);
    });
  });
}

template <typename Result, typename Real>
void apply_maps(const Cells &tile, Coefficients<Real> maps) {
  Result low = tile.settings.low, high = tile.settings.high;
  // One map then serves a long run of elements, and stays in registers.
  bool by_column = tile.grid.by_column;
  // Likewise one gain, which supplied means in float may share.
  constexpr bool kMayShare = std::is_same_v<Real, float>;
  bool shares_gain = kMayShare && !by_column && maps.gains == 1;
  if (by_column) {
    maps.unshare_gains();
  } else {
    shares_gain ? maps.spread_centers() : maps.spread();
  }
  for_each_chunk(tile, [&](const Cells &chunk) {
    with_input(chunk, [&](const auto *input) {
      with_output<Result>(chunk, [&](Result *output) {
        auto apply = [=](int64_t i, Linear<Real> map) {
          output[i] = clamp<Result>(map(input[i]), low, high);
        };
        if (by_column) {
          for_each_in_columns(
              chunk,
              [=](int64_t column) { return [=, map = maps[column]](int64_t i) { apply(i, map); }; },
              input, output);
        } else if (!shares_gain) {
          maps.lanes.for_each_element(
              chunk, [=](int64_t i, int64_t lane) { apply(i, maps[lane]); }, input, output);
        } else if constexpr (kMayShare) {
          auto about_center = [=, shared = maps[0]](int64_t i, int64_t lane) {
            apply(i, {maps.center[lane], shared.gain, shared.bias});
          };
          maps.lanes.for_each_element(chunk, about_center, input, output);
        }
      });
    });
  });
}

template <typename Partial>
void apply_columns(const Cells &tile, const Partial *totals) {
  const Settings &settings = tile.settings;
  bool by_element = is_masked(settings) || scaling_varies(tile.grid, true);
  bool wide_output = is_wide_integer(settings.type[kOutput]);
  // A supplied mean is a float, so subtracting it from another loses nothing.
  if (!settings.reduces() && !by_element && !wide_output &&
      !is_wide_integer(settings.type[kInput])) {
    if (auto maps = supplied_in_float(tile)) return apply_maps<float>(tile, *maps);
  }
  Coefficients<double> maps = settings.reduces() ? computed(tile, totals) : supplied<double>(tile);
  if (by_element)
    return wide_output ? apply_by_element<double>(tile, maps) : apply_by_element<float>(tile, maps);
  take_in_scaling(tile, maps);
  wide_output ? apply_maps<double>(tile, maps) : apply_maps<float>(tile, maps);
}

template <typename Partial>
void apply(const Cells &tile, const Partial *totals) {
  if (tile.grid.columns > 1) return apply_columns(tile, totals);
  // One group may be split, since all its columns have the same total. The tiles of the group
  // then take their shares of the split grid's rows.
  Grid split = split_for_transposing(tile.grid, tile.settings);
  int64_t first = tile.rows.first / split.columns, end = tile.rows.end() / split.columns;
  if (first == end) return;
  int columns = columns_per_part(split, tile.settings);
  Partial *copies = buffer<Partial, struct Copies>(columns);
  std::fill_n(copies, columns, *totals);
  for (int64_t part = 0; part * columns < split.columns; ++part) {
    Range own = piece({0, split.columns}, columns, part);
    apply_columns({split, tile.settings, own, {first, end - first}}, copies);
  }
}

}  // namespace

void reduce_tile(const Cells &tile, Moments *partials) {
  if (is_masked(tile.settings)) {
    std::fill_n(partials, tile.columns.count, Moments{});
    for_each_chunk(tile, [&](const Cells &chunk) { add_weighted(chunk, partials); });
  } else {
    reduce_plain(tile, partials);
  }
  if (tile.settings.computes_mean) return;
  const float *means = parameter<kMean>(tile.first_row());
  for (int i = 0; i < tile.columns.count; ++i) partials[i] = about(partials[i], means[i]);
}

void reduce_tile(const Cells &tile, Extrema *partials) {
  Lanes lanes(tile);
  double *lowest = buffer<double, Extrema>(2 * lanes.count()), *highest = lowest + lanes.count();
  std::fill_n(lowest, lanes.count(), HUGE_VAL), std::fill_n(highest, lanes.count(), -HUGE_VAL);
  auto add = [=](int64_t lane, double x, bool counts) {
    lowest[lane] = lesser(lowest[lane], counts ? x : HUGE_VAL);
    highest[lane] = greater_or_nan(highest[lane], counts ? x : -HUGE_VAL);
  };
  for_each_chunk(tile, [&](const Cells &chunk) {
    if (is_masked(tile.settings)) {
      lanes.for_each_element(chunk, [=, input = Weighted(chunk)](int64_t i, int64_t lane) {
        add(lane, input.values[i], input.weights[i] != 0);
      });
      return;
    }
    with_input(chunk, [&](const auto *x) {
      lanes.for_each_element(chunk, [=](int64_t i, int64_t lane) { add(lane, x[i], true); }, x);
    });
  });
  lanes.fold(lowest, [](double a, double b) { return lesser(a, b); });
  lanes.fold(highest, [](double a, double b) { return greater_or_nan(a, b); });
  for (int i = 0; i < lanes.columns; ++i) partials[i] = {lowest[i], highest[i]};
}

void apply_tile(const Cells &tile, const Moments *totals) { apply(tile, totals); }

void apply_tile(const Cells &tile, const Extrema *totals) { apply(tile, totals); }

}  // namespace dali_norm::cpu
