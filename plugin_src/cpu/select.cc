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
    uint32_t *keys = buffer<uint32_t, struct Keys>(kChunkSize);
    for (const Grid &grid : pool) {
      int64_t first = std::max<int64_t>(rows.first, 0), end = std::min(rows.end(), grid.rows);
      for_each_chunk({grid, settings, {column, 1}, {first, end - first}}, [&](const Cells &chunk) {
        visitor(keys, visit_type(settings.type[kInput], [&](auto in) {
                  return read_keys<decltype(in)>(chunk, keys, has_nan);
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
  int read_keys(const Cells &chunk, uint32_t *keys, bool &has_nan) const {
    In *spare = buffer<In, struct Values>(kChunkSize);
    auto *values = static_cast<const In *>(chunk.read(kInput, spare));
    int count = chunk.size();
    if (settings.weighted || settings.nonzero) {
      const double *mask = chunk.read_as(settings.weighted ? kWeights : kInput,
                                         buffer<double, struct Mask>(kChunkSize));
      count = 0;
      for (int i = 0; i < chunk.size(); ++i) spare[count] = values[i], count += mask[i] != 0;
      values = spare;
    }
    vectorized([=, &has_nan] {
      constexpr int kRun = 256;
      int nans = 0;
      for (int64_t done = 0; done < count; done += kRun) {
        prefetch_beyond(values + done, kRun);
        for (int64_t i = done, end = std::min<int64_t>(done + kRun, count); i < end; ++i)
          keys[i] = key_of(values[i]), nans |= is_nan(values[i]);
      }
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
    int bits = next_digit_bits();
    tally.counts.assign(branches_.size() << bits, 0);
    uint32_t *own = buffer<uint32_t, Selection>(kChunkSize);
    tally.has_nan = group_.for_each_keys(rows, [&](uint32_t *keys, int count) {
      vectorized([&](auto instructions) {
        if (wanted_.empty()) return count_digits(instructions, keys, count, tally.counts.data());
        for (size_t branch = 0; branch < branches_.size(); ++branch) {
          int size =
              instructions.filter(keys, count, ~0u << bits_left_, branches_[branch], true, own);
          count_digits(instructions, own, size, &tally.counts[branch << bits]);
        }
      });
    });
  }

  // Takes the tally of all rows. After the last one it writes the results.
  void advance(const Tally &tally) {
    if (wanted_.empty()) {
      selected_ = std::reduce(tally.counts.begin(), tally.counts.end());
      if (tally.has_nan || selected_ == 0) {
        bits_left_ = 0;
        return;
      }
      list_wanted_ranks();
    }
    int bits = next_digit_bits();
    bits_left_ -= bits;
    branches_.clear();
    // The ranks ascend, and so do their bins, so one scan finds them all.
    int64_t bin = 0, before = 0;
    for (Wanted &wanted : wanted_) {
      if (bin >> bits != wanted.branch) bin = wanted.branch << bits, before = 0;
      while (before + tally.counts[bin] <= wanted.rank_in_branch) before += tally.counts[bin++];
      wanted.rank_in_branch -= before;
      wanted.key |= uint32_t(bin & ((1 << bits) - 1)) << bits_left_;
      if (branches_.empty() || branches_.back() != wanted.key) branches_.push_back(wanted.key);
      wanted.branch = branches_.size() - 1;
    }
    if (!is_done()) return;
    group_.finish(selected_, [&](int64_t rank) {
      return std::ranges::find(wanted_, rank, &Wanted::rank)->key;
    });
  }

 private:
  struct Wanted {
    int64_t rank, rank_in_branch, branch;
    uint32_t key;  // the digits found so far
  };

  // Overwrites the keys.
  void count_digits(auto instructions, uint32_t *keys, int count, int64_t *counts) const {
    int shift = bits_left_ - next_digit_bits();
    uint32_t mask = (1u << next_digit_bits()) - 1;
    // Each increment of a bin waits for the last one, so a background is counted all at once.
    if (count >= kSmallGroup) {
      uint32_t a = keys[0] >> shift, b = keys[count / 2] >> shift, c = keys[count - 1] >> shift;
      if (uint32_t common = a == b ? a : c; a == b || a == c || b == c) {
        int others = instructions.filter(keys, count, ~0u << shift, common << shift, false, keys);
        counts[common & mask] += count - others;
        count = others;
      }
    }
#pragma GCC unroll 4
    for (int64_t i = 0; i < count; ++i) ++counts[keys[i] >> shift & mask];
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
  int bits_left_, digit_bits_;
  int64_t selected_ = 0;
  std::vector<Wanted> wanted_;
  std::vector<uint32_t> branches_ = {0};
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
