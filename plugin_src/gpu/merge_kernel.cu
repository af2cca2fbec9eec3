// Merges the partials that a reduce pass left.
#include "gpu/merge_lanes.cuh"
#include "gpu/work.h"

namespace dali_norm::gpu {
namespace {

// Merges `part(first)`, `part(first + step)` and so on before `end`, with several loads in flight.
template <typename Part>
__device__ Moments merge_parts(int first, int end, int step, bool extrema, const Part &part) {
  constexpr int kInFlight = 4;
  WeightedAccumulator accumulator;
  Moments range{};
  for (; first < end; first += kInFlight * step) {
    Moments parts[kInFlight] = {};
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if (first + i * step < end) parts[i] = part(first + i * step);
    }
#pragma unroll
    for (const Moments &next : parts) {
      if (extrema) {
        range = merge_extrema(range, next);
      } else {
        accumulator.add(next);
      }
    }
  }
  return extrema ? range : accumulator.moments();
}

__global__ void __launch_bounds__(kMergeThreads)
    merge_kernel(const __grid_constant__ Table<MergeWork> table, double ddof, bool extrema) {
  __shared__ MergeWork work;
  __shared__ Moments exchange[kMergeThreads];
  table.fetch_owner(blockIdx.x, work);
  int lanes = int(work.lanes), lane = threadIdx.x % lanes;
  int64_t group = (blockIdx.x - work.first_block) * (kMergeThreads / lanes) + threadIdx.x / lanes;
  bool active = group < work.groups;
  Moments moments = merge_parts(lane, active ? int(work.slices) : 0, lanes, extrema,
                                [&](int slice) { return work.scratch.partial(group, slice); });
  moments = merge_lanes(moments, lane, lanes, 1, extrema, exchange);
  if (!active || lane != 0) return;
  if (work.means) {
    write_statistics(moments, ddof, work.means, work.stddevs, group);
  } else {
    work.scratch.total(group) = moments;
  }
}

}  // namespace

void launch(const Table<MergeWork> &table, const Settings &settings, Context &context) {
  merge_kernel<<<table.blocks, kMergeThreads, 0, context.stream>>>(table, settings.ddof,
                                                                   settings.extrema);
  check(cudaGetLastError());
}

}  // namespace dali_norm::gpu
