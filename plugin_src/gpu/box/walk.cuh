// A block's boxes, and a thread's place in each of them.
#pragma once

#include "gpu/box/reading.cuh"
#include "gpu/box/work.h"
#include "gpu/common/async_copy.cuh"
#include "gpu/common/divisor.cuh"
#include "gpu/common/launch.cuh"

namespace dali_norm::gpu {

// A *track* is what has a stride along each axis: an operand's address, or a group's number.
constexpr int kGroupTrack = kOperands, kTracks = kOperands + 1;

__device__ inline int64_t stride_of(const BoxAxis &axis, int track) {
  return track == kGroupTrack ? axis.group_stride : axis.stride[track];
}

// Worked out once, in shared memory, so that going to the next box costs a thread one addition.
struct Route {
  // Beside a bit for each axis along which the box overhangs the sample.
  static constexpr unsigned kSlotEdge = 1 << kBoxRank, kTurnEdge = 2 * kSlotEdge;

  struct alignas(16) Steps {
    int64_t slot, turn;
  };

  BoxWork work;
  Steps steps[kTracks];
  int64_t origins[kTracks][kMostBoxes];
  unsigned edges[kMostBoxes];

  __device__ void find_steps(int track) {
    const Boxes &view = work.view;
    steps[track] = {};
    if (view.slot_axis != kNoAxis)
      steps[track].slot = view.slot_pitch() * stride_of(view.axes[view.slot_axis], track);
    if (view.turn_axis != kNoAxis)
      steps[track].turn = view.turn_pitch() * stride_of(view.axes[view.turn_axis], track);
  }

  __device__ void locate(int box, unsigned column, unsigned level) {
    const Boxes &view = work.view;
    PerOperand at = view.start;
    int64_t group = 0;
    unsigned overhangs = 0;
#pragma unroll 1
    for (int index = 0; index < view.rank; ++index) {
      const BoxAxis &axis = view.axes[index];
      unsigned own = 0;
      if (axis.boxes > 1) {
        unsigned whole = axis.is_reduced() ? level : column, outer = whole / axis.boxes;
        own = whole - outer * axis.boxes;
        level = axis.is_reduced() ? outer : level, column = axis.is_reduced() ? column : outer;
        int64_t first = int64_t{own} * axis.box;
        at.advance(axis.stride, first), group += first * axis.group_stride;
      }
      if (own + 1 == axis.boxes && axis.last_box < axis.box)
        overhangs |= 1 << index | (index == view.slot_axis ? kSlotEdge : 0) |
                     (index == view.turn_axis ? kTurnEdge : 0);
    }
#pragma unroll
    for (int operand = 0; operand < kOperands; ++operand) origins[operand][box] = at[operand];
    origins[kGroupTrack][box] = group, edges[box] = overhangs;
  }
};

// One of a column's groups.
struct Group {
  PerOperand at;
  int64_t number;
  bool exists;
};

// A second pass runs backwards: what the first read last is still in L2.
enum class Direction { kForwards, kBackwards };

// The forms, as the kernels see them.
struct Lean {
  using Real = float;
  static constexpr bool kTakesAll = false;
  static constexpr int kBlocks = resident_blocks(Form::kLean);
};
struct Full {
  using Real = float;
  static constexpr bool kTakesAll = true;
  static constexpr int kBlocks = resident_blocks(Form::kFull);
};
struct Wide : Full {
  using Real = double;
};

template <typename Visitor>
void visit_form(Form form, const Visitor &visitor) {
  form == Form::kLean ? visitor(Lean{}) : form == Form::kFull ? visitor(Full{}) : visitor(Wide{});
}

// Boxes are numbered from 0 within the block, column after column.
class Walk {
 public:
  // The whole block makes one.
  template <typename KernelForm>
  __device__ Walk(KernelForm, const Table<BoxWork> &table, const Settings &settings,
                  Direction direction = Direction::kForwards)
      : settings(settings), weighted(KernelForm::kTakesAll && settings.weighted) {
    bool backwards = direction == Direction::kBackwards;
    unsigned block = backwards ? gridDim.x - 1 - blockIdx.x : blockIdx.x;
    table.fetch_owner(block, route().work);
    block -= unsigned(work().first_block);
    unsigned bundles = divide_up<unsigned>(view().columns, work().block_columns);
    slice = block / bundles;
    int column = (block - slice * bundles) * work().block_columns,
        level = slice * work().block_depth;
    depth = lesser(work().block_depth, view().depth - level);
    boxes = depth * lesser(work().block_columns, view().columns - column);
    if (int box = threadIdx.x; box < boxes) {
      int turn = backwards ? boxes - 1 - box : box, outer = SmallDivisor(depth).divide(turn);
      route().locate(box, column + outer, level + turn - outer * depth);
    } else if (box >= kBoxThreads - kTracks) {
      route().find_steps(kBoxThreads - 1 - box);
    }
    take_seat();
    __syncthreads();
  }

