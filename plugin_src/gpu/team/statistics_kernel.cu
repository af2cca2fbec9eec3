// The mean and the stddev of groups that a team holds in registers, or a thread sums alone.
#include "gpu/box/work.h"
#include "gpu/common/vector.cuh"
#include "gpu/team/seat.cuh"

namespace dali_norm::gpu {
namespace {

struct Statistics {
  float mean, stddev;
};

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

// Of integers of up to 16 bits, whose sums are exact.
__global__ void __launch_bounds__(kTeamThreads, 4)
    measure_columns(const __grid_constant__ Table<TeamWork> table,
                    const __grid_constant__ Settings settings) {
  Seat<kSlots> seat(table, settings);
  Type type = settings.type[kInput];
  const TeamWork &work = seat.work();
  seat.for_each_team([&](int team) {
    Spot at = seat.spot(kInput, team, 0);
    int sums[kSlots] = {};
    int64_t squares[kSlots] = {};
    auto add = [&](unsigned present) {
      Words input;
      Chunk<int> x;
      at.present = present;
      input.fetch<Read::kLast>(at, size_of(type)), input.unpack(at, size_of(type));
      input.decode(type, x);
      for_each_value([&](int slot, int turn) { sums[slot] += x[slot][turn]; });
      if (!settings.writes_spread) return;
      for_each_value(
          [&](int slot, int turn) { squares[slot] += int64_t{x[slot][turn]} * x[slot][turn]; });
    };
    int left = work.view.members;
#pragma unroll 1
    for (; left >= kTurns; left -= kTurns, at.first += kTurns * at.turn_step) add(kWholeChunk);
    if (left > 0) add(kFirstTurn * bits_below(left));
    write_groups(seat, team, [&](int slot) -> Statistics {
      float mean = float(sums[slot] * work.per_member);
      if (!settings.writes_spread) return {mean};
      int64_t scaled_m2 = squares[slot] * work.view.members - int64_t{sums[slot]} * sums[slot];
      return {mean, float(sqrt(scaled_m2 * work.per_member * work.per_degree))};
    });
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
auto kernel_for(const Settings &settings) {
  if (!settings.weighted) return measure_teams<kGroups>;
  return fits_float(settings.type[kWeights]) ? weigh_teams<kGroups, float>
                                             : weigh_teams<kGroups, double>;
}

}  // namespace

void launch_statistics(const TeamLaunch &teams, const Settings &settings, Context &context) {
  auto kernel = teams.seating == Seating::kTeam   ? kernel_for<1>(settings)
                : teams.seating == Seating::kSlot ? kernel_for<kSlots>(settings)
                                                  : measure_columns;
  launch(kernel, {teams.table.blocks, kTeamThreads}, context, teams.table, settings);
}

}  // namespace dali_norm::gpu
