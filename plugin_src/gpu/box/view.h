// A sample as the box kernels see it: any axes and strides, cut into boxes.
#pragma once

#include <span>
#include <vector>

#include "core/job.h"

namespace dali_norm::gpu {

// A *box* is what a block's threads hold in registers at once. Each has a *chunk* of it: four
// *slots* along one axis, in four *turns* along a reduced one, which may be the same. A slot stays
// on one group.
constexpr int kBoxThreads = 256, kSlots = 4, kTurns = 4;
constexpr int kBoxRank = kMaxRank + 1;  // the copies of a sample are an axis too
constexpr int kNoAxis = -1;
constexpr int kSectorBytes = 32;    // the least that memory moves
constexpr int kExchangeBytes = 32;  // in shared memory, for each group of each lane
// Up to this size, a group fits in one chunk.
constexpr int kShortGroup = kSlots * kTurns;

// Whether slots that are `stride` apart make an aligned vector of `bytes`-sized elements. `offsets`
// is the start and all other strides, or-ed together.
inline bool slots_are_a_vector(int64_t stride, int bytes, int64_t offsets) {
  return stride == bytes && bytes <= 4 && offsets % (kSlots * bytes) == 0;
}

struct BoxAxis : Axis {
  int64_t group_stride;  // 0 where the axis is reduced
  int threads;
  int box, boxes, last_box;  // a box's extent, their number, and the extent of the last

  DN_SHARED bool is_reduced() const { return group_stride == 0; }
  bool operator==(const BoxAxis &) const = default;
};

// A *column* is the boxes that hold the same groups, and `depth` is their number. A *team* is the
// threads on the same groups, and `lanes` is their number.
struct Boxes {
  PerOperand start;
  BoxAxis axes[kBoxRank];  // threads are numbered along the first, then the second, and so on
  int rank, columns, depth;
  int teams, lanes;
  int slot_axis, turn_axis;
  // A *transposed* box lies along axis 0 and this one. It is read along the former, and passes
  // through shared memory to be written along the latter.
  int written_axis, unused;
  int kept_slots;  // groups that a team is on: one for each slot, or one for all
  // Bit o is set where operand o's slots are an aligned vector. With any bit set, a thread's slots
  // are neighbours; otherwise those of neighbouring threads are.
  unsigned packed;
  uint16_t kept_axes;  // a bit for each
  uint16_t varying;    // bit o is set where operand o has a stride

  DN_SHARED int groups_in_box() const { return teams * kept_slots; }
  DN_SHARED bool is_transposed() const { return written_axis != kNoAxis; }
  // Of its rows in shared memory, in words. An odd number spreads a column over the banks.
  DN_SHARED int transposed_pitch() const { return axes[written_axis].box | 1; }
  // In elements along their axes.
  DN_SHARED int thread_pitch(int axis) const { return axis == 0 && packed ? kSlots : 1; }
  DN_SHARED int slot_pitch() const { return packed ? 1 : axes[slot_axis].threads; }
  DN_SHARED int turn_pitch() const { return axes[turn_axis].box / kTurns; }

  std::span<BoxAxis> used_axes() { return {axes, size_t(rank)}; }
  std::span<const BoxAxis> used_axes() const { return {axes, size_t(rank)}; }
  int shared_bytes() const;
  int64_t groups() const;
  int64_t group_size() const;
  bool varies_within_groups(Operand operand) const;
  bool operator==(const Boxes &) const = default;
};

// One for each sample, or for each of its copies where those cannot be an axis. They are not cut
// yet, and their axes run from the input's innermost.
std::vector<Boxes> view_as_boxes(std::span<const Sample> samples, const Settings &settings);
// For a pass in which every element has parameters of its own.
void join_groups(Boxes &view);

}  // namespace dali_norm::gpu
