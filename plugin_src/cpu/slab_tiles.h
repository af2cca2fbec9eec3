// Vectorized reduce and apply, for a run of a slab's pixels that fits in the cache.
#pragma once

#include "core/coefficients.h"
#include "core/slabs.h"

namespace dali_norm::cpu {

// With more, a tile has too few pixels for the work that is done once for each channel.
constexpr int kMaxSlabChannels = 16;

struct Tile {
  int64_t slab, first_pixel;
  int pixels;
};

inline int pixels_per_tile(const Slabs &slabs) {
  return round_up(divide_up(32768, slabs.channels), 32);
}

// `moments` has one entry per group of the slab, and `affines` one per channel. Output that
// `streams` bypasses the cache.
void reduce_tile(const Slabs &slabs, Tile tile, const Settings &settings, Moments *moments);
void apply_tile(const Slabs &slabs, Tile tile, const Settings &settings, const Affine *affines,
                bool streams);

}  // namespace dali_norm::cpu
