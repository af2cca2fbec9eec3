// Spreads reduce and apply over the workers.
//
// A sample has independent *parts* (slabs, or a few of a grid's columns), each cut into *slices*.
// The cuts depend on shapes alone and slices are always merged in order, so every schedule gives
// the same bits.
#include <algorithm>

#include "core/coefficients.h"
#include "cpu/grid_tiles.h"
#include "cpu/kernels.h"
#include "cpu/select.h"
#include "cpu/slab_tiles.h"

namespace dali_norm::cpu {
namespace {

// The next operator would not find more output than this in the cache anyway.
constexpr int64_t kCacheBytes = 32 << 20;

struct SlabParts {
  using Partial = Moments;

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
  void apply(int64_t part, int64_t slice, const Settings &settings, const Moments *moments) const {
    apply_tile(view, tile(part, slice), settings, moments, streams);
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

  Patch tile(int64_t part, int64_t slice, const Settings &settings) const {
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
struct PercentileParts : GridParts<Extrema> {
  const double *pairs;

  void reduce(int64_t part, int64_t, const Settings &, Extrema *partials) const {
    Range own = piece({0, view.columns}, columns, part);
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

  // Each task takes whole parts, so that apply finds in the cache what reduce has read.
  void queue_whole_parts(Workers &workers) const {
    int64_t per_task = divide_up(kMinTaskElements, std::max<int64_t>(part_size_, 1));
    for (int64_t first = 0; first < parts(); first += per_task) {
      int64_t end = std::min(first + per_task, parts());
      workers.add([=, this] { run_parts(first, end); }, (end - first) * part_size_);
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
      merge_into(&merged_[slices_[index].part * groups_], &partials_[index * groups_]);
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

  void run_parts(int64_t first, int64_t end) const {
    std::vector<Partial> merged(groups_), partial(groups_);
    for (int64_t part = first; part < end; ++part) {
      if (settings_.reduces()) {
        std::fill(merged.begin(), merged.end(), Partial{});
        for_each_slice([&](const Parts &sample, int64_t slice) {
          sample.reduce(part, slice, settings_, partial.data());
          merge_into(merged.data(), partial.data());
        });
      }
      if (settings_.normalizes) {
        for_each_slice([&](const Parts &sample, int64_t slice) {
          sample.apply(part, slice, settings_, merged.data());
        });
      } else {
        write(part, merged.data());
      }
    }
  }

  void merge_into(Partial *merged, const Partial *partial) const {
    for (int group = 0; group < groups_; ++group) {
      merged[group] = merge(merged[group], partial[group]);
    }
  }

  void write(int64_t part, const Partial *merged) const {
    for (const Parts &sample : samples_) {
      for (int group = 0; group < groups_ && part * groups_ + group < sample.groups(); ++group) {
        write_statistics(merged[group], settings_.ddof, sample.view.start[kOutput],
                         sample.view.start[kSpread], part * groups_ + group);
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
  std::vector<Pool<Parts> *> sliced;
  for (auto &pool : pools) {
    if (pool.part_size() <= fair_share) {
      pool.queue_whole_parts(workers);
    } else {
      pool.queue_reduce(workers);
      sliced.push_back(&pool);
    }
  }
  workers.finish();
  for (auto *pool : sliced) pool->queue_apply(workers);
  workers.finish();
}

template <typename Partial>
std::vector<GridParts<Partial>> parts_of(const std::vector<Grid> &grids, const Settings &settings) {
  std::vector<GridParts<Partial>> parts;
  const Grid &largest = *std::ranges::max_element(grids, {}, &Grid::rows);
  for (const Grid &grid : grids)
    parts.push_back({grid, columns_per_part(settings.pooled ? largest : grid, settings)});
  return parts;
}

void write_percentiles(const Grid &grid, const Percentiles &percentiles, const double *found) {
  for (int64_t group = 0; group < grid.columns; ++group) {
    for (int which = 0; which < percentiles.count; ++which) {
      Address output = grid.start[kOutput] + percentiles.output_offset[which];
      pointer_to<float>(output)[group] = float(*found++);
    }
  }
}

void run_percentiles(const std::vector<Grid> &grids, const Settings &settings, Workers &workers) {
  std::vector<double> found = find_percentiles(grids, settings, workers);
  std::vector<PercentileParts> parts;
  const double *own = found.data();
  for (const GridParts<Extrema> &sample : parts_of<Extrema>(grids, settings)) {
    if (settings.normalizes) {
      parts.push_back({sample, own});
    } else {
      write_percentiles(sample.view, settings.percentiles, own);
    }
    if (!settings.pooled) own += sample.groups() * settings.percentiles.count;
  }
  schedule(parts, settings, workers);
}

}  // namespace

void run(std::span<const Sample> samples, const Settings &settings, Workers &workers) {
  std::vector<Slabs> slabs;
  bool plain = !settings.nonzero && settings.statistic == Statistic::kMoments;
  if (plain && view_as_slabs(samples, settings, kMaxSlabChannels, slabs)) {
    std::vector<SlabParts> parts;
    int64_t elements = 0;
    for (const Slabs &view : slabs) elements += view.count * view.pixels * view.channels;
    bool streams = elements * size_of(settings.type[kOutput]) > kCacheBytes;
    for (const Slabs &view : slabs) parts.push_back({view, streams});
    return schedule(parts, settings, workers);
  }
  std::vector<Grid> grids = view_as_grids(samples);
  switch (settings.statistic) {
    case Statistic::kMoments:
      return schedule(parts_of<Moments>(grids, settings), settings, workers);
    case Statistic::kExtrema:
      return schedule(parts_of<Extrema>(grids, settings), settings, workers);
    case Statistic::kPercentiles: return run_percentiles(grids, settings, workers);
  }
}

}  // namespace dali_norm::cpu
