#include "gpu/resample/plan.h"

#include <climits>

namespace dali_norm::gpu {
namespace {

// On an H100, 14 and 44 KB are both about 7% slower.
constexpr int kSharedBytes = 20 << 10;
constexpr int kMostRows = 32;
// With fewer, neighbouring tiles repeat most of each other's first pass.
constexpr int kEnoughRows = 8;

// From there the bytes kernel keeps no weights in registers.
constexpr int kManyTaps = 13;
constexpr int kNarrowTile = 80;  // columns: a warp reads 256 bytes at once
constexpr int kShrinkBands = 4;  // that a block does in turn, with the same weights
// Four blocks fit in an H100's multiprocessor with room left for its L1 cache.
constexpr int kMostSharedBytes = 44 << 10;

// Outside the image the weights of 0 give pixels of 0.
bool is_picture(const ResampleSample &sample, const ResampleSettings &settings) {
  return settings.input_type == Type::kU8 && sample.channels != 2 && sample.channels <= 4 &&
         (settings.fill == 0 || !(sample.rows.overhangs() || sample.columns.overhangs()));
}

bool is_tuned(const ResampleSample &sample, const ResampleSettings &settings) {
  Type output = settings.output_type;
  return is_picture(sample, settings) &&
         (output == Type::kU8 || output == Type::kF16 || output == Type::kF32) &&
         !sample.has_parameters_by_pixel();
}

// A warp then waits long for each row, so small tiles are needed to keep the GPU busy.
bool has_long_columns(const ResampleSample &sample, Filter filter) {
  return sample.is_vertical_first && most_taps(sample.rows, filter) >= kManyTaps;
}

std::optional<Tiling> tallest_tile(const ResampleSample &sample, Filter filter, int columns) {
  int64_t row_bytes = columns * sample.channels, staged_row_bytes = 0;
  int64_t rows = has_long_columns(sample, filter) ? kEnoughRows : kMostRows;
  if (sample.is_vertical_first) {
    int covered = most_covered(sample.columns, filter, columns);
    staged_row_bytes = round_up<int64_t>(int64_t{covered} * sample.channels, 16);
    rows = lesser(rows, kSharedBytes / (row_bytes + staged_row_bytes));
  } else {
    while (rows > 0 && most_covered(sample.rows, filter, rows) * row_bytes > kSharedBytes) --rows;
  }
  if (rows == 0) return {};
  rows = divide_up(sample.rows.length, divide_up(sample.rows.length, rows));
  int64_t held = sample.is_vertical_first ? rows : most_covered(sample.rows, filter, rows);
  return Tiling{ResampleKernel::kBytes, int(rows), columns, int(rows * staged_row_bytes),
                int(held * (row_bytes + staged_row_bytes))};
}

std::optional<Tiling> tiles_of_bytes(const ResampleSample &sample,
                                     const ResampleSettings &settings) {
  int width = sample.columns.length, enough = lesser(kEnoughRows, sample.rows.length);
  int widest = has_long_columns(sample, settings.filter) ? kNarrowTile : kResampleThreads;
  for (int columns = divide_up(width, divide_up(width, widest));; columns /= 2) {
    columns = round_up(columns, kColumnRun);
    std::optional<Tiling> tiling = tallest_tile(sample, settings.filter, columns);
    if (columns == kColumnRun || (tiling && tiling->rows >= enough)) return tiling;
  }
}

// The taps, the channels' standardizers, and the image between the passes.
int64_t bytes_for_any_type(const ResampleSample &sample, const ResampleSettings &settings, int rows,
                           int columns) {
  Filter filter = settings.filter;
  int64_t pixels = sample.is_vertical_first
                       ? int64_t{rows} * most_covered(sample.columns, filter, columns)
                       : int64_t{columns} * most_covered(sample.rows, filter, rows);
  int64_t weights = int64_t{rows} * staged_stride(most_taps(sample.rows, filter)) +
                    int64_t{columns} * staged_stride(most_taps(sample.columns, filter));
  int size = settings.input_type == Type::kU8 ? sizeof(int) : sizeof(double);
  return (pixels * sample.channels + weights) * size + (rows + columns) * sizeof(Footprint) +
         sample.channels * sizeof(Standardizer);
}

// The most that any position has. That is nearly always less than `most_taps`, whose rounding errs
// on the safe side.
int counted_taps(const Stretch &stretch, const ResampleSettings &settings) {
  int most = most_taps(stretch, settings.filter), counted = 0;
  if (most != 5 && most != kMostStripTaps + 1) return most;  // one fewer would change nothing
  for (int position = 0; position < stretch.length; ++position)
    counted = greater(counted,
                      footprint_of(stretch, settings.filter, settings.input_type, position).count);
  return counted;
}

std::optional<Tiling> strips(const ResampleSample &sample, const ResampleSettings &settings) {
  if (int64_t{sample.columns.length} * sample.channels > INT_MAX / kMostStripTaps) return {};
  int across = counted_taps(sample.columns, settings), down = counted_taps(sample.rows, settings);
  // The passes' order shows only if both of them round.
  bool needs_other_order = sample.is_vertical_first && !only_selects(sample.rows, settings.filter);
  if (greater(across, down) > kMostStripTaps || needs_other_order) return {};
  // A reduction's strips take long, and the last ones would leave the GPU idle.
  int height = sample.rows.length, most = sample.rows.scale() > 1 ? kStripRows / 2 : kStripRows;
  int rows = divide_up(height, divide_up(height, most));
  return Tiling{.kernel = ResampleKernel::kStrips, .rows = rows, .taps = greater(across, down)};
}

// The widest tile that can be tall enough. A thread keeps to one channel of one column.
std::optional<Tiling> tiles_of_any_type(const ResampleSample &sample,
                                        const ResampleSettings &settings) {
  const int height = sample.rows.length, width = sample.columns.length;
  std::optional<Tiling> tiling;
  for (int elements = kResampleThreads; elements >= 8; elements /= 2) {
    int columns = divide_up(width, divide_up(width, greater(elements / sample.channels, 1)));
    int rows = lesser(2 * kMostRows, height);
    while (rows > 0 && bytes_for_any_type(sample, settings, rows, columns) > kMostSharedBytes)
      rows -= divide_up(rows, 8);
    if (rows == 0) continue;
    bool is_enough = rows >= lesser(2 * kEnoughRows, height);
    rows = divide_up(height, divide_up(height, rows));
    tiling = Tiling{ResampleKernel::kAnyType, rows, columns, 0,
                    int(bytes_for_any_type(sample, settings, rows, columns))};
    if (is_enough || elements <= 32) break;
  }
  return tiling;
}

}  // namespace

std::optional<Tiling> plan_tiles(const ResampleSample &sample, const ResampleSettings &settings) {
  if (is_tuned(sample, settings)) return tiles_of_bytes(sample, settings);
  std::optional<Tiling> tiling = strips(sample, settings);
  return tiling ? tiling : tiles_of_any_type(sample, settings);
}

std::optional<Tiling> plan_shrinking(const ResampleSample &sample,
                                     const ResampleSettings &settings) {
  const int taps = most_taps(sample.columns, settings.filter), width = sample.columns.length;
  if (!is_picture(sample, settings) || sample.is_vertical_first || taps < kManyTaps) return {};
  constexpr int kWarps = kResampleThreads / 32;
  for (int columns = lesser(round_up(width, kWarps), 16 * kWarps); columns > 0;
       columns -= columns > kWarps ? kWarps : 1) {
    // Taps are read four at a time, from words that the row need not be aligned to.
    int64_t covered = most_covered(sample.columns, settings.filter, columns) + int64_t{3};
    int64_t staged = ((covered * sample.channels / 4 + 3) | 1) * 4;
    int64_t shared =
        kShrinkRows * (staged + staged_stride(divide_up(columns * sample.channels, 4)) * 4) +
        columns * (round_up<int64_t>(taps, 4) * sizeof(int) + sizeof(Footprint));
    if (shared <= kMostSharedBytes)
      return Tiling{ResampleKernel::kShrink, kShrinkBands * kShrinkRows, columns, int(staged),
                    int(shared)};
  }
  return {};
}

}  // namespace dali_norm::gpu
