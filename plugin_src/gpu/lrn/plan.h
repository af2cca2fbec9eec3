// Cuts an LRN sample into strips. A pure function, with no CUDA calls.
#pragma once

#include <optional>

#include "core/lrn.h"

namespace dali_norm::gpu {

constexpr int kLrnThreads = 256;
constexpr int kStripRows = 16;

// A sample seen as planes of rows. A row is positions x `step` elements, and its positions fall
// into segments that the window does not cross. A block takes `strips` strips of kStripRows rows,
// `span` positions and `lanes` of the elements at each position: a column of the strip per thread.
struct Strips {
  int64_t plane_size, rows, row_size;
  int positions, segment, step;
  int lanes, span, halo;        // `halo`: positions loaded before the span
  int up, down, left, right;    // the window's reach
  int bands, spans, lane_sets;  // blocks per plane, along each direction
  int planes;
  int strips;
  int horizontal;  // whether the window runs along the rows too
};

// Empty where the window is not along one axis or two neighbours, or float32 would not do.
std::optional<Strips> plan_strips(const LrnSample &sample, const LrnSettings &settings,
                                  int strips_per_block);

}  // namespace dali_norm::gpu
