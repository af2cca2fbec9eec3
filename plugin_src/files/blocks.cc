#include "files/blocks.h"

#include <algorithm>
#include <memory>
#include <stdexcept>

#include "files/file.h"

namespace dali_norm::files {
namespace {

using Axis = Block::Axis;

constexpr int64_t kBlockBytes = 1 << 20;  // so that what is read stays in the core's cache
constexpr int64_t kLongestGap = 4096;     // that is read too, to save a call
constexpr int64_t kTileValues = 2048;     // of a transposition

int64_t volume_of(const Block &block) {
  int64_t volume = 1;
  for (const Axis &axis : std::span(block.axes, block.rank)) volume *= axis.extent;
  return volume;
}

// Leaves the first half along an axis in `block`, and returns the second.
Block halve(Block &block, int index) {
  Block second = block;
  Axis &axis = block.axes[index];
  axis.extent /= 2, second.axes[index].extent -= axis.extent;
  second.offset += axis.extent * axis.from, second.output += axis.extent * axis.to;
  return second;
}

// Drops axes of one value, and joins those that follow on from each other on both sides.
void simplify(Block &block) {
  int rank = 0;
  for (Axis axis : std::span(block.axes, block.rank)) {
    Axis *last = rank ? &block.axes[rank - 1] : nullptr;
    if (last && last->from == axis.from * axis.extent && last->to == axis.to * axis.extent) {
      *last = {last->extent * axis.extent, axis.from, axis.to};
    } else if (axis.extent > 1) {
      block.axes[rank++] = axis;
    }
  }
  if (rank == 0) block.axes[rank++] = {1, 0, 0};
  block.rank = rank;
}

void split(Block block, int64_t most_values, std::vector<Block> &blocks) {
  simplify(block);
  if (volume_of(block) <= most_values) return blocks.push_back(block);
  Block second = halve(block, 0);
  split(block, most_values, blocks), split(second, most_values, blocks);
}

// Calls `row(from, to)` for each index along the first `rank` axes.
template <typename Row>
void for_each_row(const Axis *axes, int rank, Address from, Address to, Row &&row) {
  if (rank == 0) return row(from, to);
  for (int64_t index = 0; index < axes->extent; ++index, from += axes->from, to += axes->to)
    for_each_row(axes + 1, rank - 1, from, to, row);
}

// A file's values need not be aligned.
template <typename T>
T value_at(Address address) {
  T value;
  std::memcpy(&value, pointer_to<const char>(address), sizeof value);
  return value;
}

[[noreturn]] void refuse_value() {
  throw std::runtime_error("A file's values do not fit the others' type.");
}

// Masks hold long runs of one value, so the last answer is kept.
template <typename Out>
class IdOf {
 public:
  IdOf(const Conversion &conversion, bool is_mapped)
      : conversion_(conversion), is_mapped_(is_mapped) {}

  Out operator()(double value) {
    if (value == last_) return id_;
    const std::vector<double> &keys = conversion_.keys;
    double id = std::rint(last_ = value);
    if (!(fabs(value - id) <= 1e-3)) refuse_value();
    auto key = std::ranges::lower_bound(keys, id);
    if (is_mapped_ && key != keys.end() && *key == id) id = conversion_.ids[key - keys.begin()];
    if ((id_ = narrow<Out>(id)) != id) refuse_value();
    return id_;
  }

