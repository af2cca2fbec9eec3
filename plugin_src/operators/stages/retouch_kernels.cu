// A row of blocks for each image. A block has a thread for each level.
#include "operators/stages/retouch.h"

namespace dali_norm::retouch {
namespace {

constexpr int kPixelsPerThread = 16, kMostBlocksPerImage = 1024;

// In 64 bits, since the last stride may pass 2^31.
template <typename Visit>
__device__ void for_own_pixels(const Step &step, Visit visit) {
  for (int64_t index = blockIdx.y * kLevels + threadIdx.x; index < step.pixels();
       index += gridDim.y * kLevels)
    visit(int(index));
}

__global__ void __launch_bounds__(kLevels) survey_kernel(const Step *steps, Histograms *found) {
  const Step step = steps[blockIdx.x];
  if (!step.needs_histograms()) return;
  __shared__ Histograms own;
  for (int channel = 0; channel < kMostChannels; ++channel) own.counts[channel][threadIdx.x] = 0;
  __syncthreads();
  for_own_pixels(step, [&](int index) {
    survey(step, index, [&](int channel, int level) { atomicAdd(&own.counts[channel][level], 1); });
  });
  __syncthreads();
  for (int channel = 0; channel < kMostChannels; ++channel) {
    if (unsigned count = own.counts[channel][threadIdx.x])
      atomicAdd(&found[blockIdx.x].counts[channel][threadIdx.x], count);
  }
}

__global__ void __launch_bounds__(kLevels)
    write_kernel(const Step *steps, const Histograms *found) {
  const Step step = steps[blockIdx.x];
  __shared__ Histograms own;
  __shared__ Tables tables;
  for (int channel = 0; channel < kMostChannels; ++channel)
    own.counts[channel][threadIdx.x] = found[blockIdx.x].counts[channel][threadIdx.x];
  __syncthreads();
  for (int channel = 0; channel < step.channels; ++channel)
    tables.levels[channel][threadIdx.x] = table_entry(step, own, channel, threadIdx.x);
  __syncthreads();
  for_own_pixels(
      step, [&](int index) { write_pixel(step, tables, steps[blockIdx.x].blur.weights, index); });
}

template <typename T>
__global__ void __launch_bounds__(kLevels) mask_kernel(const Step *steps, int fill) {
  const Step step = steps[blockIdx.x];
  for_own_pixels(step, [&](int index) { write_mask_pixel<T>(step, index, fill); });
}

dim3 grid_for(int count, int most_pixels) {
  return dim3(count, lesser(most_pixels / (kLevels * kPixelsPerThread) + 1, kMostBlocksPerImage));
}

}  // namespace

cudaError_t launch_on_masks(const Step *steps, Type type, int fill, int count, int most_pixels,
                            cudaStream_t stream) {
  auto kernel = visit_mask_type(type, []<typename T>(T) { return mask_kernel<T>; });
  kernel<<<grid_for(count, most_pixels), kLevels, 0, stream>>>(steps, fill);
  return cudaGetLastError();
}

cudaError_t launch(const Step *steps, Histograms *scratch, int count, int most_pixels,
                   cudaStream_t stream) {
  if (cudaError_t status = cudaMemsetAsync(scratch, 0, count * sizeof(Histograms), stream))
    return status;
  dim3 grid = grid_for(count, most_pixels);
  survey_kernel<<<grid, kLevels, 0, stream>>>(steps, scratch);
  write_kernel<<<grid, kLevels, 0, stream>>>(steps, scratch);
  return cudaGetLastError();
}

}  // namespace dali_norm::retouch
