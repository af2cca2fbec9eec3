// Spreads reduce and apply over the workers.
//
// A sample has independent *parts* (slabs, or a few of a grid's columns), each cut into *slices*.
// The cuts depend on shapes alone and slices are always merged in order, so every schedule gives
// the same bits.
#include <algorithm>

#include "core/coefficients.h"
#include "cpu/grid_tiles.h"
#include "cpu/kernels.h"
#include "cpu/lanes.h"
#include "cpu/select.h"
#include "cpu/slab_tiles.h"

namespace dali_norm::cpu {
namespace {

// The next operator would not find more output than this in the cache anyway.
constexpr int64_t kCacheBytes = 32 << 20;

template <typename Statistics>
struct SlabParts {
  using Partial = Statistics;

  Slabs view;
  bool streams;

  int64_t count() const { return view.count; }
  int64_t groups() const { return view.count * groups_per_part(); }
  int groups_per_part() const { return view.groups_per_slab(); }
  int64_t part_size() const { return view.pixels * view.channels; }
  int64_t slices() const { return divide_up(view.pixels, pixels_per_tile(view)); }

  Tile tile(int64_t part, int64_t slice) const {
    int64_t pixels = pixels_per_tile(view), first = slice * pixels;
    return {part, first, int(std::min(pixels, view.pixels - first))};
  }
  void reduce(int64_t part, int64_t slice, const Settings &settings, Moments *moments) const {
    reduce_tile(view, tile(part, slice), settings, moments);
  }
  void apply(int64_t part, int64_t slice, const Settings &settings, const Partial *totals) const {
    Affine affines[kMaxSlabChannels];
    for (int channel = 0; channel < view.channels; ++channel) {
      affines[channel] = affine_of(totals[view.pools_channels ? 0 : channel], settings,
                                   view.locate(part, channel));
    }
    apply_tile(view, tile(part, slice), settings, affines, streams);
  }
};

template <typename Statistics>
struct GridParts {
  using Partial = Statistics;

  Grid view;
  int columns;  // the same throughout a pool

  int64_t count() const { return divide_up(view.columns, columns); }
  int64_t groups() const { return view.columns; }
  int groups_per_part() const { return columns; }
  int64_t part_size() const { return view.rows * columns; }
  // Enough rows to outweigh the work that is done once for each column.
  int64_t rows_per_slice() const { return std::max(32768 / columns, 512); }
  int64_t slices() const { return divide_up(view.rows, rows_per_slice()); }

  Cells tile(int64_t part, int64_t slice, const Settings &settings) const {
    return {view, settings, piece({0, view.columns}, columns, part),
            piece({0, view.rows}, rows_per_slice(), slice)};
  }
  void reduce(int64_t part, int64_t slice, const Settings &settings, Partial *partials) const {
    reduce_tile(tile(part, slice, settings), partials);
  }
  void apply(int64_t part, int64_t slice, const Settings &settings, const Partial *totals) const {
    apply_tile(tile(part, slice, settings), totals);
  }
};

// Each slice has the whole group's pair of percentiles as its extrema.
template <typename Parts>
struct PercentileParts : Parts {
  const double *pairs;

  void reduce(int64_t part, int64_t, const Settings &, Extrema *partials) const {
    Range own = piece({0, this->groups()}, this->groups_per_part(), part);
    for (int64_t i = own.first; i < own.end(); ++i) *partials++ = {pairs[2 * i], pairs[2 * i + 1]};
  }
};

// Samples that share their statistics: one, or the whole batch.
template <typename Parts>
class Pool {
  using Partial = typename Parts::Partial;

 public:
  Pool(std::span<const Parts> samples, const Settings &settings)
      : samples_(samples), settings_(settings), groups_(samples[0].groups_per_part()) {
    for (const Parts &sample : samples) part_size_ += sample.part_size();
  }

  int64_t parts() const { return samples_[0].count(); }
  int64_t part_size() const { return part_size_; }

  // Apply finds in the cache what reduce has read.
  void run_parts(Range parts) const {
    Partial *merged = buffer<Partial, Pool>(2 * groups_), *partial = merged + groups_;
    for (int64_t part = parts.first; part < parts.end(); ++part) {
      if (settings_.reduces()) {
        bool is_first = true;
        for_each_slice([&](const Parts &sample, int64_t slice) {
          sample.reduce(part, slice, settings_, is_first ? merged : partial);
          if (!is_first) merge_into(merged, partial, part);
          is_first = false;
        });
        if (is_first) std::fill_n(merged, groups_, Partial{});
      }
      if (settings_.normalizes) {
        for_each_slice([&](const Parts &sample, int64_t slice) {
          sample.apply(part, slice, settings_, merged);
        });
      } else {
        write(part, merged);
      }
    }
  }

