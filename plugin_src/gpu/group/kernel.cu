// The kernels that take anything, in double, straight from global memory. They serve pools of many
// samples with short groups.
#include "gpu/common/launch.cuh"
#include "gpu/common/merge_lanes.cuh"
#include "gpu/common/passes.h"
#include "gpu/families.h"
#include "gpu/group/plan.h"

namespace dali_norm::gpu {
namespace {

// A block takes one slice of a few groups.
struct GroupWork : Work {
  Groups view;
  GroupTiling tiling;
  int64_t stacked;  // how many samples, from this one on, the blocks reduce together
};

// A thread's share of its block's work.
struct Share {
  int slice, team, lane;  // no team: -1
  int64_t first_group, group;
  Span span;

  __device__ Share(const GroupWork &work, unsigned block) {
    const GroupTiling &tiling = work.tiling;
    block -= unsigned(work.first_block);
    slice = block % tiling.slices;
    lane = threadIdx.x / tiling.lane_stride, team = threadIdx.x % tiling.lane_stride;
    if (tiling.lane_stride == 1)
      lane = threadIdx.x % tiling.lanes, team = threadIdx.x / tiling.lanes;
    first_group = int64_t{block / tiling.slices} * tiling.groups, group = first_group + team;
    if (lane >= tiling.lanes || team >= tiling.groups) team = -1;
    int64_t begin = slice * tiling.slice_size;
    span = {begin + lane, lesser(begin + tiling.slice_size, work.view.size), tiling.lanes};
  }

  __device__ bool has_group(const GroupWork &work) const {
    return team >= 0 && group < work.groups;
  }
};

template <typename Reducer>
__global__ void __launch_bounds__(kGroupThreads, 2)
    reduce_groups(const __grid_constant__ Table<GroupWork> table,
                  const __grid_constant__ Settings settings) {
  using Partial = typename Reducer::Partial;
  __shared__ GroupWork work, stacked;
  int sample = table.fetch_owner(blockIdx.x, work);
  Share share(work, blockIdx.x);
  Partial own{};
  for (int next = 0; next < work.stacked; ++next) {
    __syncthreads();
    table.fetch(sample + next, stacked);
    if (!share.has_group(work)) continue;
    const Groups &view = stacked.view;
    Span span = next > 0 ? Span{share.lane, view.size, share.span.step} : share.span;
    PerOperand group = view.locate(share.group);
    Reducer reducer;
    for_each_element(view, group, span, settings,
                     [&](const PerOperand &, double x, double weight) { reducer.add(x, weight); });
    own = merge(own, partial_of(reducer.partial(), settings, group));
  }
  __shared__ Exchange exchange;
  Partial total =
      merge_lanes(own, {share.team, work.tiling.groups, share.lane, work.tiling.lanes}, exchange);
  if (int64_t group = share.first_group + threadIdx.x;
      threadIdx.x < work.tiling.groups && group < work.groups)
    work.scratch.partial<Partial>(group, share.slice) = total;
}

__global__ void __launch_bounds__(kGroupThreads, 2)
    apply_groups(const __grid_constant__ Table<GroupWork> table,
                 const __grid_constant__ Settings settings) {
  __shared__ GroupWork work;
  table.fetch_owner(blockIdx.x, work);
  Share share(work, blockIdx.x);
  if (!share.has_group(work)) return;
  PerOperand at = work.view.locate(share.group);
  Standardizer standardize = work.scratch.standardizer(share.group, settings, at);
  for_each_element(work.view, at, share.span, settings,
                   [&](const PerOperand &element, double x, double weight) {
                     double y = settings.parameter(kShift, element);
                     if (weight != 0) y += standardize(x) * settings.parameter(kScale, element);
                     store(element[kOutput], settings.type[kOutput],
                           clamp<double>(y, settings.low, settings.high));
                   });
}

// Partials of small pooled groups would outweigh the input, so blocks reduce several samples each.
std::vector<GroupWork> stack_samples(std::vector<GroupWork> items) {
  constexpr int64_t kMinElementsPerPartial = 256;
  GroupWork *leader = nullptr;
  int64_t elements = 0;
  for (GroupWork &item : items) {
    if (leader && elements < kMinElementsPerPartial && item.slices == 1) {
      ++leader->stacked;
      item.blocks = item.slices = 0;
    } else {
      leader = &item;
      elements = item.slices == 1 ? 0 : kMinElementsPerPartial;
    }
    elements += item.view.size;
  }
  return items;
}

}  // namespace

void run_groups(std::span<const Sample> samples, const Settings &settings, Address totals,
                Context &context) {
  std::vector<GroupWork> items;
  int64_t elements = 0;
  for (const Groups &view : view_as_groups(samples)) {
    items.emplace_back().view = view;
    elements += view.count * view.size;
  }
  for (GroupWork &item : items) {
    item.tiling = plan_groups(item.view, elements, context.limits);
    item.groups = item.view.count, item.slices = item.tiling.slices, item.stacked = 1;
    item.blocks = divide_up(item.groups, item.tiling.groups) * item.slices;
  }
  place_totals(items, totals, settings.pooled);
  if (settings.reduces() && !totals) {
    std::vector<GroupWork> stacks = settings.pooled ? stack_samples(items) : items;
    reduce_and_merge(stacks, samples, settings, context, [&](const Table<GroupWork> &table) {
      visit_reducer(settings.statistic, [&]<typename Reducer>(Reducer) {
        launch(reduce_groups<Reducer>, {table.blocks, kGroupThreads}, context, table, settings);
      });
    });
    for (size_t i = 0; i < items.size(); ++i) items[i].scratch = stacks[i].scratch;
  }
  if (!settings.normalizes) return;
  Table<GroupWork> table = make_table(items, context);
  launch(apply_groups, {table.blocks, kGroupThreads}, context, table, settings);
}

}  // namespace dali_norm::gpu
