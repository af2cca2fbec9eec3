// The moments or extrema of a slab, from those of its tiles.
//
// Blocks wait for this with their tiles loaded, so it is plain sums about one tile's mean, with a
// single division. The whole block calls it, and thread g gets the result for group g.
#pragma once

#include "gpu/slab/tile_reduce.cuh"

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

// Which tiles of which group a thread adds up. A few are merged sooner by one thread for each
// group.
class TileShare {
 public:
  __device__ TileShare(int slices, SmallDivisor groups)
      : group(groups.remainder(threadIdx.x)),
        slices_(slices),
        groups_(groups),
        step_(slices > kInFlight ? groups.divide(blockDim.x) : 1),
        first_(threadIdx.x < step_ * groups ? groups.divide(threadIdx.x) : slices) {}

  __device__ bool has_tiles() const { return first_ < slices_; }

  // `part(slice)` points to a tile's partials, one for each group.
  template <typename Part, typename SumsOf>
  __device__ auto add_up(const Part &part, void *workspace, const SumsOf &sums_of) const {
    decltype(sums_of(*part(0))) sums{};
#pragma unroll 1
    for (int slice = first_; slice < slices_; slice += kInFlight * step_) {
      std::decay_t<decltype(*part(0))> parts[kInFlight] = {};
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        if (slice + i * step_ < slices_) parts[i] = part(slice + i * step_)[group];
      }
#pragma unroll
      for (const auto &tile : parts) sums.add(sums_of(tile));
    }
    return slices_ > kInFlight ? add_over_block(sums, groups_, workspace) : sums;
  }

  const int group;

 private:
  static constexpr int kInFlight = 4;
  int slices_;
  SmallDivisor groups_;
  int step_, first_;
};

template <typename Part>
__device__ Extrema merge_tiles(ExtremaReducer, int slices, SmallDivisor groups, const Settings &,
                               void *workspace, const Part &part) {
  auto total = TileShare(slices, groups).add_up(part, workspace, [](const Extrema &tile) {
    return ExtremaIn<double>{tile.lowest, tile.highest};
  });
  return {total.lowest, total.highest};
}

template <typename Part>
__device__ Moments merge_tiles(MomentsReducer, int slices, SmallDivisor groups,
                               const Settings &settings, void *workspace, const Part &part) {
  TileShare share(slices, groups);
  int heavy = settings.nonzero ? heavy_slice(slices, groups, workspace, part) : 0;
  double pivot = 0;
  if (share.has_tiles())
    pivot = pivot_from(part(heavy)[share.group].pivot + part(heavy)[share.group].offset);
  DoubleSums total = share.add_up(part, workspace,
                                  [&](const Moments &tile) { return DoubleSums::of(tile, pivot); });
  return moments_from_sums(total.count, pivot, total.sum, total.squares);
}

}  // namespace dali_norm::gpu
