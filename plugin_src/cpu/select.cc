// Each pass over a group counts one more digit of the keys, among those that agree so far with a
// wanted rank's key. Counts are integers, so the results do not depend on who counted what.
#include "cpu/select.h"

#include <bit>

#include "cpu/lanes.h"

namespace dali_norm::cpu {
namespace {

// Up to here, histograms cost more to clear and scan than the keys do to partition.
constexpr int kSmallGroup = 256;

bool is_nan(Half value) { return (value.bits & 0x7fff) > 0x7c00; }
bool is_nan(auto value) { return value != value; }

// One group of a pool. Its rows run through all of the pool's samples.
struct Group {
  std::span<const Grid> pool;
  const Settings &settings;
  int64_t column, size;
  double *results;

  // Calls `visitor(keys, count)` for what is selected among `rows`. Returns whether one is NaN.
  template <typename Visitor>
  bool for_each_keys(Range rows, const Visitor &visitor) const {
    bool has_nan = false;
    uint32_t *keys = buffer<uint32_t, struct Keys>(Patch::kMostElements);
    for (const Grid &grid : pool) {
      int64_t first = std::max<int64_t>(rows.first, 0), end = std::min(rows.end(), grid.rows);
      for_each_patch({grid, settings, {column, 1}, {first, end - first}}, [&](const Patch &patch) {
        visitor(keys, visit_type(settings.type[kInput], [&](auto in) {
                  return read_keys<decltype(in)>(patch, keys, has_nan);
                }));
      });
      rows.first -= grid.rows;
    }
    return has_nan;
  }

  // `key_at` gives the key of a rank among the `count` that are selected.
  template <typename KeyAt>
  void finish(int64_t count, const KeyAt &key_at) const {
    auto value_at = [&](int64_t rank) {
      uint32_t key = key_at(rank);
      return visit_type(settings.type[kInput],
                        [&](auto in) { return widen<double>(value_of<decltype(in)>(key)); });
    };
    for (int which = 0; which < settings.percentiles.count; ++which) {
      Ranks ranks = ranks_of(settings.percentiles, which, count);
      results[which] = percentile_from(settings.percentiles, ranks, value_at(ranks.lower),
                                       value_at(ranks.upper));
    }
  }

  template <typename In>
  int read_keys(const Patch &patch, uint32_t *keys, bool &has_nan) const {
    In *spare = buffer<In, struct Values>(Patch::kMostElements);
    auto *values = static_cast<const In *>(patch.read(kInput, spare));
    int count = patch.size();
    if (settings.weighted || settings.nonzero) {
      double *mask = buffer<double, struct Mask>(Patch::kMostElements);
      patch.read_as(settings.weighted ? kWeights : kInput, mask);
      count = 0;
      for (int i = 0; i < patch.size(); ++i) spare[count] = values[i], count += mask[i] != 0;
      values = spare;
    }
    vectorized([=, &has_nan] {
      int nans = 0;
      for (int64_t i = 0; i < count; ++i) keys[i] = key_of(values[i]), nans |= is_nan(values[i]);
      has_nan |= nans != 0;
    });
    return count;
  }
};

void select_small(const Group &group) {
  uint32_t all[kSmallGroup];
  int size = 0;
  bool has_nan = group.for_each_keys({0, group.size}, [&](const uint32_t *keys, int count) {
    std::copy_n(keys, count, all + size), size += count;
  });
  if (has_nan || size == 0) return;
  group.finish(size, [&](int64_t rank) {
    std::nth_element(all, all + rank, all + size);
    return all[rank];
  });
}

// A histogram of the next digit for each *branch*: the keys that share the digits found so far.
struct Tally {
  std::vector<int64_t> counts;
  bool has_nan = false;

  void add(const Tally &other) {
    std::ranges::transform(counts, other.counts, counts.begin(), std::plus{});
    has_nan |= other.has_nan;
  }
};

class Selection {
 public:
  explicit Selection(const Group &group)
      : group_(group), bits_left_(8 * size_of(group.settings.type[kInput])) {
    // Wider digits save passes, where there are enough keys to be worth the bins.
    int widest = std::clamp<int>(std::bit_width(uint64_t(group.size)) - 3, 8, 16);
    digit_bits_ = divide_up(bits_left_, divide_up(bits_left_, widest));
  }

  bool is_done() const { return bits_left_ == 0; }

  void count(Range rows, Tally &tally) const {
    int shift = bits_left_ - next_digit_bits();
    tally.counts.assign(size_t(branches_) << next_digit_bits(), 0);
    tally.has_nan = group_.for_each_keys(rows, [&](uint32_t *keys, int count) {
      for (const Filter &filter : filters_) count = filter.apply(keys, count);
      add_to_histogram(keys, count, shift, tally.counts.data());
    });
  }

  // Takes the tally of all rows. After the last one it writes the results.
  void advance(const Tally &tally) {
    if (filters_.empty()) {
      selected_ = std::reduce(tally.counts.begin(), tally.counts.end());
      if (tally.has_nan || selected_ == 0) {
        bits_left_ = 0;
        return;
      }
      list_wanted_ranks();
    }
    int bits = next_digit_bits();
    bits_left_ -= bits;
    Filter filter{bits_left_, std::vector<int8_t>(is_done() ? 0 : tally.counts.size(), -1)};
    branches_ = 0;
    // The ranks ascend, and so do their bins, so one scan finds them all.
    int64_t bin = 0, before = 0;
    for (Wanted &wanted : wanted_) {
      if (bin >> bits != wanted.branch) bin = int64_t{wanted.branch} << bits, before = 0;
      while (before + tally.counts[bin] <= wanted.rank_in_branch) before += tally.counts[bin++];
      wanted.rank_in_branch -= before;
      wanted.key = wanted.key << bits | (bin & ((1 << bits) - 1));
      if (is_done()) continue;
      if (filter.branch_of[bin] < 0) filter.branch_of[bin] = branches_++;
      wanted.branch = filter.branch_of[bin];
    }
    filters_.push_back(std::move(filter));
    if (!is_done()) return;
    group_.finish(selected_, [&](int64_t rank) {
      return std::ranges::find(wanted_, rank, &Wanted::rank)->key;
    });
  }

