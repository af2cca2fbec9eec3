#include "cpu/grid.h"

#include <algorithm>
#include <cstdlib>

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
Lines lines_of(const Sample &sample, Operand operand, bool reduced, int64_t step) {
  Lines lines;
  for (int axis = sample.rank; axis-- > 0;) {
    if (sample.is_reduced(axis) != reduced) continue;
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
void for_each_box(const Patch &patch, Operand operand, const Visitor &visitor) {
  Address start = patch.grid.start[operand];
  if (patch.settings.embedded[operand])
    start = address_of(patch.settings.constants) + uint32_t(start);
  Lines columns = lines_of(*patch.grid.sample, operand, false, 1);
  Lines rows = lines_of(*patch.grid.sample, operand, true, patch.columns.count);
  for_each_box(columns, patch.columns, [&](const Lines &across, int64_t right, int64_t column) {
    for_each_box(rows, patch.rows, [&](const Lines &down, int64_t below, int64_t row) {
      Lines box = across;
      for (int i = 0; i < down.count; ++i) box.append(down.of[i]);
      visitor(box, start + right + below, row * patch.columns.count + column);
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
void copy_patch(const Patch &patch, Operand operand, void *dense) {
  auto copy_as = [&]<typename T>(T) {
    for_each_box(patch, operand, [&](Lines box, Address address, int64_t place) {
      choose_inner_line(box);
      copy_box<kDirection>(box, box.count, address, static_cast<T *>(dense) + place);
    });
  };
  switch (size_of(patch.settings.type[operand])) {
    case 1: return copy_as(uint8_t{});
    case 2: return copy_as(uint16_t{});
    case 4: return copy_as(uint32_t{});
    default: return copy_as(uint64_t{});
  }
}

}  // namespace

std::vector<Grid> view_as_grids(std::span<const Sample> samples) {
  std::vector<Grid> grids;
  for (const Sample &sample : samples) {
    int64_t columns = 1, rows = 1;
    for (int axis = 0; axis < sample.rank; ++axis)
      (sample.is_reduced(axis) ? rows : columns) *= sample.axes[axis].extent;
    for (int copy = 0; copy < sample.copies; ++copy)
      grids.push_back({&sample, sample.start_of(copy), columns, rows});
  }
  return grids;
}

int columns_per_part(const Grid &grid, const Settings &settings) {
  constexpr int64_t kLongRun = 192, kMostColumns = 1024, kTransposedColumns = 64;
  const Sample &sample = *grid.sample;
  // The input ends in a run of rows, whose columns are adjacent.
  int64_t adjacent = 1, run = 1;
  int axis = sample.rank - 1;
  for (; axis >= 0 && !sample.is_reduced(axis); --axis) adjacent *= sample.axes[axis].extent;
  for (; axis >= 0 && sample.is_reduced(axis); --axis) run *= sample.axes[axis].extent;
  if (adjacent > kMostColumns) return kMostColumns;

  bool output_runs_across = false;
  for (; axis >= 0 && settings.normalizes; --axis) {
    output_runs_across |= !sample.is_reduced(axis) && std::abs(sample.axes[axis].stride[kOutput]) ==
                                                          size_of(settings.type[kOutput]);
  }
  int64_t wanted = adjacent * run < kLongRun ? kLongRun
                   : output_runs_across      ? kTransposedColumns
                                             : 1;
  return int(std::min(round_up(wanted, adjacent), grid.columns));
}

void *Patch::in_place(Operand operand) const {
  int boxes = 0;
  Address found = 0;
  for_each_box(*this, operand, [&](const Lines &box, Address address, int64_t) {
    bool is_dense =
        box.count == 0 || (box.count == 1 && box.of[0].stride == size_of(settings.type[operand]));
    found = ++boxes == 1 && is_dense ? address : 0;
  });
  return pointer_to<void>(found);
}

const void *Patch::read(Operand operand, void *spare) const {
  if (const void *elements = in_place(operand)) return elements;
  copy_patch<Direction::kRead>(*this, operand, spare);
  return spare;
}

template <typename Real>
void Patch::read_as(Operand operand, Real *values) const {
  const void *elements = read(operand, buffer<uint64_t, struct Unconverted>(kMostElements));
  int count = size();
  auto convert = [&]<typename T>(T) {
    vectorized([=, source = static_cast<const T *>(elements)] {
      for (int64_t i = 0; i < count; ++i) values[i] = widen<Real>(source[i]);
    });
  };
  switch (settings.type[operand]) {
    case Type::kU64: return convert(uint64_t{});
    case Type::kI64: return convert(int64_t{});
    case Type::kF64: return convert(double{});
    case Type::kF16:
      elements = as_floats(static_cast<const Half *>(elements), count);
      return convert(float{});
    default: return visit_type(settings.type[operand], convert);
  }
}

template void Patch::read_as(Operand, float *) const;
template void Patch::read_as(Operand, double *) const;

void Patch::write(const void *elements) const {
  copy_patch<Direction::kWrite>(*this, kOutput, const_cast<void *>(elements));
}

}  // namespace dali_norm::cpu
