// Normalizes very many short groups. Each slot of a thread has a whole group, so nothing is merged,
// and float32 is enough for its formula too.
#include "gpu/box/formula.cuh"
#include "gpu/box/sums.cuh"

namespace dali_norm::gpu {
namespace {

// A thread's chunks of one column. A column of one box stays in registers.
class Column {
 public:
  __device__ Column(const Walk &walk, int first) : walk_(walk), first_(first) {}

  template <typename Visitor>
  __device__ void for_each_chunk(const Visitor &visitor) {
#pragma unroll 1
    for (int box = first_; box < first_ + walk_.depth; ++box) {
      if (box != held_) selected_ = walk_.read<Read::kEarly>(held_ = box, x_);
      visitor(box, x_, selected_);
    }
  }

 private:
  const Walk &walk_;
  int first_, held_ = -1;
  Chunk<float> x_;
  unsigned selected_;
};

// A power of two that brings `largest` near 1, so that no square leaves float32's range.
__device__ float prescale_for(float largest) {
  return __int_as_float(greater(254 - (__float_as_int(largest) >> 23), 1) << 23);
}

__device__ Affine affine_of_range(float lowest, float highest) {
  float prescale = prescale_for(fmaxf(fabsf(lowest), fabsf(highest)));
  float range = highest * prescale - lowest * prescale;
  return {prescale, lowest * prescale,
          range == 0          ? 0
          : range < HUGE_VALF ? __fdividef(1, range)
                              : NAN,
          0};
}

// Measured from a supplied mean, or else from the middle of the group's range.
__device__ void find_affines(const Walk &walk, int first, Column &column,
                             const SlotExtrema<float> &extrema, Affine (&affines)[kSlots]) {
  const Settings &settings = walk.settings;
  Chunk<float> means = {};
  if (!settings.computes_mean) ParameterReader<kMean>(walk).read(first, means, kFirstTurn);
#pragma unroll
  for (int slot = 0; slot < kSlots; ++slot) {
    float lowest = extrema.lowest[slot], highest = extrema.highest[slot], mean = means[slot][0];
    float prescale = prescale_for(fmaxf(fmaxf(fabsf(lowest), fabsf(highest)), fabsf(mean)));
    affines[slot].prescale = prescale;
    affines[slot].center =
        settings.computes_mean ? 0.5f * (lowest * prescale + highest * prescale) : mean * prescale;
  }
  float count[kSlots] = {}, sum[kSlots] = {}, squares[kSlots] = {};
  column.for_each_chunk([&](int, const Chunk<float> &x, unsigned selected) {
    for_each_value([&](int slot, int turn) {
      if (!has(selected, slot, turn)) return;
      float distance = x[slot][turn] * affines[slot].prescale - affines[slot].center;
      count[slot] += 1, sum[slot] += distance, squares[slot] += distance * distance;
    });
  });
  float ddof = settings.ddof, epsilon = settings.epsilon, min_stddev = settings.min_stddev;
#pragma unroll
  for (int slot = 0; slot < kSlots; ++slot) {
    float prescale = affines[slot].prescale, least = min_stddev * prescale;
    float offset = settings.computes_mean ? __fdividef(sum[slot], count[slot]) : 0;
    float m2 = squares[slot] - sum[slot] * offset;
    float variance = m2 * (count[slot] > ddof ? __fdividef(1, count[slot] - ddof) : 0);
    variance = greater(variance + epsilon * prescale * prescale, least * least);
    affines[slot].gain = variance == 0 ? 0 : rsqrtf(variance);
    affines[slot].bias = -offset * affines[slot].gain;
  }
}

__global__ void __launch_bounds__(kBoxThreads, Full::kBlocks)
    normalize_short_groups(const __grid_constant__ Table<BoxWork> table,
                           const __grid_constant__ Settings settings) {
  Walk walk(Full{}, table, settings);
  Scaler scaler(walk);
#pragma unroll 1
  for (int first = 0; first < walk.boxes; first += walk.depth) {
    Column column(walk, first);
    SlotExtrema<float> extrema;
    column.for_each_chunk([&](int box, const Chunk<float> &x, unsigned selected) {
      walk.prefetch(box + walk.depth);
      extrema.add(x, selected);
    });
    Affine affines[kSlots];
    if (settings.statistic == Statistic::kExtrema) {
#pragma unroll
      for (int slot = 0; slot < kSlots; ++slot)
        affines[slot] = affine_of_range(extrema.lowest[slot], extrema.highest[slot]);
    } else {
      find_affines(walk, first, column, extrema, affines);
    }
    column.for_each_chunk([&](int box, Chunk<float> &x, unsigned selected) {
      for_each_value([&](int slot, int turn) { x[slot][turn] = affines[slot](x[slot][turn]); });
      scaler.apply(box, x, selected);
      walk.write(box, x);
    });
  }
}

}  // namespace

void launch_short_groups(const BoxLaunch &boxes, const Settings &settings, Context &context) {
  launch(normalize_short_groups, {boxes.table.blocks, kBoxThreads}, context, boxes.table, settings);
}

}  // namespace dali_norm::gpu