  // For parts too large for one worker: a task per slice, in two rounds.
  void queue_reduce(Workers &workers) {
    for (int64_t part = 0; part < parts(); ++part) {
      for_each_slice(
          [&](const Parts &sample, int64_t slice) { slices_.push_back({&sample, part, slice}); });
    }
    if (!settings_.reduces()) return;
    partials_.resize(slices_.size() * groups_);
    queue_slices(workers, [this](const Slice &slice, size_t index) {
      slice.sample->reduce(slice.part, slice.index, settings_, &partials_[index * groups_]);
    });
  }

  void queue_apply(Workers &workers) {
    merged_.resize(parts() * groups_);
    for (size_t index = 0; settings_.reduces() && index < slices_.size(); ++index) {
      int64_t part = slices_[index].part;
      merge_into(&merged_[part * groups_], &partials_[index * groups_], part);
    }
    if (!settings_.normalizes) {
      for (int64_t part = 0; part < parts(); ++part) write(part, &merged_[part * groups_]);
      return;
    }
    queue_slices(workers, [this](const Slice &slice, size_t) {
      slice.sample->apply(slice.part, slice.index, settings_, &merged_[slice.part * groups_]);
    });
  }

 private:
  struct Slice {
    const Parts *sample;
    int64_t part, index;
  };

  template <typename Visitor>
  void for_each_slice(const Visitor &visitor) const {
    for (const Parts &sample : samples_) {
      for (int64_t slice = 0, end = sample.slices(); slice < end; ++slice) visitor(sample, slice);
    }
  }

  template <typename Task>
  void queue_slices(Workers &workers, Task task) const {
    size_t per_task = divide_up<size_t>(slices_.size(), 4 * workers.count());
    for (size_t first = 0; first < slices_.size(); first += per_task) {
      size_t end = std::min(first + per_task, slices_.size());
      auto run = [=, this] {
        for (size_t index = first; index < end; ++index) task(slices_[index], index);
      };
      workers.add(run, 0);
    }
  }

  // The last part may have fewer than the others.
  Range groups_of(int64_t part) const { return piece({0, samples_[0].groups()}, groups_, part); }

  void merge_into(Partial *merged, const Partial *partial, int64_t part) const {
    for (int64_t i = 0, count = groups_of(part).count; i < count; ++i)
      merged[i] = merge(merged[i], partial[i]);
  }

  void write(int64_t part, const Partial *merged) const {
    // Extrema are never a result.
    if constexpr (std::is_same_v<Partial, Moments>) {
      Range groups = groups_of(part);
      for (const Parts &sample : samples_) {
        for (int64_t i = 0; i < groups.count; ++i) {
          write_statistics(merged[i], settings_.ddof, sample.view.start[kOutput],
                           sample.view.start[kSpread], groups.first + i);
        }
      }
    }
  }