 private:
  struct Wanted {
    int64_t rank, rank_in_branch;
    int branch;
    uint32_t key;
  };

  // Keeps the keys whose leading digit goes on to a branch, and puts the branch in its place.
  struct Filter {
    int shift;
    std::vector<int8_t> branch_of;

    int apply(uint32_t *keys, int count) const {
      const int8_t *table = branch_of.data();
      const int bits = shift;
      int64_t kept = 0;
#pragma GCC unroll 4
      for (int64_t i = 0; i < count; ++i) {
        uint32_t key = keys[i];
        keys[kept] = key, kept += table[key >> bits] >= 0;
      }
      for (int64_t i = 0; i < kept; ++i)
        keys[i] = uint32_t(table[keys[i] >> bits]) << bits | (keys[i] & ((1u << bits) - 1));
      return int(kept);
    }
  };

  // Each increment of one bin waits for the last, so runs of one value are added at once.
  static void add_to_histogram(const uint32_t *keys, int count, int shift, int64_t *counts) {
    constexpr int kRun = 16;
    vectorized([=] {
      int64_t done = 0;
      for (; done + kRun <= count; done += kRun) {
        if (keys[done] == keys[done + kRun - 1] &&
            std::equal(keys + done + 1, keys + done + kRun, keys + done)) {
          counts[keys[done] >> shift] += kRun;
        } else {
          for (int i = 0; i < kRun; ++i) ++counts[keys[done + i] >> shift];
        }
      }
      for (; done < count; ++done) ++counts[keys[done] >> shift];
    });
  }

  int next_digit_bits() const { return std::min(digit_bits_, bits_left_); }

  void list_wanted_ranks() {
    const Percentiles &percentiles = group_.settings.percentiles;
    for (int which = 0; which < percentiles.count; ++which) {
      Ranks ranks = ranks_of(percentiles, which, selected_);
      for (int64_t rank : {ranks.lower, ranks.upper}) wanted_.push_back({rank, rank, 0, 0});
    }
    std::ranges::sort(wanted_, {}, &Wanted::rank);
  }

  Group group_;
  int bits_left_, digit_bits_, branches_ = 1;
  int64_t selected_ = 0;
  std::vector<Wanted> wanted_;
  std::vector<Filter> filters_;
};

void select_alone(const Group &group, Tally &tally) {
  if (group.size <= kSmallGroup) return select_small(group);
  for (Selection selection(group); !selection.is_done(); selection.advance(tally))
    selection.count({0, group.size}, tally);
}

// For groups too large for one worker: each counts `share` rows in each pass.
void select_together(const std::vector<Group> &groups, int64_t share, Workers &workers) {
  std::vector<Selection> selections(groups.begin(), groups.end());
  std::vector<std::vector<Tally>> tallies;
  for (const Group &group : groups) tallies.emplace_back(divide_up(group.size, share));
  while (!std::ranges::all_of(selections, &Selection::is_done)) {
    for (size_t i = 0; i < groups.size(); ++i) {
      for (size_t index = 0; !selections[i].is_done() && index < tallies[i].size(); ++index) {
        Range rows = piece({0, groups[i].size}, share, index);
        workers.add([&, i, index, rows] { selections[i].count(rows, tallies[i][index]); },
                    rows.count);
      }
    }
    workers.finish();
    for (size_t i = 0; i < groups.size(); ++i) {
      if (selections[i].is_done()) continue;
      for (const Tally &other : std::span(tallies[i]).subspan(1)) tallies[i][0].add(other);
      selections[i].advance(tallies[i][0]);
    }
  }
}

}  // namespace

std::vector<double> find_percentiles(std::span<const Grid> grids, const Settings &settings,
                                     Workers &workers) {
  size_t pool_size = settings.pooled ? grids.size() : 1;
  int64_t groups = 0, elements = 0, count = settings.percentiles.count;
  for (size_t i = 0; i < grids.size(); ++i) {
    groups += i % pool_size == 0 ? grids[i].columns : 0;
    elements += grids[i].columns * grids[i].rows;
  }
  // A group with a NaN, or with nothing selected, is left as it is.
  std::vector<double> results(groups * count, NAN);
  int64_t share = std::max(divide_up(elements, 2 * workers.count()), kMinTaskElements);
  std::vector<Group> large;
  double *next = results.data();
  for (size_t first = 0; first < grids.size(); first += pool_size) {
    std::span pool = grids.subspan(first, pool_size);
    int64_t size = 0;
    for (const Grid &grid : pool) size += grid.rows;
    auto group = [=, &settings](int64_t column) {
      return Group{pool, settings, column, size, next + column * count};
    };
    int64_t per_task = divide_up(kMinTaskElements, std::max<int64_t>(size, 1));
    for (int64_t index = 0; index * per_task < pool[0].columns; ++index) {
      Range columns = piece({0, pool[0].columns}, per_task, index);
      if (size > share) {
        large.push_back(group(columns.first));
        continue;
      }
      auto task = [=] {
        Tally tally;
        for (int64_t i = columns.first; i < columns.end(); ++i) select_alone(group(i), tally);
      };
      workers.add(task, columns.count * size);
    }
    next += pool[0].columns * count;
  }
  workers.finish();
  select_together(large, share, workers);
  return results;
}

}  // namespace dali_norm::cpu