 private:
  const Conversion &conversion_;
  bool is_mapped_;
  double last_ = NAN;
  Out id_ = 0;
};

template <typename In, typename Out, typename Convert>
void copy_row(Address from, Address to, const Axis axis, Convert &&convert) {
  auto copy = [&](int64_t from_step, int64_t to_step) {
    for (int64_t i = 0; i < axis.extent; ++i)
      *pointer_to<Out>(to + i * to_step) = convert(value_at<In>(from + i * from_step));
  };
  bool is_dense = axis.from == sizeof(In) && axis.to == sizeof(Out);
  is_dense ? copy(sizeof(In), sizeof(Out)) : copy(axis.from, axis.to);
}

using CopyRow = void(Address, Address, Axis, const Conversion &, const Request &);

template <typename In, typename Out>
void convert_row(Address from, Address to, Axis axis, const Conversion &conversion,
                 const Request &request) {
  if constexpr (std::is_same_v<Out, float>) {
    if (request.changes_values()) {
      const double slope = request.slope, intercept = request.intercept, nodata = request.nodata;
      return copy_row<In, Out>(from, to, axis, [=](In x) {
        double value = slope * widen<double>(x) + intercept;
        return value == nodata ? NAN : float(value);
      });
    }
  }
  if constexpr (std::is_integral_v<Out>) {
    const bool is_mapped = request.needs_ids && !conversion.keys.empty();
    if (is_mapped || !std::is_integral_v<In>) {
      IdOf<Out> id_of(conversion, is_mapped);
      return copy_row<In, Out>(from, to, axis, [&](In x) { return id_of(widen<double>(x)); });
    }
  }
  if constexpr (std::is_same_v<In, Out>) {
    if (axis.from == sizeof(In) && axis.to == sizeof(In)) {
      std::memcpy(pointer_to<char>(to), pointer_to<char>(from), axis.extent * sizeof(In));
    } else {
      copy_row<In, Out>(from, to, axis, [](In x) { return x; });
    }
  } else if constexpr (std::is_same_v<Out, float>) {
    copy_row<In, Out>(from, to, axis, [](In x) { return widen<float>(x); });
  } else if constexpr (std::is_integral_v<In> && std::is_integral_v<Out> && std::is_signed_v<Out>) {
    Out is_lost = 0;
    copy_row<In, Out>(from, to, axis, [&](In x) {
      is_lost |= (In(Out(x)) != x) | (std::is_unsigned_v<In> && Out(x) < 0);
      return Out(x);
    });
    if (is_lost) refuse_value();
  } else {
    refuse_value();
  }
}

// `block.offset` is an address here. Rows run along the output, but a transposition goes by tiles.
void copy_values(Block block, CopyRow *copy, const Conversion &conversion) {
  std::span axes(block.axes, block.rank);
  auto steps_of_output = [](const Axis &axis) { return -std::abs(axis.to); };
  bool is_transposed = !std::ranges::is_sorted(axes, {}, steps_of_output);
  if (is_transposed && volume_of(block) > kTileValues) {
    Block second = halve(block, std::ranges::max_element(axes, {}, &Axis::extent) - axes.begin());
    copy_values(block, copy, conversion);
    return copy_values(second, copy, conversion);
  }
  std::ranges::partial_sort(axes, axes.end(), {}, steps_of_output);
  // A row of a pixel's few channels would cost more than it does.
  if (block.rank > 1 && axes.back().extent <= 4) std::swap(axes.back(), axes[block.rank - 2]);
  for_each_row(
      block.axes, block.rank - 1, block.offset, block.output,
      [&](Address from, Address to) { copy(from, to, axes.back(), conversion, *block.request); });
}

// Reads the block's values, in runs along its last axes. It then describes the returned memory.
std::unique_ptr<char[]> gather(const File &file, Block &block, int size) {
  int outer = block.rank;
  int64_t run = size;
  for (; outer > 0 && block.axes[outer - 1].from - run <= kLongestGap; --outer)
    run += (block.axes[outer - 1].extent - 1) * block.axes[outer - 1].from;
  Axis runs[Request::kAxes];
  int64_t bytes = run;
  for (int index = outer - 1; index >= 0; bytes *= block.axes[index--].extent) {
    runs[index] = {block.axes[index].extent, block.axes[index].from, bytes};
    block.axes[index].from = bytes;
  }
  auto values = std::make_unique_for_overwrite<char[]>(bytes);
  for_each_row(runs, outer, block.offset, address_of(values.get()),
               [&](int64_t offset, Address to) { file.read(offset, run, pointer_to<char>(to)); });
  for (int64_t at = 0; block.request->is_swapped && at < bytes; at += size)
    std::reverse(&values[at], &values[at] + size);
  block.offset = address_of(values.get());
  return values;
}

}  // namespace

bool add_blocks(const Request &request, std::span<const int64_t> start,
                std::span<const int64_t> shape, Address output, Type type,
                std::vector<Block> &blocks) {
  Block block{&request, request.offset, output, int(shape.size())};
  bool is_whole = true;
  int64_t to = size_of(type), size = size_of(Type(request.type)), span = size;
  for (int index = block.rank - 1; index >= 0; to *= shape[index--]) {
    int64_t first = greater<int64_t>(start[index], 0), from = request.strides[index];
    int64_t extent = lesser(start[index] + shape[index], request.shape[index]) - first;
    if (extent <= 0) return false;
    is_whole &= extent == shape[index];
    block.offset += first * from, block.output += (first - start[index]) * to;
    block.axes[index] = {extent, from, to};
    if (from < 0) {  // the file is always read forwards
      block.offset += (extent - 1) * from, block.output += (extent - 1) * to;
      block.axes[index] = {extent, -from, -to};
    }
    span += (extent - 1) * std::abs(from);
  }
  if (request.codec != Codec::kRaw || block.offset < 0 || block.offset + span > request.size)
    throw std::runtime_error("A file does not hold the values that are asked for.");
  std::ranges::stable_sort(std::span(block.axes, block.rank), std::greater(), &Axis::from);
  split(block, kBlockBytes / size, blocks);
  return is_whole;
}

void copy_block(Block block, const Conversion &conversion) {
  const Request &request = *block.request;
  const Type type = Type(request.type);
  const bool is_mapped = request.needs_ids && !conversion.keys.empty();
  const int size = size_of(type);
  File file(request);
  const Axis &first = block.axes[0];
  if (block.rank == 1 && first.from == size && first.to == size && type == conversion.type &&
      !is_mapped && !request.is_swapped && !request.changes_values())
    return file.read(block.offset, first.extent * size, pointer_to<char>(block.output));
  std::unique_ptr<char[]> values;
  if (file.content() && !request.is_swapped) {
    block.offset += address_of(file.content());
  } else {
    values = gather(file, block, size);
  }
  CopyRow *copy = visit_any_type(type, [&]<typename In>(In) {
    return visit_type(conversion.type,
                      []<typename Out>(Out) -> CopyRow * { return convert_row<In, Out>; });
  });
  copy_values(block, copy, conversion);
}

}  // namespace dali_norm::files