  __device__ static const BoxWork &work() { return route().work; }
  __device__ static const Boxes &view() { return route().work.view; }

  __device__ unsigned present(int box) const {
    unsigned edges = route().edges[box];
    if (edges & outside_) return 0;
    return (edges & Route::kSlotEdge ? edge_masks_ : ~0u) &
           (edges & Route::kTurnEdge ? edge_masks_ >> 16 : ~0u) & seated_;
  }

  // The same for a box of whole groups, even empty ones. The slots are along a kept axis.
  __device__ unsigned slots_with_groups(int box) const {
    unsigned edges = route().edges[box];
    if (edges & outside_ & view().kept_axes) return 0;
    return (edges & Route::kSlotEdge ? edge_masks_ : ~0u) & seated_;
  }

  __device__ Spot spot(int track, int box, unsigned present) const {
    Route::Steps steps = route().steps[track];
    int64_t offset = track <= kWeights ? offsets_[track] : offset_of(track);
    return {route().origins[track][box] + offset, steps.slot, steps.turn, present,
            bool(view().packed >> track & 1)};
  }

  // Asks L2 for a later box. Each thread names one of its values, and neighbours different ones.
  __device__ void prefetch(int box) const {
    int turn = threadIdx.x % kTurns, slot = threadIdx.x / kTurns % kSlots;
    if (box >= boxes || !has(present(box), slot, turn)) return;
    auto ask = [&](int operand) {
      Spot at = spot(operand, box, 0);
      prefetch_to_l2(at.first + slot * at.slot_step + turn * at.turn_step);
    };
    ask(kInput);
    if (weighted) ask(kWeights);
  }

  // As `read_selected` does.
  template <Read kRead>
  __device__ unsigned read(int box, Words &input) const {
    bool is_noted = weighted && noted_masks && kRead == Read::kLast;
    unsigned selected = read_selected<kRead>(
        spot(kInput, box, present(box)), settings, weighted && !is_noted,
        [&] { return spot(kWeights, box, present(box)); }, input);
    if (is_noted) return noted_masks[box];
    if (weighted && noted_masks) noted_masks[box] = selected;
    return selected;
  }

  template <Read kRead, typename Value>
  __device__ unsigned read(int box, Chunk<Value> &x) const {
    Words input;
    unsigned selected = read<kRead>(box, input);
    input.decode(settings.type[kInput], x);
    return selected;
  }

  __device__ void write(int box, const Words &output) const {
    output.store(spot(kOutput, box, present(box)), size_of(settings.type[kOutput]));
  }

  __device__ static Address origin(int operand, int box) { return route().origins[operand][box]; }
  __device__ static int extent(int axis, int box) {
    return route().edges[box] >> axis & 1 ? view().axes[axis].last_box : view().axes[axis].box;
  }

  // A box's groups are numbered team by team, and then slot by slot.
  __device__ int group_of(int slot) const {
    return team + (view().kept_slots > 1 ? slot * view().teams : 0);
  }

