// What the families of kernels share where statistics pass through global memory: a reduce pass
// writes a partial for each slice of each group, a merge totals them, and an apply pass reads that.
#pragma once

#include "core/coefficients.h"
#include "gpu/common/table.h"

namespace dali_norm::gpu {

// Where a sample's partials and totals lie, in slots that hold those of any reducer.
struct Scratch {
  using Slot = Moments;
  static_assert(sizeof(Extrema) <= sizeof(Slot));

  Address partials, totals;
  int64_t partials_per_group;

  template <typename Partial>
  DN_SHARED Partial &partial(int64_t group, int64_t slice) const {
    return *pointer_to<Partial>(partials + (group * partials_per_group + slice) * sizeof(Slot));
  }
  template <typename Partial>
  DN_SHARED Partial &total(int64_t group) const {
    return *pointer_to<Partial>(totals + group * sizeof(Slot));
  }

  // From a group's total, unless both statistics are supplied.
  template <typename At>
  DN_SHARED Standardizer standardizer(int64_t group, const Settings &settings, const At &at) const {
    return visit_reducer(settings.statistic, [&](auto reducer) {
      using Partial = decltype(reducer.partial());
      return standardizer_of(settings.reduces() ? total<Partial>(group) : Partial{}, settings, at);
    });
  }
};

// Each family's descriptor of a sample starts with this.
struct Work {
  int64_t blocks, first_block;
  int64_t groups, slices;
  Scratch scratch;
};

// A few threads merge each group's partials, and store the total or write it out as statistics.
struct MergeWork : Work {
  int64_t lanes;
  Address means, stddevs;
};

void launch_merge(std::vector<MergeWork> &merges, const Settings &settings, Context &context);
MergeWork merge_work(int64_t groups, int64_t slices, const Scratch &scratch);
// Gives each of `samples` the statistics that `merge` finds for all of them.
void write_pooled(MergeWork merge, std::span<const Sample> samples, const Settings &settings,
                  Context &context);

// Gives each item its scratch, and returns one merge for each set of items that pool.
template <typename Item>
std::vector<MergeWork> place_partials(std::vector<Item> &items, bool pooled, Context &context) {
  size_t pool_size = pooled ? items.size() : 1;
  int64_t count = 0;
  for (const Item &item : items) count += item.groups * item.slices;
  for (size_t first = 0; first < items.size(); first += pool_size) count += items[first].groups;
  auto *next = context.allocate<Scratch::Slot>(count);

  std::vector<MergeWork> merges;
  merges.reserve(items.size() / pool_size);
  for (size_t first = 0; first < items.size(); first += pool_size) {
    std::span<Item> pool(&items[first], pool_size);
    int64_t groups = pool[0].groups, slices = 0;
    for (const Item &item : pool) slices += item.slices;
    Scratch scratch{address_of(next + groups), address_of(next), slices};
    next += groups * (slices + 1);
    merges.push_back(merge_work(groups, slices, scratch));
    for (Item &item : pool) {
      item.scratch = scratch;
      scratch.partials += item.slices * sizeof(Scratch::Slot);
    }
  }
  return merges;
}

// Points the items at totals that lie one group after another, if there are any.
template <typename Item>
void place_totals(std::vector<Item> &items, Address totals, bool pooled) {
  for (Item &item : items) {
    item.scratch.totals = totals;
    if (totals && !pooled) totals += item.groups * sizeof(Scratch::Slot);
  }
}

// Reduces `items`, and leaves their totals in their scratch or writes them out as statistics.
// `reduce(table)` launches the family's reduce pass. The table can serve its apply pass too.
template <typename Item, typename Reduce>
Table<Item> reduce_and_merge(std::vector<Item> &items, std::span<const Sample> samples,
                             const Settings &settings, Context &context, const Reduce &reduce) {
  std::vector<MergeWork> merges = place_partials(items, settings.pooled, context);
  Table<Item> table = make_table(items, context);
  reduce(table);
  if (!settings.normalizes && settings.pooled) {
    write_pooled(merges[0], samples, settings, context);
    return table;
  }
  for (size_t i = 0; !settings.normalizes && i < items.size(); ++i) {
    merges[i].means = items[i].view.start[kOutput];
    merges[i].stddevs = items[i].view.start[kSpread];
  }
  launch_merge(merges, settings, context);
  return table;
}

}  // namespace dali_norm::gpu
