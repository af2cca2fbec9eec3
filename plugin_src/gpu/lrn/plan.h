// Cuts an LRN sample into passes and strips. Pure functions, with no CUDA calls.
#pragma once

#include <vector>

#include "core/lrn.h"

namespace dali_norm::gpu {

constexpr int kLrnThreads = 256;
constexpr int kStripRows = 16;
// Rows this far above and below a strip stay in registers.
constexpr int kNearRows = 4;

// One pass: a sample seen as planes of rows, with a vertical window, a horizontal one, or both.
//
// A row is `positions` x `step` elements, and its positions fall into segments that the window does
// not cross. The planes' rows are laid end to end, so that narrow ones fill a block too. A block
// takes `strips` strips of kStripRows rows, `span` positions and `lanes` of the elements at each
// position: a column of the strip per thread.
//
// A few long segments with no vertical window are *folded*. Each is then a plane, whose rows are
// one block wide and overlap by the window's reach.
struct Strips {
  int64_t plane_size, rows, row_size;
  int64_t all_positions;  // in a row of every plane; 0 if there is no plan
  int positions, segment, step;
  int last_positions, last_lanes;  // the last row may be short
  int lanes, span, halo;           // `halo`: positions loaded before the span
  int up, down, left, right;       // the window's reach
  int bands, spans, lane_sets;     // blocks along each direction
  int spans_at_once, strips, folded;
  int horizontal;  // whether the window runs along the rows too
  int run;         // positions that are summed first, for wide windows to share

  DN_SHARED bool is_tall() const { return up > kNearRows || down > kNearRows; }
};

// The window is separable. Each pass sums along two of its axes, and leaves the sums to the next.
int count_passes(const LrnSample &sample);
// Empty where float32 would not do, or an axis is too long.
std::vector<Strips> plan_passes(const LrnSample &sample, const LrnSettings &settings,
                                int strips_per_block);

}  // namespace dali_norm::gpu
