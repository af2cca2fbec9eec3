#include "operators/stages/intensity.h"

namespace dali_norm::intensity {
namespace {

constexpr int kThreads = 256, kValuesPerThread = 32;

__global__ void extremes_kernel(Sample *samples, int count, Type type) {
  if (sample_of_block() >= count) return;
  Sample &sample = samples[sample_of_block()];
  long long least, most;
  visit_type(type, [&](auto tag) {
    find_extremes<decltype(tag)>(sample, blockIdx.x * kThreads + threadIdx.x, sample.size,
                                 gridDim.x * kThreads, least, most);
  });
  for (int lanes = 16; lanes; lanes /= 2) {
    least = lesser(least, __shfl_xor_sync(~0u, least, lanes));
    most = greater(most, __shfl_xor_sync(~0u, most, lanes));
  }
  if (threadIdx.x % 32 == 0) atomicMin(&sample.least, least), atomicMax(&sample.most, most);
}

__global__ void change_kernel(const Sample *samples, int count, Change change, Type type) {
  if (sample_of_block() >= count) return;
  const Sample sample = samples[sample_of_block()];
  visit_type(type, [&](auto tag) {
    write<decltype(tag)>(sample, change, blockIdx.x * kThreads + threadIdx.x, sample.size,
                         gridDim.x * kThreads);
  });
}

}  // namespace

cudaError_t launch(Sample *samples, int count, int64_t largest, Change change, Type type,
                   cudaStream_t stream) {
  dim3 grid = grid_for(count, divide_up(largest, kThreads * kValuesPerThread));
  if (change == Change::kGamma)
    extremes_kernel<<<grid, kThreads, 0, stream>>>(samples, count, type);
  change_kernel<<<grid, kThreads, 0, stream>>>(samples, count, change, type);
  return cudaGetLastError();
}

}  // namespace dali_norm::intensity
