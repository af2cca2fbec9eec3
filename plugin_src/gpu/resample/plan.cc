#include "gpu/resample/plan.h"

namespace dali_norm::gpu {
namespace {

// On an H100, 14 and 44 KB are both about 7% slower.
constexpr int kSharedBytes = 20 << 10;
constexpr int kMostRows = 32;
// With fewer, neighbouring tiles repeat most of each other's first pass.
constexpr int kEnoughRows = 8;

bool is_tuned(const ResampleSample &sample, const ResampleSettings &settings) {
  Type output = settings.output_type;
  return settings.input_type == Type::kU8 && sample.channels != 2 && sample.channels <= 4 &&
         (output == Type::kU8 || output == Type::kF16 || output == Type::kF32) &&
         !sample.has_parameters_by_pixel();
}

std::optional<Tiling> tallest_tile(const ResampleSample &sample, Filter filter, int columns) {
  int64_t row_bytes = columns * sample.channels, staged_row_bytes = 0, rows = kMostRows;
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
  return Tiling{int(rows), columns, int(rows * staged_row_bytes),
                int(held * (row_bytes + staged_row_bytes))};
}

}  // namespace

std::optional<Tiling> plan_tiles(const ResampleSample &sample, const ResampleSettings &settings) {
  if (!is_tuned(sample, settings)) return {};
  int width = sample.columns.length, enough = lesser(kEnoughRows, sample.rows.length);
  for (int columns = divide_up(width, divide_up(width, kResampleThreads));; columns /= 2) {
    columns = round_up(columns, kColumnRun);
    std::optional<Tiling> tiling = tallest_tile(sample, settings.filter, columns);
    if (columns == kColumnRun || (tiling && tiling->rows >= enough)) return tiling;
  }
}

}  // namespace dali_norm::gpu
