#include "gpu/box/plan.h"

#include <algorithm>
#include <climits>
#include <cstdlib>
#include <numeric>
#include <stdexcept>

#include "gpu/common/chunk.h"

namespace dali_norm::gpu {
namespace {

constexpr int kMaxBoxBytes = 64 << 10, kMinBoxBytes = 12 << 10;
constexpr int kMinBoxElements = 32 * kBoxThreads;
constexpr int kSectorBytes = 32, kWantedRowBytes = 128;
// Along a shorter axis, a thread's chunks would be mostly empty.
constexpr int kLongAxis = 32;
constexpr int kSharingChannels = 4;
// Writing through shared memory costs more than stores of this many adjacent bytes.
constexpr int kDirectBytes = 16;

std::span<BoxAxis> axes_of(Boxes &view) { return {view.axes, size_t(view.rank)}; }
std::span<const BoxAxis> axes_of(const Boxes &view) { return {view.axes, size_t(view.rank)}; }

// The axes that an operand varies along, from its innermost.
class AxisOrder {
 public:
  AxisOrder(const Boxes &view, int operand) {
    auto stride = [&](int axis) { return std::abs(view.axes[axis].stride[operand]); };
    for (int axis = 0; axis < view.rank; ++axis) {
      if (stride(axis) == 0) continue;
      int at = count_++;
      for (; at > 0 && stride(axes_[at - 1]) > stride(axis); --at) axes_[at] = axes_[at - 1];
      axes_[at] = axis;
    }
  }
  const int *begin() const { return axes_; }
  const int *end() const { return axes_ + count_; }

 private:
  int axes_[kBoxRank], count_ = 0;
};

// The innermost long axis among the reduced or the kept ones, or else their longest.
int chunk_axis(const Boxes &view, bool reduced) {
  int best = kNoLoop;
  for (int axis = 0; axis < view.rank; ++axis) {
    if (view.axes[axis].is_reduced() != reduced) continue;
    if (view.axes[axis].extent >= kLongAxis) return axis;
    if (best == kNoLoop || view.axes[axis].extent > view.axes[best].extent) best = axis;
  }
  return best;
}

// Grows a box from one element, as far as its capacity and the block's threads allow.
class Grower {
 public:
  Grower(Boxes &view, int64_t capacity, int most_groups, bool chunks_are_reduced)
      : view_(view), capacity_(capacity), most_groups_(most_groups) {
    std::ranges::fill(view.loops, kNoLoop);
    view.loops[0] = chunk_axis(view, chunks_are_reduced);
    for (int axis = 0, loop = 1; axis < view.rank; ++axis) {
      view.axes[axis] = {view.axes[axis], view.axes[axis].group_stride, /*box=*/1};
      if (view.axes[axis].is_reduced() && axis != view.loops[0] && loop < kLoops)
        view.loops[loop++] = axis;
    }
  }

  void extend(int index, int64_t wanted = INT_MAX) {
    if (index == kNoLoop) return;
    BoxAxis &axis = view_.axes[index];
    bool spreads = std::ranges::find(view_.loops, index) == std::end(view_.loops);
    int64_t box = std::min({wanted, axis.extent, capacity_ * axis.box / volume_});
    if (spreads) box = std::min(box, kBoxThreads * axis.box / threads_);
    if (spreads && !axis.is_reduced()) box = std::min(box, most_groups_ * axis.box / groups_);
    if (box <= axis.box) return;
    volume_ = volume_ / axis.box * box;
    if (spreads) threads_ = threads_ / axis.box * box;
    if (spreads && !axis.is_reduced()) groups_ = groups_ / axis.box * box;
    axis.box = int(box);
  }

  void extend_all(bool reduced) {
    for (int axis = 0; axis < view_.rank; ++axis) {
      if (view_.axes[axis].is_reduced() == reduced) extend(axis);
    }
  }

  // Weights that serve several channels are read once for a few of them.
  void share_weights() {
    for (int axis = 0; view_.size[kWeights] && axis < view_.rank; ++axis) {
      if (view_.axes[axis].stride[kWeights] == 0) extend(axis, kSharingChannels);
    }
  }

