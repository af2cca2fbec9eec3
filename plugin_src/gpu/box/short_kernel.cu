// Very many short groups. A thread's chunk holds one value of each of several groups, and the
// thread steps through those groups together.
#include "gpu/box/formula.cuh"

namespace dali_norm::gpu {
namespace {

// Calls `visitor(i, x)` for each selected value of the chunk's i-th group.
template <typename Real, int kCount, typename Visitor>
__device__ void for_each_member(const Walk &walk, const Chunk &groups, const Visitor &visitor) {
  walk.for_each_beside(groups, [&](const Chunk &chunk) {
    Real x[kCount];
    walk.read_input(chunk, x);
    unsigned selected = walk.selection(chunk, x);
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      if (selected >> i & 1) visitor(i, x[i]);
    }
  });
}

template <typename Real, int kCount>
__device__ void find_extrema(const Walk &walk, const Chunk &groups, Real (&lowest)[kCount],
                             Real (&highest)[kCount]) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) lowest[i] = HUGE_VALF, highest[i] = -HUGE_VALF;
  for_each_member<Real, kCount>(walk, groups, [&](int i, Real x) {
    lowest[i] = fmin(lowest[i], x), highest[i] = greater_or_nan(highest[i], x);
  });
}

// Float32 is enough for a short group that is measured from the middle of its range, once a power
// of two has brought its largest value near 1.
template <int kCount>
__device__ void find_affines(const Walk &walk, const Chunk &groups, Affine (&affines)[kCount]) {
  const Settings &settings = walk.settings;
  float lowest[kCount], highest[kCount];
  find_extrema(walk, groups, lowest, highest);
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    int exponent = __float_as_int(fmaxf(fabsf(lowest[i]), fabsf(highest[i]))) >> 23;
    float prescale = affines[i].prescale = __int_as_float(greater(254 - exponent, 1) << 23);
    lowest[i] *= prescale, highest[i] *= prescale;
  }
  if (settings.statistic == Statistic::kExtrema) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      float range = highest[i] - lowest[i];
      affines[i] = {affines[i].prescale, lowest[i],
                    range == 0          ? 0
                    : range < HUGE_VALF ? __fdividef(1, range)
                                        : NAN,
                    0};
    }
    return;
  }
  float count[kCount] = {}, sum[kCount] = {}, squares[kCount] = {};
#pragma unroll
  for (int i = 0; i < kCount; ++i) affines[i].center = 0.5f * (lowest[i] + highest[i]);
  for_each_member<float, kCount>(walk, groups, [&](int i, float x) {
    float distance = x * affines[i].prescale - affines[i].center;
    count[i] += 1, sum[i] += distance, squares[i] += distance * distance;
  });
  float ddof = settings.ddof, epsilon = settings.epsilon, min_stddev = settings.min_stddev;
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    float prescale = affines[i].prescale, offset = __fdividef(sum[i], count[i]),
          least = min_stddev * prescale;
    float m2 = squares[i] - sum[i] * offset;
    float variance = m2 * (count[i] > ddof ? __fdividef(1, count[i] - ddof) : 0);
    variance = greater(variance + epsilon * prescale * prescale, least * least);
    affines[i].gain = variance == 0 ? 0 : rsqrtf(variance);
    affines[i].bias = -offset * affines[i].gain;
  }
}

// Measured from each group's heaviest value.
template <int kCount>
__device__ void find_moments(const Walk &walk, const Chunk &groups, Moments (&moments)[kCount]) {
  auto for_each_weighted = [&](const auto &visitor) {
    if (!walk.settings.weighs())
      return for_each_member<double, kCount>(walk, groups,
                                             [&](int i, double x) { visitor(i, x, 1.0); });
    walk.for_each_beside(groups, [&](const Chunk &chunk) {
      double x[kCount], weights[kCount];
      walk.read_input(chunk, x), walk.read_weights(chunk, weights);
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        if (weights[i] != 0) visitor(i, x[i], weights[i]);
      }
    });
  };
  double pivot[kCount] = {}, heaviest[kCount] = {}, total[kCount] = {}, sum[kCount] = {},
         squares[kCount] = {};
  // A mean alone is as good without a pivot.
  if (walk.settings.normalizes || walk.view.start[kSpread]) {
    for_each_weighted([&](int i, double x, double weight) {
      if (fabs(weight) > heaviest[i]) pivot[i] = x, heaviest[i] = fabs(weight);
    });
#pragma unroll
    for (double &value : pivot) value = pivot_from(value);
  }
  for_each_weighted([&](int i, double x, double weight) {
    double distance = x - pivot[i];
    total[i] += weight, sum[i] += weight * distance, squares[i] += weight * distance * distance;
  });
