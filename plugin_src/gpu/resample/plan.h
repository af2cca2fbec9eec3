// How a resampled image is cut into tiles that fit in shared memory.
#pragma once

#include <optional>

#include "core/resample.h"

namespace dali_norm::gpu {

constexpr int kResampleThreads = 256;
// A thread finishes this many columns at once. Shared memory holds each channel's side by side.
constexpr int kColumnRun = 8;

// The shrinking kernel has a row for each thread of a warp.
constexpr int kShrinkRows = 32;

constexpr int kStripThreads = 128, kStripRows = 128, kMostStripTaps = 8;

enum class ResampleKernel : int {
  kGeneral,  // keeps no image between the passes
  kBytes,    // for pictures in uint8
  kAnyType,
  kStrips,  // for any type, with few taps
  kShrink,  // only the horizontal pass, of pictures in uint8
};

// Of the output. The last tile along an axis may be smaller.
struct Tiling {
  ResampleKernel kernel;
  int rows, columns;
  // kBytes: of the first pass's result, where the vertical one goes first. kShrink: of a source
  // row.
  int staged_bytes;
  int shared_bytes;
  int taps;  // kStrips: the most along either axis
};

// None where only the general kernel serves the sample.
std::optional<Tiling> plan_tiles(const ResampleSample &sample, const ResampleSettings &settings);

// Where the horizontal pass has so many taps that it is best done first, by a kernel of its own.
std::optional<Tiling> plan_shrinking(const ResampleSample &sample,
                                     const ResampleSettings &settings);

// Odd, so that neighbouring positions' weights are in different banks.
DN_SHARED int staged_stride(int taps) { return taps | 1; }

}  // namespace dali_norm::gpu
