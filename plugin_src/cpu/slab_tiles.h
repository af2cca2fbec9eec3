// Vectorized reduce and apply, for a run of a slab's pixels that fits in the cache.
#pragma once

#include "core/moments.h"
#include "core/slabs.h"

namespace dali_norm::cpu {

constexpr int kMaxSlabChannels = 4096;

struct Tile {
  int64_t slab, first_pixel;
  int pixels;
};

inline int pixels_per_tile(const Slabs &slabs) {
  return round_up(divide_up(32768, slabs.channels), 32);
}

// `moments` has one entry per group of the slab. Output that `streams` bypasses the cache.
void reduce_tile(const Slabs &slabs, Tile tile, const Settings &settings, Moments *moments);
void apply_tile(const Slabs &slabs, Tile tile, const Settings &settings, const Moments *moments,
                bool streams);

}  // namespace dali_norm::cpu
