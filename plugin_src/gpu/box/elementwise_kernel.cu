// Applies supplied statistics that change from one element to the next.
#include "gpu/box/formula.cuh"

namespace dali_norm::gpu {
namespace {

// Returns false where float32's range was not enough.
template <typename Real>
__device__ bool apply_walk(const Walk &walk) {
  const Settings &settings = walk.settings;
  ParameterReader<kMean> means(walk);
  ParameterReader<kSpread> spreads(walk);
  Scaler scaler(walk);
  Real epsilon = settings.epsilon, least = settings.min_stddev * settings.min_stddev;
  bool zero_is_exact = settings.epsilon == 0 && settings.min_stddev == 0, in_range = true;
  walk.for_each_chunk([&](const Chunk &chunk) {
    float mean[kChunk], spread[kChunk];
    means.read(chunk, mean), spreads.read(chunk, spread);
    Real x[kChunk], sum = 0;
    walk.read_input(chunk, x);
    unsigned selected = walk.selection(chunk, x);
#pragma unroll
    for (int i = 0; i < kChunk; ++i) {
      Real variance = greater<Real>(
          Real{spread[i]} * (settings.spread_is_variance ? 1 : spread[i]) + epsilon, least);
      in_range &= (variance > 0x1p-100f && variance < 0x1p100f) ||
                  (spread[i] == 0 && zero_is_exact) || i >= chunk.count;
      x[i] = (x[i] - mean[i]) * (variance == 0 ? 0 : rsqrt(variance));
    }
    scaler.apply(chunk, x, selected);
#pragma unroll
    for (Real y : x) sum += y;
    in_range &= fabs(sum) < HUGE_VALF;
    walk.write(chunk, x);
  });
  return in_range;
}

__global__ void __launch_bounds__(kBoxThreads, kBoxesPerMultiprocessor)
    apply_elementwise(const __grid_constant__ Table<BoxWork> table, bool in_double,
                      const __grid_constant__ Settings settings) {
  __shared__ BoxWork work;
  table.fetch_owner(blockIdx.x, work);
  BoxQueue queue(work, blockIdx.x, 1, settings);
  Seat seat(work.view);
  queue.write([&](const Box &box) {
    Walk walk(work.view, box, seat, settings);
    if (in_double || !apply_walk<float>(walk)) apply_walk<double>(walk);
  });
}

}  // namespace

void launch_elementwise(const BoxLaunch &boxes, const Settings &settings, Context &context) {
  launch(apply_elementwise, grid_of(boxes), context, boxes.table, applies_in_double(settings),
         settings);
}

}  // namespace dali_norm::gpu
