// The general path: any sample as a grid, with a column for each group and a row for each element
// of a group. Patches of it are copied to and from dense arrays, on which every loop vectorizes.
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
  PerOperand start;
  int64_t columns, rows;
};

// One for each copy of each sample.
std::vector<Grid> view_as_grids(std::span<const Sample> samples);

// How many columns to take together, so that memory is read and written in long runs.
int columns_per_part(const Grid &grid, const Settings &settings);

// Few enough elements to stay in the first-level cache.
struct Patch {
  static constexpr int kMostElements = 4096;

  const Grid &grid;
  const Settings &settings;
  Range columns, rows;

  int size() const { return int(columns.count * rows.count); }
  Patch first_row() const { return {grid, settings, columns, {rows.first, 1}}; }

  // Where an operand's elements are, if they lie row by row with no gaps. Otherwise null.
  void *in_place(Operand operand) const;
  // The elements row by row: in place, or else copied to `spare`.
  const void *read(Operand operand, void *spare) const;
  // The same, converted. `Real` is float or double.
  template <typename Real>
  void read_as(Operand operand, Real *values) const;
  // For an output that is not in place.
  void write(const void *elements) const;
};

// Calls `visitor` with each patch of these columns and rows.
template <typename Visitor>
void for_each_patch(const Patch &whole, Visitor &&visitor) {
  int64_t length = Patch::kMostElements / whole.columns.count;
  for (int64_t index = 0; index * length < whole.rows.count; ++index)
    visitor(Patch{whole.grid, whole.settings, whole.columns, piece(whole.rows, length, index)});
}

}  // namespace dali_norm::cpu
