// The moments or extrema of a slab, from those of its tiles.
//
// Blocks wait for this with their tiles loaded, so it is plain sums about one tile's mean, with a
// single division. The whole block calls it, and thread g gets the result for group g.
#pragma once

#include "gpu/tile_reduce.cuh"

namespace dali_norm::gpu {

// A tile with at least half as many values as any other. The first one, unless some are masked.
template <typename Part>
__device__ int heavy_slice(int slices, SmallDivisor groups, void *workspace, const Part &part) {
  constexpr int kSliceBits = 16;
  auto *totals = static_cast<ChannelTotals *>(workspace);
  int group = groups.remainder(threadIdx.x);
  if (threadIdx.x < groups) totals[group].count = 0;
  __syncthreads();
  for (int slice = groups.divide(threadIdx.x); slice < slices; slice += groups.divide(blockDim.x)) {
    int weight_bits = 32 - __clz(int(part(slice)[group].weight));
    atomicMax(&totals[group].count, weight_bits << kSliceBits | slice);
  }
  __syncthreads();
  return totals[group].count % (1 << kSliceBits);
}

// `part(slice)` points to a tile's moments, one for each group.
template <typename Part>
__device__ Moments merge_tiles(int slices, SmallDivisor groups, const Settings &settings,
                               void *workspace, const Part &part) {
  constexpr int kInFlight = 4;
  // A few tiles are merged sooner by one thread for each group.
  bool teams = slices > kInFlight;
  int group = groups.remainder(threadIdx.x), step = teams ? groups.divide(blockDim.x) : 1;
  int slice = threadIdx.x < step * groups ? groups.divide(threadIdx.x) : slices;
  auto add_up = [&]<typename Sums>(Sums sums, const auto &sums_of) {
#pragma unroll 1
    for (; slice < slices; slice += kInFlight * step) {
      Moments parts[kInFlight] = {};
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        if (slice + i * step < slices) parts[i] = part(slice + i * step)[group];
      }
#pragma unroll
      for (const Moments &tile : parts) sums.add(sums_of(tile));
    }
    return teams ? add_over_block(sums, groups, workspace) : sums;
  };
  if (settings.extrema) {
    FloatExtrema total = add_up(FloatExtrema{}, [](const Moments &tile) {
      return tile.weight == 0 ? FloatExtrema{}
                              : FloatExtrema{float(tile.pivot), float(tile.pivot + tile.m2), 1};
    });
    return extrema_of(total.count, total.lowest, total.highest);
  }
  int heavy = settings.nonzero ? heavy_slice(slices, groups, workspace, part) : 0;
  double pivot = 0;
  if (slice < slices) pivot = pivot_from(part(heavy)[group].pivot + part(heavy)[group].offset);
  FloatSums total = add_up(FloatSums{}, [&](const Moments &tile) {
    double distance = (tile.pivot - pivot) + tile.offset, sum = tile.weight * distance;
    return FloatSums{sum, tile.m2 + sum * distance, int(tile.weight)};
  });
  return moments_from_sums(total.count, pivot, total.sum, total.squares);
}

}  // namespace dali_norm::gpu
