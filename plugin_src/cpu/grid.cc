#include "cpu/grid.h"

#include <algorithm>
#include <cstdlib>
#include <optional>

#include "cpu/lanes.h"
#include "cpu/vectorized.h"

namespace dali_norm::cpu {
namespace {

// Shorter loops cost more to start than to run.
constexpr int kShortLoop = 12;

// An axis of one operand: its `stride` in bytes, and its `step` in a dense array's elements.
struct Line {
  int64_t extent, stride, step;
};

// The innermost comes first.
struct Lines {
  int count = 0;
  Line of[kMaxRank];

  void append(const Line &outer) {
    if (outer.extent == 1) return;
    if (count > 0) {
      Line &inner = of[count - 1];
      if (outer.stride == inner.stride * inner.extent && outer.step == inner.step * inner.extent) {
        inner.extent *= outer.extent;
        return;
      }
    }
    of[count++] = outer;
  }
};

// The axes that number the rows, or the columns. The innermost has this `step`.
Lines lines_of(const Grid &grid, Operand operand, bool of_rows, int64_t step) {
  const Sample &sample = *grid.sample;
  Lines lines;
  for (int axis = sample.rank; axis-- > 0;) {
    if (grid.numbers_rows(axis) != of_rows) continue;
    lines.append({sample.axes[axis].extent, sample.axes[axis].stride[operand], step});
    step *= sample.axes[axis].extent;
  }
  return lines;
}

// Cuts a range of positions into boxes. Calls `visitor(box, bytes, done)` for each, with its offset
// in memory and the positions before it.
template <typename Visitor>
void for_each_box(const Lines &lines, Range range, const Visitor &visitor) {
  for (int64_t done = 0, size; done < range.count; done += size) {
    Lines box;
    int64_t index = range.first + done, bytes = 0, room = range.count - done;
    size = 1;
    for (int i = 0; i < lines.count; ++i) {
      Line line = lines.of[i];
      int64_t outer = i + 1 < lines.count ? quotient(index, line.extent) : 0;
      int64_t at = index - outer * line.extent, taken = std::min(line.extent - at, room);
      room = taken == line.extent && i + 1 < lines.count ? quotient(room, taken) : 1;
      box.append({taken, line.stride, line.step});
      bytes += at * line.stride, size *= taken, index = outer;
    }
    visitor(box, bytes, done);
  }
}

// Calls `visitor(box, address, place)`; `place` is where the box starts in the dense array.
template <typename Visitor>
void for_each_box(const Cells &chunk, Operand operand, const Visitor &visitor) {
  Address start = chunk.grid.start[operand];
  if (chunk.settings.embedded[operand])
    start = address_of(chunk.settings.constants) + uint32_t(start);
  bool by_column = chunk.grid.by_column;
  int64_t column_step = by_column ? chunk.rows.count : 1;
  int64_t row_step = by_column ? 1 : chunk.columns.count;
  Lines columns = lines_of(chunk.grid, operand, false, column_step);
  Lines rows = lines_of(chunk.grid, operand, true, row_step);
  for_each_box(columns, chunk.columns, [&](const Lines &across, int64_t right, int64_t column) {
    for_each_box(rows, chunk.rows, [&](const Lines &down, int64_t below, int64_t row) {
      Lines box = by_column ? down : across;
      const Lines &outer = by_column ? across : down;
      for (int i = 0; i < outer.count; ++i) box.append(outer.of[i]);
      visitor(box, start + right + below, row * row_step + column * column_step);
    });
  });
}

enum class Direction { kRead, kWrite };

template <Direction kDirection, typename T>
void copy_plane(Line inner, Line outer, Address address, T *dense) {
  auto copy = [=](auto stride, auto step) {
    for (int64_t row = 0; row < outer.extent; ++row) {
      T *__restrict memory = pointer_to<T>(address + row * outer.stride);
      T *__restrict array = dense + row * outer.step;
#pragma GCC unroll 4
      for (int64_t i = 0; i < inner.extent; ++i) {
        if constexpr (kDirection == Direction::kRead) {
          array[i * step] = memory[i * stride];
        } else {
          memory[i * stride] = array[i * step];
        }
      }
    }
  };
  // Constant strides let the copy vectorize.
  constexpr std::integral_constant<int, 1> kOne;
  int64_t stride = inner.stride / int64_t{sizeof(T)};
  switch (inner.step == 1 ? stride : INT64_MAX) {
    case -1: return copy(std::integral_constant<int, -1>{}, kOne);
    case 0: return copy(std::integral_constant<int, 0>{}, kOne);
    case 1: return copy(kOne, kOne);
    default: return copy(stride, inner.step);
  }
}

template <Direction kDirection, typename T>
void copy_box(const Lines &box, int count, Address address, T *dense) {
  constexpr Line kAbsent{1, 0, 0};
  if (count <= 2) {
    Line inner = count > 0 ? box.of[0] : kAbsent, outer = count > 1 ? box.of[1] : kAbsent;
    return vectorized([=] { copy_plane<kDirection>(inner, outer, address, dense); });
  }
  const Line &line = box.of[count - 1];
  for (int64_t i = 0; i < line.extent; ++i)
    copy_box<kDirection>(box, count - 1, address + i * line.stride, dense + i * line.step);
}

// The inner loop goes along the long line that is densest in memory, or else the longest.
void choose_inner_line(Lines &box) {
  auto cost = [](const Line &line) {
    return line.extent < kShortLoop ? std::pair(1, -line.extent)
                                    : std::pair(0, std::abs(line.stride));
  };
  Line *best = std::ranges::min_element(box.of, box.of + box.count, {}, cost);
  if (box.count > 0) std::rotate(box.of, best, best + 1);
}

template <Direction kDirection>
void copy_chunk(const Cells &chunk, Operand operand, void *dense) {
  auto copy_as = [&]<typename T>(T) {
    for_each_box(chunk, operand, [&](Lines box, Address address, int64_t place) {
      choose_inner_line(box);
      copy_box<kDirection>(box, box.count, address, static_cast<T *>(dense) + place);
    });
  };
  switch (size_of(chunk.settings.type[operand])) {
    case 1: return copy_as(uint8_t{});
    case 2: return copy_as(uint16_t{});
    case 4: return copy_as(uint32_t{});
    default: return copy_as(uint64_t{});
  }
}

// A sample's input ends in a run of so many rows of so many columns.
struct Ending {
  int64_t columns = 1, rows = 1;

