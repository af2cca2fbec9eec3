// Merges the partials that a reduce pass left.
#include <algorithm>
#include <bit>

#include "gpu/common/launch.cuh"
#include "gpu/common/merge_lanes.cuh"
#include "gpu/common/passes.h"

namespace dali_norm::gpu {
namespace {

template <typename Reducer>
__global__ void __launch_bounds__(kMergeThreads)
    merge_kernel(const __grid_constant__ Table<MergeWork> table, double ddof) {
  using Partial = typename Reducer::Partial;
  constexpr int kInFlight = 4;
  __shared__ MergeWork work;
  table.fetch_owner(blockIdx.x, work);
  int lanes = int(work.lanes), lane = threadIdx.x % lanes;
  int teams = kMergeThreads / lanes, team = threadIdx.x / lanes;
  int64_t group = (blockIdx.x - work.first_block) * teams + team;
  int slices = group < work.groups ? int(work.slices) : 0;
  Reducer reducer;
  for (int first = lane; first < slices; first += kInFlight * lanes) {
    Partial parts[kInFlight] = {};
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if (first + i * lanes < slices)
        parts[i] = work.scratch.partial<Partial>(group, first + i * lanes);
    }
#pragma unroll
    for (const Partial &part : parts) reducer.add(part);
  }
  __shared__ Exchange exchange;
  Partial total = merge_lanes(reducer.partial(), {team, teams, lane, lanes}, exchange);
  group += int(threadIdx.x) - team;
  if (threadIdx.x >= teams || group >= work.groups) return;
  if constexpr (std::is_same_v<Partial, Moments>) {
    if (work.means) return write_statistics(total, ddof, work.means, work.stddevs, group);
  }
  work.scratch.total<Partial>(group) = total;
}

}  // namespace

MergeWork merge_work(int64_t groups, int64_t slices, const Scratch &scratch) {
  int64_t lanes = std::bit_floor(uint64_t(std::clamp<int64_t>(slices / 4, 1, kMergeThreads)));
  return {{divide_up(groups, kMergeThreads / lanes), 0, groups, slices, scratch}, lanes, 0, 0};
}

void launch_merge(std::vector<MergeWork> &merges, const Settings &settings, Context &context) {
  Table<MergeWork> table = make_table(merges, context);
  visit_reducer(settings.statistic, [&]<typename Reducer>(Reducer) {
    launch(merge_kernel<Reducer>, {table.blocks, kMergeThreads}, context, table, settings.ddof);
  });
}

void write_pooled(MergeWork merge, std::span<const Sample> samples, const Settings &settings,
                  Context &context) {
  std::vector<MergeWork> merges{merge}, writes;
  launch_merge(merges, settings, context);
  // The totals serve as the only slice of each sample.
  for (const Sample &sample : samples) {
    for (int copy = 0; copy < sample.copies; ++copy) {
      MergeWork &write =
          writes.emplace_back(merge_work(merge.groups, 1, {merge.scratch.totals, 0, 1}));
      write.means = sample.start_of(copy)[kOutput], write.stddevs = sample.start_of(copy)[kSpread];
    }
  }
  launch_merge(writes, settings, context);
}

}  // namespace dali_norm::gpu