#pragma unroll
  for (int i = 0; i < kCount; ++i)
    moments[i] = moments_from_sums(total[i], pivot[i], sum[i], squares[i]);
}

template <int kCount>
__device__ void find_affines(const Walk &walk, const Chunk &groups, WideAffine (&affines)[kCount]) {
  const Settings &settings = walk.settings;
  if (settings.statistic == Statistic::kExtrema) {
    double lowest[kCount], highest[kCount];
    find_extrema(walk, groups, lowest, highest);
#pragma unroll
    for (int i = 0; i < kCount; ++i)
      affines[i] =
          affine_in<double>(standardizer_of(Extrema{lowest[i], highest[i]}, settings, 0), 1, 0);
    return;
  }
  Moments moments[kCount];
  find_moments(walk, groups, moments);
  float mean[kCount] = {}, spread[kCount] = {};
  if (!settings.computes_mean) ParameterReader<kMean>(walk).read(groups, mean);
  if (!settings.computes_spread) ParameterReader<kSpread>(walk).read(groups, spread);
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    Parameters supplied{mean[i], spread[i]};
    affines[i] = affine_in<double>(
        standardizer_of(partial_of(moments[i], settings, supplied), settings, supplied), 1, 0);
  }
}

// As many groups as a thread has registers for.
template <typename Real>
constexpr int kGroupsAtOnce = std::is_same_v<Real, float> ? kChunk : kChunk / 2;

template <typename Real>
__global__ void __launch_bounds__(kBoxThreads, kBoxesPerMultiprocessor)
    normalize_short_groups(const __grid_constant__ Table<BoxWork> table,
                           const __grid_constant__ Settings settings) {
  constexpr int kCount = kGroupsAtOnce<Real>;
  __shared__ BoxWork work;
  table.fetch_owner(blockIdx.x, work);
  BoxQueue queue(work, blockIdx.x, 1, settings);
  Seat seat(work.view);
  queue.write([&](const Box &box) {
    Walk walk(work.view, box, seat, settings);
    Scaler scaler(walk);
    walk.for_each_in_line<kCount>(walk.start(), [&](const Chunk &groups) {
      AffineIn<Real> affines[kCount];
      find_affines(walk, groups, affines);
      walk.for_each_beside(groups, [&](const Chunk &chunk) {
        Real x[kCount];
        walk.read_input(chunk, x);
        unsigned selected = walk.selection(chunk, x);
#pragma unroll
        for (int i = 0; i < kCount; ++i) x[i] = affines[i](x[i]);
        scaler.apply(chunk, x, selected);
        walk.write(chunk, x);
      });
    });
  });
}

__global__ void __launch_bounds__(kBoxThreads, kBoxesPerMultiprocessor)
    reduce_short_groups(const __grid_constant__ Table<BoxWork> table,
                        const __grid_constant__ Settings settings) {
  constexpr int kCount = kGroupsAtOnce<double>;
  __shared__ BoxWork work;
  table.fetch_owner(blockIdx.x, work);
  BoxQueue queue(work, blockIdx.x, 1, settings);
  Seat seat(work.view);
  queue.read([&](const Box &box) {
    Walk walk(work.view, box, seat, settings);
    auto stride_of = [](const BoxAxis &axis) { return axis.group_stride; };
    Track numbers(walk, box.first_group, stride_of);
    walk.for_each_in_line<kCount>(walk.start(), [&](const Chunk &groups) {
      Moments moments[kCount];
      find_moments(walk, groups, moments);
      int64_t step, group = numbers.seek(work.view, groups, stride_of, step);
#pragma unroll
      for (int i = 0; i < kCount; ++i, group += step) {
        if (i < groups.count)
          write_statistics(moments[i], settings.ddof, work.view.start[kOutput],
                           work.view.start[kSpread], group);
      }
    });
  });
}

}  // namespace

void launch_short_groups(const BoxLaunch &boxes, const Settings &settings, Context &context) {
  bool wide = reduces_in_double(settings) || !settings.computes_mean;
  launch(!settings.normalizes ? reduce_short_groups
         : wide               ? normalize_short_groups<double>
                              : normalize_short_groups<float>,
         grid_of(boxes), context, boxes.table, settings);
}

}  // namespace dali_norm::gpu
