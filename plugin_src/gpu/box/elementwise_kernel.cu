// Applies supplied statistics that change from one element to the next.
#include "gpu/box/formula.cuh"
#include "gpu/box/walk.cuh"
#include "gpu/common/inverse_root.cuh"

namespace dali_norm::gpu {
namespace {

// Returns false where float32's range was not enough.
template <typename Real>
__device__ bool apply_boxes(const Walk &walk) {
  const Settings &settings = walk.settings;
  ParameterReader means(walk, kMean), spreads(walk, kSpread);
  Scaler scaler(walk);
  Real epsilon = settings.epsilon, least = settings.min_stddev * settings.min_stddev;
  bool zero_is_exact = settings.epsilon == 0 && settings.min_stddev == 0, in_range = true;
#pragma unroll 1
  for (int box = 0; box < walk.boxes; ++box) {
    Chunk<float> mean, spread;
    means.read(box, mean), spreads.read(box, spread);
    Chunk<Real> x;
    unsigned selected = walk.read<Read::kLast>(box, x);
    for_each_value([&](int slot, int turn) {
      Real given = spread[slot][turn];
      Real variance =
          greater<Real>(given * (settings.spread_is_variance ? 1 : given) + epsilon, least);
      in_range &= (variance > 0x1p-100f && variance < 0x1p100f) || (given == 0 && zero_is_exact) ||
                  !has(selected, slot, turn);
      x[slot][turn] =
          (x[slot][turn] - mean[slot][turn]) * (variance == 0 ? 0 : inverse_root(variance));
    });
    scaler.apply(box, x, selected);
    Real sum = 0;
    for_each_value([&](int slot, int turn) { sum += x[slot][turn]; });
    in_range &= fabs(sum) < HUGE_VALF;
    Words output;
    output.clamp_and_encode(settings, x);
    walk.write(box, output);
  }
  return in_range;
}

__global__ void __launch_bounds__(kBoxThreads, Full::kBlocks)
    apply_elementwise(const __grid_constant__ Table<BoxWork> table, bool in_float,
                      const __grid_constant__ Settings settings) {
  Walk walk(Full{}, table, settings);
  if (!in_float || !apply_boxes<float>(walk)) apply_boxes<double>(walk);
}

}  // namespace

void launch_elementwise(const BoxLaunch &boxes, const Settings &settings, Context &context) {
  launch(apply_elementwise, {boxes.table.blocks, kBoxThreads}, context, boxes.table,
         fits_float(settings.type[kInput]), settings);
}

}  // namespace dali_norm::gpu