  explicit Ending(const Grid &grid) {
    int axis = grid.sample->rank - 1;
    for (; axis >= 0 && !grid.numbers_rows(axis); --axis) columns *= grid.sample->axes[axis].extent;
    for (; axis >= 0 && grid.numbers_rows(axis); --axis) rows *= grid.sample->axes[axis].extent;
  }
};

// The output's innermost axis, if it is not the input's.
std::optional<int> transposed_axis(const Sample &sample, const Settings &settings) {
  for (int axis = 0; axis + 1 < sample.rank; ++axis) {
    if (std::abs(sample.axes[axis].stride[kOutput]) == size_of(settings.type[kOutput])) return axis;
  }
  return {};
}

Grid grid_of(const Sample &sample, unsigned row_axes, const PerOperand &start) {
  Grid grid{&sample, row_axes, start, 1, 1, false};
  for (int axis = 0; axis < sample.rank; ++axis)
    (grid.numbers_rows(axis) ? grid.rows : grid.columns) *= sample.axes[axis].extent;
  Ending ending(grid);
  grid.by_column = ending.columns == 1 && ending.rows >= kLanesAtOnce;
  return grid;
}

// Short rows at the input's end would have every chunk transposed, on its way in and out. As
// columns they only repeat their parameters. Like the other split, it serves only for applying.
Grid split_short_ending(const Grid &grid) {
  const Sample &sample = *grid.sample;
  int last = sample.rank - 1;
  if (last < 0 || sample.axes[last].extent >= kShortLoop || grid.by_column) return grid;
  return grid_of(sample, grid.row_axes & ~(1u << last), grid.start);
}

}  // namespace

bool Grid::varies(Operand operand, bool by_row) const {
  for (int axis = 0; axis < sample->rank; ++axis) {
    if (numbers_rows(axis) == by_row && sample->axes[axis].stride[operand]) return true;
  }
  return false;
}

Grid split_for_transposing(const Grid &grid, const Settings &settings) {
  auto transposed = transposed_axis(*grid.sample, settings);
  if (!transposed || !grid.numbers_rows(grid.sample->rank - 1)) return grid;
  return grid_of(*grid.sample, grid.row_axes & ~(1u << *transposed), grid.start);
}

std::vector<Grid> view_as_grids(std::span<const Sample> samples, const Settings &settings) {
  std::vector<Grid> grids;
  for (const Sample &sample : samples) {
    Grid grid = grid_of(sample, sample.reduced_axes, sample.start);
    if (!settings.reduces()) {
      grid = transposed_axis(sample, settings) ? split_for_transposing(grid, settings)
                                               : split_short_ending(grid);
    }
    for (int copy = 0; copy < sample.copies; ++copy)
      grids.emplace_back(grid).start = sample.start_of(copy);
  }
  return grids;
}

int columns_per_part(const Grid &grid, const Settings &settings) {
  constexpr int64_t kLongRun = 192, kSquare = 64;
  Ending ending(grid);
  auto transposed = transposed_axis(*grid.sample, settings);
  // With few rows, the work for each column is most of the work, and must stay in the cache.
  // Supplied statistics need less room than computed ones.
  int64_t most = grid.rows < 16 ? kChunkSize / (settings.reduces() ? 4 : 2) : kChunkSize;
  if (transposed && grid.numbers_rows(*transposed)) most = kSquare;
  if (ending.columns > most) {
    int64_t even_share = divide_up(ending.columns, divide_up(ending.columns, most));
    return int(round_up(even_share, kLanesAtOnce));
  }
  int64_t wanted = ending.columns * ending.rows < kLongRun ? kLongRun : 1;
  if (grid.by_column) wanted = std::max<int64_t>(kChunkSize / ending.rows, 1);
  if (transposed && !grid.numbers_rows(*transposed)) wanted = std::max(wanted, kSquare);
  return int(std::min(round_up(wanted, ending.columns), grid.columns));
}

void *Cells::in_place(Operand operand) const {
  int boxes = 0;
  Address found = 0;
  for_each_box(*this, operand, [&](const Lines &box, Address address, int64_t) {
    bool is_dense =
        box.count == 0 || (box.count == 1 && box.of[0].stride == size_of(settings.type[operand]));
    found = ++boxes == 1 && is_dense ? address : 0;
  });
  return pointer_to<void>(found);
}

const void *Cells::read(Operand operand, void *spare) const {
  if (const void *elements = in_place(operand)) return elements;
  copy_chunk<Direction::kRead>(*this, operand, spare);
  return spare;
}

template <typename Real>
const Real *Cells::read_as(Operand operand, Real *spare) const {
  return visit_any_type(settings.type[operand], [&]<typename T>(T) -> const Real * {
    if constexpr (std::is_same_v<T, Real>) return static_cast<const Real *>(read(operand, spare));
    void *unconverted = buffer<uint64_t, struct Unconverted>(kChunkSize);
    const auto *source = without_halves(static_cast<const T *>(read(operand, unconverted)), size());
    vectorized([=, count = size()] {
      for (int64_t i = 0; i < count; ++i) spare[i] = static_cast<Real>(source[i]);
    });
    return spare;
  });
}

template const float *Cells::read_as(Operand, float *) const;
template const double *Cells::read_as(Operand, double *) const;

void Cells::write(const void *elements) const {
  copy_chunk<Direction::kWrite>(*this, kOutput, const_cast<void *>(elements));
}

}  // namespace dali_norm::cpu
