// How a resampled image is cut into tiles that fit in shared memory.
#pragma once

#include <optional>

#include "core/resample.h"

namespace dali_norm::gpu {

constexpr int kResampleThreads = 256;
// A thread finishes this many columns at once. Shared memory holds each channel's side by side.
constexpr int kColumnRun = 8;

// Of the output. The last tile along an axis may be smaller.
struct Tiling {
  int rows, columns;
  int staged_bytes;  // of the first pass's result, where the vertical one goes first
  int shared_bytes;
};

// None where only the general kernel serves the sample.
std::optional<Tiling> plan_tiles(const ResampleSample &sample, const ResampleSettings &settings);

}  // namespace dali_norm::gpu