  // Input and output take turns, since a change of layout sets them against each other.
  void lengthen_rows(int wanted_bytes) {
    AxisOrder orders[] = {{view_, kInput}, {view_, kOutput}};
    for (int bytes = kSectorBytes / 4; bytes <= wanted_bytes; bytes *= 2) {
      for (int operand : {kInput, kOutput}) {
        if (!view_.size[operand]) continue;
        for (int index : orders[operand]) {
          const BoxAxis &axis = view_.axes[index];
          extend(index, divide_up<int64_t>(bytes, std::abs(axis.stride[operand])));
          if (axis.box < axis.extent) break;
        }
      }
    }
  }

 private:
  Boxes &view_;
  int64_t capacity_, most_groups_, volume_ = 1, threads_ = 1, groups_ = 1;
};

// Makes an axis's boxes alike, and cuts them at whole sectors and chunks where that costs little.
void even_out(Boxes &view, int index) {
  BoxAxis &axis = view.axes[index];
  if (axis.box >= axis.extent) return;
  int unit = index == view.loops[0] ? kChunk : 1;
  for (int operand : {kInput, kOutput}) {
    int64_t stride = std::abs(axis.stride[operand]);
    if (view.size[operand] && stride < kWantedRowBytes)
      unit = std::max(unit, kSectorBytes / std::gcd(kSectorBytes, int(stride)));
  }
  while (unit > 1 && axis.box % unit * 4 > axis.box) unit /= 2;
  int64_t boxes = divide_up(axis.extent, axis.box / unit * unit);
  axis.box = int(round_up(divide_up(axis.extent, boxes), unit));
}

// Sets an operand's shared strides and its origin, from `offset` on. Returns where it ends.
int lay_out(Boxes &view, int operand, int offset) {
  int span = view.size[operand], before_origin = 0;
  bool in_run = true;
  for (int index : AxisOrder(view, operand)) {
    BoxAxis &axis = view.axes[index];
    if (axis.box == 1) continue;
    int64_t stride = axis.stride[operand];
    // Reading may take in a small gap. Rows that are a multiple of 32 bytes apart are kept
    // separate and padded, which spreads them over the banks.
    in_run &= operand == kOutput ? std::abs(stride) == span : stride > 0 && stride <= span + 16;
    in_run &= stride % 32 != 0;
    int pitch = span + 15 + int((stride - span - 15) & 15);
    axis.local_stride[operand] = in_run ? int(stride) : pitch % 32 ? pitch : pitch + 16;
    axis.run_of |= unsigned{in_run} << operand;
    int reach = (axis.box - 1) * axis.local_stride[operand];
    span += std::abs(reach), before_origin += std::max(-reach, 0);
  }
  view.origin[operand] = offset + round_up(before_origin, 16);
  return view.origin[operand] + round_up(span - before_origin + 15, 16);
}

// Neighbouring threads follow the input, so the loops inside the chunks' axis get theirs first.
void share_out(Boxes &view, int loops) {
  int left = kBoxThreads;
  for (int index = 0; index < view.rank; ++index) {
    BoxAxis &axis = view.axes[index];
    axis.threads = std::ranges::count(view.loops, index) ? 1 : axis.box;
    left /= axis.threads;
  }
  auto give = [&](int index, int pieces, int most) {
    left /= view.axes[index].threads = divide_up(pieces, divide_up(pieces, most));
  };
  int line = view.loops[0], outer_lines = 1;
  std::span<const int> others(view.loops + 1, loops - 1);
  for (int index : others) {
    if (index > line) outer_lines *= view.axes[index].box;
    if (index != kNoLoop && index < line) give(index, view.axes[index].box, left);
  }
  if (line != kNoLoop) {
    int chunks = divide_up(view.axes[line].box, kChunk), best = std::min(left, chunks);
    auto rounds = [&](int ways) {
      return divide_up(chunks, ways) * divide_up(outer_lines, left / ways);
    };
    for (int turns = 2; turns <= 4; ++turns) {
      if (int ways = std::min(left, divide_up(chunks, turns)); rounds(ways) < rounds(best))
        best = ways;
    }
    // Each turn of a direct output's innermost loop should start on a sector.
    int64_t stride = view.axes[line].stride[kOutput];
    int unit =
        view.writes_directly ? kSectorBytes / int(std::gcd<int64_t>(kSectorBytes, stride)) : 1;
    int even = round_up(divide_up(chunks, divide_up(chunks, best)), unit);
    left /= view.axes[line].threads = even <= best       ? even
                                      : best >= 2 * unit ? best - best % unit
                                                         : best;
  }
  for (int index : others) {
    if (index > line) give(index, view.axes[index].box, left);
  }
}

// Whether neighbouring threads write neighbouring bytes, at 32-bit offsets. If so, sets the
// strides.
bool write_directly(Boxes &view, int size) {
  int64_t adjacent = size, span = 0;
  bool joined = true;
  for (BoxAxis &axis : axes_of(view)) {
    if (axis.box == 1) continue;
    int64_t stride = std::abs(axis.stride[kOutput]);
    span += axis.box * stride;
    axis.local_stride[kOutput] = int(axis.stride[kOutput]);
    if ((joined &= stride == adjacent)) adjacent *= axis.threads;
  }
  return adjacent >= kDirectBytes && span < INT_MAX / 2;
}

void count_boxes(Boxes &view) {
  int64_t columns = 1, depth = 1;
  view.teams = view.lanes = 1;
  for (BoxAxis &axis : axes_of(view)) {
    int64_t &total = axis.is_reduced() ? depth : columns;
    int64_t boxes = std::max<int64_t>(divide_up(axis.extent, axis.box), 1);
    axis.boxes = int(boxes), axis.boxes_inside = int(total);
    if ((total *= boxes) > INT_MAX / 2)
      throw std::invalid_argument("The batch is too large for one GPU launch.");
    (axis.is_reduced() ? view.lanes : view.teams) *= axis.threads;
  }
  view.columns = int(columns), view.depth = int(depth);
}

void append(Boxes &view, const Axis &axis, bool reduced) {
  view.axes[view.rank] = {axis, reduced ? 0 : view.groups()};
  ++view.rank;
}

bool copies_are_an_axis(const Sample &sample, int64_t groups, const Settings &settings) {
  const PerOperand &step = sample.copy_stride;
  // Statistics are written by their groups' numbers.
  if (!settings.normalizes) {
    int64_t bytes = groups * sizeof(float);
    return settings.pooled ||
           (step[kOutput] == bytes && (!sample.start[kSpread] || step[kSpread] == bytes));
  }
  return !settings.pooled || (step[kMean] == 0 && step[kSpread] == 0);
}

}  // namespace

int64_t Boxes::groups() const {
  int64_t product = 1;
  for (const BoxAxis &axis : axes_of(*this)) product *= axis.is_reduced() ? 1 : axis.extent;
  return product;
}

int64_t Boxes::group_size() const {
  int64_t product = 1;
  for (const BoxAxis &axis : axes_of(*this)) product *= axis.is_reduced() ? axis.extent : 1;
  return product;
}

bool Boxes::has_short_groups() const {
  int64_t size = group_size();
  return size > 0 && size <= kShortGroup &&
         std::ranges::count_if(axes_of(*this), &BoxAxis::is_reduced) < kLoops;
}

bool Boxes::varies_within_groups(Operand operand) const {
  return std::ranges::any_of(axes_of(*this), [&](const BoxAxis &axis) {
    return axis.is_reduced() && axis.stride[operand] != 0;
  });
}

std::vector<Boxes> view_as_boxes(std::span<const Sample> samples, const Settings &settings) {
  // With nothing to compute, a group is the elements that share all their parameters.
  auto is_reduced = [&](const PerOperand &stride, bool reduced) {
    return settings.reduces()
               ? reduced
               : !(stride[kMean] | stride[kSpread] | stride[kScale] | stride[kShift]);
  };
  std::vector<Boxes> views;
  views.reserve(samples.size());
  for (const Sample &sample : samples) {
    Boxes view{sample.start};
    for (int axis = sample.rank - 1; axis >= 0; --axis)
      append(view, sample.axes[axis],
             is_reduced(sample.axes[axis].stride, sample.is_reduced(axis)));
    int copies = sample.copies;
    if (copies > 1 && copies_are_an_axis(sample, view.groups(), settings)) {
      append(view, {copies, sample.copy_stride}, is_reduced(sample.copy_stride, settings.pooled));
      copies = 1;
    }
    for (int copy = 0; copy < copies; ++copy)
      views.emplace_back(view).start = sample.start_of(copy);
  }
  return views;
}

void join_groups(Boxes &view) {
  for (BoxAxis &axis : axes_of(view)) axis.group_stride = 0;
}

BoxPlanner::BoxPlanner(std::span<const Boxes> batch, const Settings &settings, BoxAccess access,
                       int reserved, const DeviceLimits &limits)
    : size_{size_of(settings.type[kInput]),
            access == BoxAccess::kRead ? 0 : size_of(settings.type[kOutput]),
            settings.weighted ? size_of(settings.type[kWeights]) : 0},
      reserved_(kQueueBytes + reserved) {
  int blocks = kBoxesPerMultiprocessor;
  while (blocks > 1 && limits.shared_bytes_for_each(blocks) < reserved_ + kMinBoxBytes) --blocks;
  resident_blocks_ = blocks * limits.multiprocessors;
  int64_t elements = 0;
  for (const Boxes &view : batch) elements += view.groups() * view.group_size();
  most_elements_ = std::max<int64_t>(elements / (2 * resident_blocks_), kMinBoxElements);
  bytes_ = std::min(kMaxBoxBytes, limits.shared_bytes_for_each(blocks) - reserved_);
}

// Padding is known only once a box has its shape, so one that turns out too large is grown again.
template <typename Shape>
Boxes BoxPlanner::fitted(const Boxes &unplanned, bool stages_output, const Shape &shape) const {
  int output_size = stages_output ? size_[kOutput] : 0;
  double weights_size = size_[kWeights];
  for (const BoxAxis &axis : axes_of(unplanned))
    weights_size /=
        axis.stride[kWeights] ? 1 : std::clamp<int64_t>(axis.extent, 1, kSharingChannels);
  int64_t capacity = std::min<int64_t>(
      bytes_ * 15 / 16 / (size_[kInput] + output_size + weights_size), most_elements_);
  while (true) {
    Boxes view = unplanned;
    std::ranges::copy(size_, view.size);
    shape(view, capacity);
    int64_t volume = 1;
    for (int axis = 0; axis < view.rank; ++axis)
      even_out(view, axis), volume *= view.axes[axis].box;
    view.shared_bytes = reserved_, view.size[kOutput] = output_size;
    view.writes_directly = size_[kOutput] && !stages_output;
    for (int operand = 0; operand < kStaged; ++operand) {
      if (view.size[operand]) view.shared_bytes = lay_out(view, operand, view.shared_bytes);
    }
    if (view.shared_bytes <= reserved_ + bytes_) return view;
    capacity = volume * bytes_ / (view.shared_bytes - reserved_);
  }
}

Boxes BoxPlanner::for_teams(const Boxes &unplanned, int most_groups) const {
  // Shorter rows are worth it where they keep a column within a box or two.
  int64_t column_bytes = unplanned.group_size() * kWantedRowBytes;
  int row_bytes =
      column_bytes > bytes_ && column_bytes < 4 * bytes_ ? kWantedRowBytes / 2 : kWantedRowBytes;
  auto plan = [&](bool stages_output) {
    Boxes view = fitted(unplanned, stages_output, [&](Boxes &view, int64_t capacity) {
      Grower grower(view, capacity, most_groups, /*chunks_are_reduced=*/true);
      grower.extend(view.loops[0], 2 * kChunk);
      grower.lengthen_rows(row_bytes);
      grower.share_weights();
      grower.extend(view.loops[0], kLongAxis);
      grower.extend_all(/*reduced=*/true);
      grower.extend_all(/*reduced=*/false);
    });
    share_out(view, kLoops);
    count_boxes(view);
    return view;
  };
  Boxes view = plan(/*stages_output=*/false);
  return !view.writes_directly || write_directly(view, size_[kOutput])
             ? view
             : plan(/*stages_output=*/true);
}

Boxes BoxPlanner::for_short_groups(const Boxes &unplanned) const {
  Boxes view = fitted(unplanned, /*stages_output=*/true, [&](Boxes &view, int64_t capacity) {
    Grower grower(view, capacity, kBoxThreads, /*chunks_are_reduced=*/false);
    grower.extend_all(/*reduced=*/true);
    grower.extend(view.loops[0], kChunk);
    grower.lengthen_rows(kWantedRowBytes);
    grower.extend_all(/*reduced=*/false);
  });
  share_out(view, 1);
  count_boxes(view);
  return view;
}

}  // namespace dali_norm::gpu
