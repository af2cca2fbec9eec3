// Normalizes groups that a team holds in registers, so that each is read once.
#include <limits>

#include "gpu/box/formula.cuh"
#include "gpu/box/work.h"
#include "gpu/common/extrema.cuh"
#include "gpu/common/inverse_root.cuh"
#include "gpu/team/staging.cuh"

namespace dali_norm::gpu {
namespace {

struct Peak {
  float magnitude;

  __device__ void add(const Peak &other) { magnitude = fmaxf(magnitude, fabsf(other.magnitude)); }
};

// A power of two that brings `largest` near 1, so that no square leaves float32's range.
__device__ float prescale_for(float largest) {
  return __int_as_float(greater(254 - (__float_as_int(largest) >> 23), 1) << 23);
}

// One instruction. Counts and prescaled ranges are never subnormal.
__device__ float inverse_of(float value) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(value));
  return value;
}
__device__ double inverse_of(double value) { return 1 / value; }

// Each of the two turns a thread's share of a group into the values before the scale.

template <int kGroups, typename Real, int kShare>
__device__ void stretch(Seat<kGroups> &seat, Real (&x)[kShare], unsigned selected) {
  ExtremaIn<Real> range;
#pragma unroll
  for (int i = 0; i < kShare; ++i) {
    if (selected >> i & 1) range.add({x[i], x[i]});
  }
  range = seat.join(range);
  Real prescale = 1;
  if constexpr (std::is_same_v<Real, float>)
    prescale = prescale_for(fmaxf(fabsf(range.lowest), fabsf(range.highest)));
  Real lowest = range.lowest * prescale, width = range.highest * prescale - lowest;
  Real gain = width == 0 ? 0 : width < HUGE_VALF ? inverse_of(width) : NAN;
#pragma unroll
  for (int i = 0; i < kShare; ++i) x[i] = (x[i] * prescale - lowest) * gain;
}

// The settings in the kernel's precision.
template <typename Real>
struct Constants {
  Real ddof, epsilon, min_stddev;
};

// What is not selected is zero. `supplied` is the mean or the spread, if one of them is not
// computed.
template <int kGroups, typename Real, int kShare>
__device__ void standardize(Seat<kGroups> &seat, Real (&x)[kShare], unsigned selected,
                            float supplied, const Constants<Real> &constants) {
  const Settings &settings = seat.settings;
  Real prescale = 1;
  if constexpr (std::is_same_v<Real, float>) {
    if (settings.type[kInput] == Type::kF32 || !settings.computes_mean) {
      Peak peak{fabsf(supplied)};
#pragma unroll
      for (int i = 0; i < kShare; ++i) peak.add({x[i]});
      prescale = prescale_for(seat.join(peak).magnitude);
#pragma unroll
      for (int i = 0; i < kShare; ++i) x[i] *= prescale;
    }
  }
  Pair<Real> sums{x[0], Real(__popc(selected & bits_below(kShare)))};
#pragma unroll
  for (int i = 1; i < kShare; ++i) sums.first += x[i];
  auto [sum, count] = seat.join(sums);
  Real per_member = inverse_of(count);
  Real center = settings.computes_mean ? sum * per_member : supplied * prescale;

  Pair<Real> distances{};
#pragma unroll
  for (int i = 0; i < kShare; ++i) {
    if (selected >> i & 1) x[i] -= center;
    distances.add({x[i], x[i] * x[i]});
  }
  auto [rest, m2] = seat.join(distances);
  // The center is a few roundings off. It moves to the number nearest to the mean, where little
  // can cancel and a flat group is exactly flat.
  Real step = 0, offset = 0;
  if (settings.computes_mean && fabs(center) < HUGE_VALF) {
    step = (center + rest * per_member) - center;
    Real left = rest - count * step;
    offset = left * per_member;
    m2 = m2 - step * (rest + left) - left * offset;
  }

  Real variance = count > constants.ddof ? m2 * inverse_of(count - constants.ddof) : 0;
  if (!(m2 < HUGE_VALF)) variance = NAN;
  if (std::is_same_v<Real, double> && !settings.computes_spread)
    variance = Real(supplied) * (settings.spread_is_variance ? 1 : supplied);
  Real least = constants.min_stddev * prescale;
  variance = greater(variance + constants.epsilon * prescale * prescale, least * least);
  // After the prescale, only a flat group has less.
  constexpr Real kLeast = std::numeric_limits<Real>::min();
  Real gain = variance < kLeast ? 0 : inverse_root(variance), bias = -offset * gain;
#pragma unroll
  for (int i = 0; i < kShare; ++i) x[i] = (x[i] - step) * gain + bias;
}

template <typename Real, int kGroups>
__global__ void __launch_bounds__(kTeamThreads, std::is_same_v<Real, float> ? 4 : 3)
    normalize_teams(const __grid_constant__ Table<TeamWork> table, Constants<Real> constants,
                    const __grid_constant__ Settings settings) {
  Seat<kGroups> seat(table, settings);
  Scaler scaler(seat);
  ParameterReader supplier(seat, settings.computes_mean ? kSpread : kMean);
  seat.for_each_team([&](int team) {
    Chunk<float> supplied;
    supplier.read(team, supplied, kGroups > 1 ? kFirstTurn : 1);
    auto [input, output] = seat.spots(team, kInput, kOutput);
    Words words;
    unsigned selected = read_selected<Read::kLast>(
        input, settings, settings.weighted,
        [&] { return seat.spot(kWeights, team, seat.present()); }, words);
    Chunk<Real> x;
    if (settings.weighted) words.clear_all_but(selected);
    words.decode(settings.type[kInput], x);
    if (settings.statistic == Statistic::kExtrema) {
      for_each_group<kGroups>(x, selected,
                              [&](int, auto &own, unsigned bits) { stretch(seat, own, bits); });
    } else {
      for_each_group<kGroups>(x, selected, [&](int group, auto &own, unsigned bits) {
        standardize(seat, own, bits, supplied[group][0], constants);
      });
    }
    scaler.apply(team, x, selected | (kWholeChunk & ~seat.present()));
    words.clamp_and_encode(settings, x);
    // Read anew, to spare their registers.
    output.slot_step = seat.view().slot_step[kOutput];
    output.turn_step = seat.view().turn_step[kOutput];
    int size = size_of(settings.type[kOutput]);
    if constexpr (kGroups == 1) {
      if (seat.view().staged) return store_staged(seat, words, output, size);
    }
    words.store(output, size);
  });
}

}  // namespace

void launch_normalize(const TeamLaunch &teams, const Settings &settings, Context &context) {
  auto run = [&]<typename Real>(Real) {
    launch(
        teams.seating == Seating::kSlot ? normalize_teams<Real, kSlots> : normalize_teams<Real, 1>,
        {teams.table.blocks, kTeamThreads, teams.staged ? kStagingBytes : 0}, context, teams.table,
        Constants<Real>{Real(settings.ddof), Real(settings.epsilon), Real(settings.min_stddev)},
        settings);
  };
  fits_float(settings.type[kInput]) && !settings.needs_double_sums() ? run(0.f) : run(0.0);
}

}  // namespace dali_norm::gpu