  __device__ static Group group(int box, int index) {
    Group group{{}, route().origins[kGroupTrack][box], true};
#pragma unroll
    for (int operand = kMean; operand < kOperands; ++operand)
      group.at[operand] = route().origins[operand][box];
    int slot = SmallDivisor(view().teams).divide(index), rest = index - slot * view().teams;
#pragma unroll 1
    for (int index = 0; index < view().rank; ++index) {
      const BoxAxis &axis = view().axes[index];
      if (axis.is_reduced() || axis.box == 1) continue;
      int outer = SmallDivisor(axis.threads).divide(rest);
      int own = (rest - outer * axis.threads) * view().thread_pitch(index);
      if (index == view().slot_axis) own += slot * view().slot_pitch();
      group.at.advance(axis.stride, own), group.number += own * axis.group_stride;
      group.exists &= own < axis.last_box || !(route().edges[box] >> index & 1);
      rest = outer;
    }
    return group;
  }

  __device__ bool is_seated() const { return seated_; }

  const Settings &settings;
  const bool weighted;
  int slice, depth, boxes;  // the block's
  int team = 0, lane = 0;
  // A kernel that reads its boxes twice may lend room for each one's mask, which is then loaded
  // once.
  uint16_t *noted_masks = nullptr;

 private:
  __device__ static Route &route() {
    __shared__ Route route;
    return route;
  }

  __device__ void take_seat() {
    int rest = threadIdx.x, slot_room = 0, turn_room = 0;
#pragma unroll 1
    for (int index = 0, teams = 1, lanes = 1; index < view().rank; ++index) {
      const BoxAxis &axis = view().axes[index];
      if (axis.box == 1 && axis.last_box == 1) continue;
      int outer = SmallDivisor(axis.threads).divide(rest), own = rest - outer * axis.threads;
      if (axis.is_reduced()) {
        lane += own * lanes, lanes *= axis.threads;
      } else {
        team += own * teams, teams *= axis.threads;
      }
      int position = own * view().thread_pitch(index), room = axis.last_box - position;
#pragma unroll
      for (int operand = 0; operand <= kWeights; ++operand)
        offsets_[operand] += position * axis.stride[operand];
      outside_ |= unsigned{room <= 0} << index;
      if (index == view().slot_axis) slot_room = room;
      if (index == view().turn_axis) turn_room = room;
      rest = outer;
    }
    bool has_slots = view().slot_axis != kNoAxis, has_turns = view().turn_axis != kNoAxis;
    seated_ = rest > 0
                  ? 0
                  : (has_slots ? kWholeChunk : kFirstSlot) & (has_turns ? kWholeChunk : kFirstTurn);
    // The turns of a slot that starts so far before the sample's edge.
    SmallDivisor turn_pitch(has_turns ? view().turn_pitch() : 1);
    auto turns_within = [&](int room) {
      return bits_below(lesser(turn_pitch.divide(greater(room, 0) + turn_pitch - 1), kTurns));
    };
    int slot_pitch = has_slots ? view().slot_pitch() : 0;
    bool is_shared = view().slot_axis == view().turn_axis;
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) {
      unsigned slots = slot * slot_pitch < slot_room ? kFirstSlot : 0;
      unsigned turns = turns_within(turn_room - (is_shared ? slot * slot_pitch : 0));
      edge_masks_ |= (slots | turns << 16) << slot * kTurns;
    }
  }

  // What few calls need gets no registers.
  __device__ static int64_t offset_of(int track) {
    int64_t offset = 0;
#pragma unroll 1
    for (int index = 0, rest = threadIdx.x; rest > 0 && index < view().rank; ++index) {
      const BoxAxis &axis = view().axes[index];
      int outer = SmallDivisor(axis.threads).divide(rest);
      offset += (rest - outer * axis.threads) * view().thread_pitch(index) * stride_of(axis, track);
      rest = outer;
    }
    return offset;
  }

  int64_t offsets_[kWeights + 1] = {};
  unsigned seated_;          // the values that it has in a whole box
  unsigned outside_ = 0;     // a bit for each axis whose last box ends before the thread
  unsigned edge_masks_ = 0;  // those in the slot axis's last box, and above them the turn axis's
};

inline Grid grid_of(const BoxLaunch &boxes) {
  return {boxes.table.blocks, kBoxThreads, boxes.shared_bytes};
}

}  // namespace dali_norm::gpu