  std::span<const Parts> samples_;
  const Settings &settings_;
  int groups_;
  int64_t part_size_ = 0;
  std::vector<Slice> slices_;
  std::vector<Partial> partials_, merged_;
};

// Gathers whole parts, of one pool or of several small ones, into tasks that are worth handing out.
template <typename Parts>
void queue_whole_parts(const std::vector<Pool<Parts> *> &pools, Workers &workers) {
  std::vector<std::pair<const Pool<Parts> *, Range>> task;
  int64_t size = 0;
  auto queue = [&] {
    workers.add(
        [task] {
          for (auto [pool, parts] : task) pool->run_parts(parts);
        },
        size);
    task.clear(), size = 0;
  };
  for (const Pool<Parts> *pool : pools) {
    int64_t per_task = divide_up(kMinTaskElements, std::max<int64_t>(pool->part_size(), 1));
    for (int64_t index = 0; index * per_task < pool->parts(); ++index) {
      Range parts = piece({0, pool->parts()}, per_task, index);
      task.emplace_back(pool, parts), size += parts.count * pool->part_size();
      if (size >= kMinTaskElements) queue();
    }
  }
  if (!task.empty()) queue();
}

template <typename Parts>
void schedule(const std::vector<Parts> &samples, const Settings &settings, Workers &workers) {
  std::vector<Pool<Parts>> pools;
  int64_t total = 0;
  size_t pool_size = settings.pooled ? samples.size() : 1;
  for (size_t first = 0; first < samples.size(); first += pool_size) {
    const auto &pool = pools.emplace_back(std::span(samples).subspan(first, pool_size), settings);
    total += pool.parts() * pool.part_size();
  }
  int64_t fair_share = std::max(total / (4 * workers.count()), kMinTaskElements);
  std::vector<Pool<Parts> *> whole, sliced;
  for (auto &pool : pools) (pool.part_size() <= fair_share ? whole : sliced).push_back(&pool);
  queue_whole_parts(whole, workers);
  for (auto *pool : sliced) pool->queue_reduce(workers);
  workers.finish();
  for (auto *pool : sliced) pool->queue_apply(workers);
  workers.finish();
}

// None, unless the tuned kernels can run the whole batch and are worth it.
template <typename Partial>
std::vector<SlabParts<Partial>> slab_parts(std::span<const Sample> samples,
                                           const Settings &settings) {
  std::vector<Slabs> slabs;
  if (settings.weighted || settings.nonzero || !has_tuned_types(settings) ||
      !view_as_slabs(samples, settings, kMaxSlabChannels, slabs))
    return {};
  int64_t count = 0, elements = 0;
  for (const Slabs &view : slabs)
    count += view.count, elements += view.count * view.pixels * view.channels;
  if (elements < count * kChunkSize) return {};
  bool streams = elements * size_of(settings.type[kOutput]) > kCacheBytes;
  std::vector<SlabParts<Partial>> parts;
  for (const Slabs &view : slabs) parts.push_back({view, streams});
  return parts;
}

template <typename Partial>
std::vector<GridParts<Partial>> grid_parts(std::span<const Sample> samples,
                                           const Settings &settings) {
  std::vector<Grid> grids = view_as_grids(samples, settings);
  const Grid &largest = *std::ranges::max_element(grids, {}, &Grid::rows);
  std::vector<GridParts<Partial>> parts;
  for (const Grid &grid : grids)
    parts.push_back({grid, columns_per_part(settings.pooled ? largest : grid, settings)});
  return parts;
}

// Calls `visitor` with the batch's parts, as slabs where it can.
template <typename Partial, typename Visitor>
void with_parts(std::span<const Sample> samples, const Settings &settings, const Visitor &visitor) {
  auto slabs = slab_parts<Partial>(samples, settings);
  slabs.empty() ? visitor(grid_parts<Partial>(samples, settings)) : visitor(slabs);
}

void write_percentiles(std::span<const Grid> grids, const Settings &settings, const double *found) {
  const Percentiles &percentiles = settings.percentiles;
  for (const Grid &grid : grids) {
    for (int which = 0; which < percentiles.count; ++which) {
      float *output = pointer_to<float>(grid.start[kOutput] + percentiles.output_offset[which]);
      for (int64_t group = 0; group < grid.columns; ++group)
        output[group] = float(found[group * percentiles.count + which]);
    }
    if (!settings.pooled) found += grid.columns * percentiles.count;
  }
}

void run_percentiles(std::span<const Sample> samples, const Settings &settings, Workers &workers) {
  std::vector<Grid> grids = view_as_grids(samples, settings);
  std::vector<double> found = find_percentiles(grids, settings, workers);
  if (!settings.normalizes) return write_percentiles(grids, settings, found.data());
  with_parts<Extrema>(samples, settings, [&]<typename Parts>(const std::vector<Parts> &plain) {
    std::vector<PercentileParts<Parts>> parts;
    const double *pairs = found.data();
    for (const Parts &sample : plain) {
      parts.push_back({sample, pairs});
      if (!settings.pooled) pairs += 2 * sample.groups();
    }
    schedule(parts, settings, workers);
  });
}

}  // namespace

void run(std::span<const Sample> samples, const Settings &settings, Workers &workers) {
  auto run_parts = [&](const auto &parts) { schedule(parts, settings, workers); };
  switch (settings.statistic) {
    case Statistic::kMoments: return with_parts<Moments>(samples, settings, run_parts);
    case Statistic::kExtrema: return run_parts(grid_parts<Extrema>(samples, settings));
    case Statistic::kPercentiles: return run_percentiles(samples, settings, workers);
  }
}

}  // namespace dali_norm::cpu
