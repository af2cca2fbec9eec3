// Cuts a sample of any axes and strides into boxes that fit in shared memory, and shares a box out
// among a block's threads. Pure functions, with no CUDA calls.
#pragma once

#include <span>
#include <vector>

#include "core/job.h"
#include "gpu/limits.h"

namespace dali_norm::gpu {

constexpr int kBoxThreads = 256, kBoxesPerMultiprocessor = 3;
constexpr int kBoxRank = kMaxRank + 1;  // the copies of a sample are an axis too
// The input and weights pass through shared memory, and so does an output that threads would
// scatter. Parameters are read where they are.
constexpr int kStaged = kWeights + 1;
// A thread loops along three axes at most, and takes its values in chunks along the first.
constexpr int kLoops = 3, kNoLoop = -1;
// Up to this size, one thread takes whole groups, a chunk of them at a time.
constexpr int kShortGroup = 16;
// Shared memory starts with what a block knows of its boxes. Then come the kernel's own bytes.
constexpr int kQueueBytes = 3584;

struct BoxAxis : Axis {
  int64_t group_stride;       // 0 where the axis is reduced
  int box, boxes;             // a box's extent, and how many boxes the axis has
  int boxes_inside;           // from one box to the next along this axis, in their numbering
  int threads;                // equal to `box`, but along a loop
  int local_stride[kStaged];  // in shared memory; for a direct output, in global memory
  unsigned run_of;            // bit o is set where operand o's rows run along this axis

  DN_SHARED bool is_reduced() const { return group_stride == 0; }
};

// A *column* is the boxes that hold the same groups, and `depth` is their number.
//
// Each operand's part of a box is copied in *rows*. Shared strides equal global ones modulo 16, so
// a row of any alignment moves in 16-byte pieces, and an element's place is a plain sum of strides.
struct Boxes {
  PerOperand start;
  BoxAxis axes[kBoxRank];  // from the input's innermost
  int rank, columns, depth;
  int loops[kLoops];
  int teams, lanes;     // groups that a block's threads are on at once, and threads on each
  int size[kStaged];    // of an element; 0 if the operand is not staged
  int origin[kStaged];  // in shared memory, of a box whose first element is aligned
  int shared_bytes, writes_directly;

  int64_t groups() const;
  int64_t group_size() const;
  bool has_short_groups() const;
  bool varies_within_groups(Operand operand) const;
};

// One for each sample, or for each of its copies where those cannot be an axis.
std::vector<Boxes> view_as_boxes(std::span<const Sample> samples, const Settings &settings);
// For a pass in which every element has parameters of its own.
void join_groups(Boxes &view);

enum class BoxAccess { kRead, kReadAndWrite };

// Plans the boxes of one launch. `reserved` is the size of the kernel's own shared memory.
class BoxPlanner {
 public:
  BoxPlanner(std::span<const Boxes> batch, const Settings &settings, BoxAccess access, int reserved,
             const DeviceLimits &limits);

  // A team of threads takes each of a box's groups.
  Boxes for_teams(const Boxes &view, int most_groups = kBoxThreads) const;
  // A thread takes whole groups, which have two axes at most.
  Boxes for_short_groups(const Boxes &view) const;

  int resident_blocks() const { return resident_blocks_; }

 private:
  template <typename Shape>
  Boxes fitted(const Boxes &view, bool stages_output, const Shape &shape) const;

  int size_[kStaged];
  int reserved_, bytes_, resident_blocks_;
  int64_t most_elements_;  // so that there are boxes enough for all
};

}  // namespace dali_norm::gpu
