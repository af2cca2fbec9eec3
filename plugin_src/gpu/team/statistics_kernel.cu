// The mean and the stddev of groups that a team holds in registers, or a thread sums alone.
#include "gpu/box/work.h"
#include "gpu/common/vector.cuh"
#include "gpu/team/running_sums.cuh"

namespace dali_norm::gpu {
namespace {

// The value of the input's type that is nearest to the mean. About it little can cancel, and a
// flat group is exactly flat.
__device__ double center_near(double mean, Type type) {
  return type < Type::kF16 ? rint(mean) : float(mean);
}

// In both, what is absent is zero, and so is its weight.

template <int kGroups, int kShare>
__device__ Statistics plain_statistics(Seat<kGroups> &seat, const double (&x)[kShare],
                                       unsigned present) {
  const TeamWork &work = seat.work();
  Pair<double> sums{x[0]};
#pragma unroll
  for (int i = 1; i < kShare; ++i) sums.first += x[i];
  double mean = seat.join(sums).first * work.per_member;
  if (!seat.settings.writes_spread) return {float(mean)};
  double center = center_near(mean, seat.settings.type[kInput]);
  sums = {};
#pragma unroll
  for (int i = 0; i < kShare; ++i) {
    if (double distance = x[i] - center; present >> i & 1)
      sums.add({distance, distance * distance});
  }
  auto [rest, squares] = seat.join(sums);
  double m2 = greater(squares - rest * (rest * work.per_member), 0.0);
  return {float(mean), float(sqrt(m2 * work.per_degree))};
}

template <int kGroups, int kShare, typename Weight>
__device__ Statistics weighted_statistics(Seat<kGroups> &seat, const double (&x)[kShare],
                                          const Weight (&weights)[kShare]) {
  Pair<double> sums{};
#pragma unroll
  for (int i = 0; i < kShare; ++i) sums.add({weights[i] * x[i], weights[i]});
  auto [sum, weight] = seat.join(sums);
  double mean = weight == 0 ? NAN : sum / weight;
  if (!seat.settings.writes_spread) return {float(mean)};
  double center = center_near(mean, seat.settings.type[kInput]);
  sums = {};
#pragma unroll
  for (int i = 0; i < kShare; ++i) {
    double distance = x[i] - center, weighted = weights[i] * distance;
    sums.add({weighted, weighted * distance});
  }
  auto [rest, squares] = seat.join(sums);
  double m2 = greater(squares - rest * (rest / weight), 0.0), ddof = seat.settings.ddof;
  return {float(mean), float(sqrt(variance({weight, 0, 0, m2}, ddof)))};
}

template <int kGroups>
__device__ void store(Spot spot, int64_t copy_stride, const float (&values)[kGroups]) {
#pragma unroll 1
  for (int copy = int(Seat<kGroups>::work().copies); copy > 0; --copy, spot.first += copy_stride) {
    if constexpr (kGroups > 1) {
      if (spot.packed && spot.first % sizeof values == 0) {
        store_vector(pointer_to<float>(spot.first), values);
        continue;
      }
    }
#pragma unroll
    for (int group = 0; group < kGroups; ++group)
      __stcs(pointer_to<float>(spot.first + group * spot.slot_step), values[group]);
  }
}

// `find(group)` gives the statistics of one of the thread's groups.
template <int kGroups, typename Find>
__device__ void write_groups(const Seat<kGroups> &seat, int team, const Find &find) {
  float means[kGroups], stddevs[kGroups];
#pragma unroll
  for (int group = 0; group < kGroups; ++group) {
    Statistics found = find(group);
    means[group] = found.mean, stddevs[group] = found.stddev;
  }
  if (seat.lane() > 0) return;
  store(seat.spot(kOutput, team, 0), seat.work().mean_copy_stride, means);
  if (seat.settings.writes_spread)
    store(seat.spot(kSpread, team, 0), seat.work().stddev_copy_stride, stddevs);
}

// Adds the chunk `at` to the sums of the thread's groups.
template <int kGroups, typename Sums>
__device__ void add_chunk(const Spot &at, bool is_first, const Settings &settings,
                          Sums (&sums)[kGroups]) {
  using Value = typename Sums::Value;
  Type type = settings.type[kInput];
  Words input;
  Chunk<Value> x;
  input.fetch<Read::kLast>(at, size_of(type)), input.unpack(at, size_of(type));
  input.decode(type, x);
  for_each_value([&](int slot, int turn) { sums[slot % kGroups].sum += x[slot][turn]; });
  if (!settings.writes_spread) return;
  for_each_value([&](int slot, int turn) {
    if (is_first && turn == 0) sums[slot % kGroups].start_at(x[slot][turn]);
    sums[slot % kGroups].add_square(x[slot][turn], has(at.present, slot, turn));
  });
}

template <typename Sums>
__global__ void __launch_bounds__(kTeamThreads, std::is_same_v<Sums, IntegerSums> ? 4 : 3)
    measure_columns(const __grid_constant__ Table<TeamWork> table,
                    const __grid_constant__ Settings settings) {
  Seat<kSlots> seat(table, settings);
  seat.for_each_team([&](int team) {
    Spot at = seat.spot(kInput, team, kWholeChunk);
    Sums sums[kSlots];
    int members = seat.view().members, left = members;
#pragma unroll 1
    for (; left >= kTurns; left -= kTurns, at.first += kTurns * at.turn_step)
      add_chunk(at, left == members, settings, sums);
    at.present = kFirstTurn * bits_below(left);
    if (left > 0) add_chunk(at, left == members, settings, sums);
    write_groups(seat, team, [&](int slot) { return sums[slot].finish(seat); });
  });
}

__global__ void __launch_bounds__(kTeamThreads, 6)
    measure_integer_teams(const __grid_constant__ Table<TeamWork> table,
                          const __grid_constant__ Settings settings) {
  Seat<1> seat(table, settings);
  seat.for_each_team([&](int team) {
    IntegerSums sums[1];
    add_chunk(seat.spot(kInput, team, seat.present()), /*is_first=*/true, settings, sums);
    write_groups(seat, team, [&](int) { return sums[0].finish(seat); });
  });
}

template <int kGroups>
__global__ void __launch_bounds__(kTeamThreads, 4)
    measure_teams(const __grid_constant__ Table<TeamWork> table,
                  const __grid_constant__ Settings settings) {
  Seat<kGroups> seat(table, settings);
  int size = size_of(settings.type[kInput]);
  seat.for_each_team([&](int team) {
    Words input;
    Spot at = seat.spot(kInput, team, seat.present());
    input.fetch<Read::kLast>(at, size), input.unpack(at, size);
    Chunk<double> x;
    input.decode(settings.type[kInput], x);
    write_groups(seat, team, [&](int group) {
      return plain_statistics(seat, share_of<kGroups>(x, group),
                              seat.present() >> group * seat.kShare);
    });
  });
}

// `Weight` holds every value of the weights.
template <int kGroups, typename Weight>
__global__ void __launch_bounds__(kTeamThreads, std::is_same_v<Weight, float> ? 3 : 2)
    weigh_teams(const __grid_constant__ Table<TeamWork> table,
                const __grid_constant__ Settings settings) {
  Seat<kGroups> seat(table, settings);
  seat.for_each_team([&](int team) {
    Words input;
    Chunk<Weight> weights;
    auto [at, weights_at] = seat.spots(team, kInput, kWeights);
    read_weighted(at, weights_at, settings, input, weights);
    // Without weight, even a NaN must not count.
    if (settings.type[kInput] >= Type::kF16) {
      for_each_value([&](int slot, int turn) {
        if (weights[slot][turn] == 0) input.of[slot][turn] = 0;
      });
    }
    Chunk<double> x;
    input.decode(settings.type[kInput], x);
    write_groups(seat, team, [&](int group) {
      return weighted_statistics(seat, share_of<kGroups>(x, group),
                                 share_of<kGroups>(weights, group));
    });
  });
}

template <int kGroups>
auto weighing_kernel(Type weights) {
  return fits_float(weights) ? weigh_teams<kGroups, float> : weigh_teams<kGroups, double>;
}

auto kernel_for(Seating seating, const Settings &settings) {
  bool is_team = seating == Seating::kTeam;
  if (settings.weighted) {
    return (is_team ? weighing_kernel<1> : weighing_kernel<kSlots>)(settings.type[kWeights]);
  }
  if (settings.type[kInput] < Type::kU32)
    return is_team ? measure_integer_teams : measure_columns<IntegerSums>;
  if (seating == Seating::kColumn) return measure_columns<PivotedDoubles>;
  return is_team ? measure_teams<1> : measure_teams<kSlots>;
}

}  // namespace

void launch_statistics(const TeamLaunch &teams, const Settings &settings, Context &context) {
  auto kernel = kernel_for(teams.seating, settings);
  launch(kernel, {teams.table.blocks, kTeamThreads}, context, teams.table, settings);
}

}  // namespace dali_norm::gpu
