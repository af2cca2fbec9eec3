// The general path: any sample as a grid, with a column for each group and a row for each element
// of a group. Chunks of it are copied to and from dense arrays, on which every loop vectorizes.
#pragma once

#include <span>
#include <vector>

#include "core/job.h"

namespace dali_norm::cpu {

struct Range {
  int64_t first, count;

  int64_t end() const { return first + count; }
};

// The `index`-th piece of `length` that `whole` is cut into.
inline Range piece(Range whole, int64_t length, int64_t index) {
  return {whole.first + index * length, lesser(length, whole.count - index * length)};
}

struct Grid {
  const Sample *sample;
  unsigned row_axes;
  PerOperand start;
  int64_t columns, rows;
  bool by_column;  // dense arrays go column by column, as the input does. Otherwise row by row

  bool numbers_rows(int axis) const { return row_axes >> axis & 1; }
  // Whether an operand changes from row to row, or else from column to column.
  bool varies(Operand operand, bool by_row) const;
};

// One for each copy of each sample.
std::vector<Grid> view_as_grids(std::span<const Sample> samples, const Settings &settings);

// The same sample with columns along the output's innermost axis, if that lets a chunk write long
// runs as well as read them. It splits the groups, so it serves only for applying.
Grid split_for_transposing(const Grid &grid, const Settings &settings);

// How many columns to take together, so that memory is read and written in long runs.
int columns_per_part(const Grid &grid, const Settings &settings);

// Few enough elements to stay in the first-level cache.
constexpr int kChunkSize = 4096;

// A rectangle of a grid. Only a chunk may be read or written.
struct Cells {
  const Grid &grid;
  const Settings &settings;
  Range columns, rows;

  int size() const { return int(columns.count * rows.count); }
  Cells first_row() const { return {grid, settings, columns, {rows.first, 1}}; }
  Cells first_columns(int64_t count) const {
    return {grid, settings, {columns.first, count}, rows};
  }

  // Where an operand's elements are, if they lie as in a dense array. Otherwise null.
  void *in_place(Operand operand) const;
  // The elements as a dense array: in place, or else copied to `spare`.
  const void *read(Operand operand, void *spare) const;
  // The same, converted. `Real` is float or double.
  template <typename Real>
  const Real *read_as(Operand operand, Real *spare) const;
  // For an output that is not in place.
  void write(const void *elements) const;
};

// Calls `visitor` with each chunk of `whole`: all of its columns, in a few rows.
template <typename Visitor>
void for_each_chunk(const Cells &whole, Visitor &&visitor) {
  int64_t length = kChunkSize / whole.columns.count;
  for (int64_t index = 0; index * length < whole.rows.count; ++index)
    visitor(Cells{whole.grid, whole.settings, whole.columns, piece(whole.rows, length, index)});
}

}  // namespace dali_norm::cpu
