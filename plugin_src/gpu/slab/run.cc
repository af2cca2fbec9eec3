// Turns a batch of slabs into launches.
#include <ranges>

#include "gpu/families.h"
#include "gpu/slab/work.h"

namespace dali_norm::gpu {
namespace {

void place_chains(std::vector<SlabWork> &items, Context &context) {
  int64_t slabs = 0, tiles = 0, groups = 0;
  for (const SlabWork &item : items)
    slabs += item.view.count, tiles += item.blocks, groups += item.groups * item.slices;
  auto *chains = context.allocate_zeros<ChainState>(slabs);
  auto *dropped = context.allocate<unsigned>(tiles);
  auto *partials = context.allocate<Scratch::Slot>(groups);
  for (SlabWork &item : items) {
    item.chains = address_of(chains), item.dropped = address_of(dropped),
    item.scratch.partials = address_of(partials);
    chains += item.view.count, dropped += item.blocks, partials += item.groups * item.slices;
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

}  // namespace

bool run_slabs(std::span<const Sample> samples, const Settings &settings, Address totals,
               Context &context) {
  // Reused: fresh pages cost more than filling them.
  thread_local std::vector<Slabs> batch;
  thread_local std::vector<SlabWork> items;
  if (!view_as_slabs(samples, settings, kMaxSlabChannels, batch)) return false;
  std::optional<SlabPlan> plan = plan_slabs(batch, settings, context.limits);
  if (!plan) return false;
  items.clear();
  for (const Slabs &slabs : batch) {
    int64_t pixels = tile_pixels(slabs, *plan, settings);
    int64_t slices = plan->cluster ? plan->cluster : divide_up(slabs.pixels, pixels);
    Work work{slabs.count * slices, 0, slabs.count * slabs.groups_per_slab(), slices, {}};
    items.push_back({work, slabs, pixels, 0, 0, 0});
  }
  if (plan->prefetch_percent) find_input_ends(items, settings);

  if (plan->cluster) {
    launch_apply(make_table(items, context), SlabDriver::kCluster, *plan, settings, context);
  } else if (plan->chained) {
    place_chains(items, context);
    launch_apply(make_table(items, context), SlabDriver::kChain, *plan, settings, context);
  } else if (!settings.reduces() || totals) {
    place_totals(items, totals, settings.pooled);
    launch_apply(make_table(items, context), SlabDriver::kTotals, *plan, settings, context);
  } else {
    Table<SlabWork> table = reduce_and_merge(
        items, samples, settings, context,
        [&](const auto &table) { launch_reduce(table, *plan, settings, context); });
    if (settings.normalizes) launch_apply(table, SlabDriver::kTotals, *plan, settings, context);
  }
  return true;
}

}  // namespace dali_norm::gpu
