// Turns a batch into launches: one that is fused, or reduce, merge and apply.
#include <algorithm>
#include <bit>
#include <ranges>

#include "gpu/kernels.h"
#include "gpu/work.h"

namespace dali_norm::gpu {
namespace {

int64_t group_count(const SlabWork &work) { return work.view.count * work.view.groups_per_slab(); }
int64_t group_count(const GroupWork &work) { return work.view.count; }

MergeWork merge_work(int64_t groups, int64_t slices, const Scratch &scratch) {
  MergeWork work{};
  work.slices = slices;
  work.scratch = scratch;
  work.groups = groups;
  work.lanes = std::bit_floor(uint64_t(std::clamp<int64_t>(slices / 4, 1, kMergeThreads)));
  work.blocks = divide_up(groups, kMergeThreads / work.lanes);
  return work;
}

// Gives each sample its scratch, and returns one merge for each set of samples that pool.
template <typename Item>
std::vector<MergeWork> place_moments(std::vector<Item> &items, bool pooled, Context &context) {
  size_t pool_size = pooled ? items.size() : 1;
  int64_t count = 0;
  for (const Item &item : items) count += group_count(item) * item.slices;
  for (size_t first = 0; first < items.size(); first += pool_size)
    count += group_count(items[first]);
  Moments *next = context.allocate<Moments>(count);

  std::vector<MergeWork> merges;
  merges.reserve(items.size() / pool_size);
  for (size_t first = 0; first < items.size(); first += pool_size) {
    std::span<Item> pool(&items[first], pool_size);
    int64_t groups = group_count(pool[0]), slices = 0;
    for (const Item &item : pool) slices += item.slices;
    Scratch scratch{address_of(next + groups), address_of(next), slices};
    next += groups * (slices + 1);
    merges.push_back(merge_work(groups, slices, scratch));
    for (Item &item : pool) {
      item.scratch = scratch;
      scratch.partials += item.slices * sizeof(Moments);
    }
  }
  return merges;
}

template <typename Item>
void merge_partials(std::vector<MergeWork> &merges, const std::vector<Item> &items,
                    const Settings &settings, Context &context) {
  if (settings.normalizes || settings.pooled)
    launch(make_table(merges, context), settings, context);
  if (settings.normalizes) return;
  if (settings.pooled) {
    // Every sample gets the pooled result: a merge of one slice each.
    Address pooled = merges[0].scratch.merged;
    merges.assign(items.size(), merge_work(merges[0].groups, 1, {pooled, 0, 1}));
  }
  for (size_t i = 0; i < items.size(); ++i) {
    merges[i].means = items[i].view.start[kOutput];
    merges[i].stddevs = items[i].view.start[kSpread];
  }
  launch(make_table(merges, context), settings, context);
}

void place_chains(std::vector<SlabWork> &items, Context &context) {
  int64_t slabs = 0, tiles = 0, groups = 0;
  for (const SlabWork &item : items)
    slabs += item.view.count, tiles += item.blocks, groups += group_count(item) * item.slices;
  auto *chains = context.allocate<ChainState>(slabs);
  auto *dropped = context.allocate<unsigned>(tiles);
  auto *partials = context.allocate<Moments>(groups);
  check(cudaMemsetAsync(chains, 0, slabs * sizeof(ChainState), context.stream));
  for (SlabWork &item : items) {
    item.chains = address_of(chains), item.dropped = address_of(dropped),
    item.scratch.partials = address_of(partials);
    chains += item.view.count, dropped += item.blocks, partials += group_count(item) * item.slices;
  }
}

// A block may prefetch past its own sample, as far as the samples lie back to back.
void find_input_ends(std::vector<SlabWork> &items, const Settings &settings) {
  Address next_start = 0, next_end = 0;
  for (SlabWork &item : items | std::views::reverse) {
    const Slabs &view = item.view;
    int64_t slab_bytes = view.pixels * view.channels * size_of(settings.type[kInput]);
    if (!view.dense || (view.count > 1 && view.slab_stride[kInput] != slab_bytes)) continue;
    Address end = view.start[kInput] + view.count * slab_bytes;
    item.input_end = next_end = end == next_start ? next_end : end;
    next_start = view.start[kInput];
  }
}

void run_slabs(std::span<const Slabs> batch, const Settings &settings, Context &context) {
  SlabPlan plan = plan_slabs(batch, settings, context.limits);
  thread_local std::vector<SlabWork> items;  // reused: fresh pages cost more than filling them
  items.clear();
  for (const Slabs &slabs : batch) {
    int64_t pixels = tile_pixels(slabs, plan, settings);
    int64_t slices = plan.cluster ? plan.cluster : divide_up(slabs.pixels, pixels);
    items.push_back({{slabs.count * slices, 0, slices, {}}, slabs, pixels, 0, 0, 0});
  }
  if (plan.prefetch_percent) find_input_ends(items, settings);
  if (batch[0].per_pixel)
    return launch_per_pixel(make_table(items, context), plan, settings, context);
  if (plan.cluster || !settings.reduces()) {
    Pass pass = plan.cluster ? Pass::kFused : Pass::kApply;
    return launch(make_table(items, context), pass, plan, settings, context);
  }

  if (plan.chained) {
    place_chains(items, context);
    return launch(make_table(items, context), Pass::kChained, plan, settings, context);
  }
  std::vector<MergeWork> merges = place_moments(items, settings.pooled, context);
  Table<SlabWork> table = make_table(items, context);
  launch(table, Pass::kReduce, plan, settings, context);
  merge_partials(merges, items, settings, context);
  if (settings.normalizes) launch(table, Pass::kApply, plan, settings, context);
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

void run_groups(std::span<const Sample> samples, const Settings &settings, Context &context) {
  std::vector<GroupWork> items;
  int64_t elements = 0;
  for (const Groups &view : view_as_groups(samples)) {
    items.emplace_back().view = view;
    elements += view.count * view.size;
  }
  // Samples with one slice per group need no scratch, however many groups they have.
  std::vector<GroupWork> whole, sliced;
  for (GroupWork &item : items) {
    item.tiling = plan_groups(item.view, elements, context.limits);
    item.slices = item.tiling.slices;
    item.blocks = divide_up(item.view.count, item.tiling.groups) * item.slices;
    item.stacked = 1;
    bool fused = !settings.reduces() || (item.slices == 1 && !settings.pooled);
    (fused ? whole : sliced).push_back(item);
  }
  if (!whole.empty()) launch(make_table(whole, context), Pass::kFused, settings, context);
  if (sliced.empty()) return;

  std::vector<GroupWork> stacks = settings.pooled ? stack_samples(sliced) : sliced;
  std::vector<MergeWork> merges = place_moments(stacks, settings.pooled, context);
  Table<GroupWork> table = make_table(stacks, context);
  launch(table, Pass::kReduce, settings, context);
  merge_partials(merges, stacks, settings, context);
  if (!settings.normalizes) return;
  if (settings.pooled) {
    for (GroupWork &item : sliced) item.scratch = merges[0].scratch;
    table = make_table(sliced, context);
  }
  launch(table, Pass::kApply, settings, context);
}

}  // namespace

void run(std::span<const Sample> samples, const Settings &settings, Context &context) {
  thread_local std::vector<Slabs> slabs;
  if (context.limits.tuned_kernels &&
      (view_as_slabs(samples, settings, kMaxSlabChannels, slabs) ||
       view_as_pixels(samples, settings, kMaxSlabChannels, slabs))) {
    run_slabs(slabs, settings, context);
  } else {
    run_groups(samples, settings, context);
  }
}

}  // namespace dali_norm::gpu
