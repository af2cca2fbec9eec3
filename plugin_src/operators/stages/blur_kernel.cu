// A thread blurs a stretch of one column in registers. Its block then blurs those across.
#include "operators/stages/blur.h"

namespace dali_norm::blur {
namespace {

constexpr int kThreads = Pass::kThreads, kRows = Pass::kRows;

// Where a thread works in a tile.
struct Seat {
  int64_t plane;  // its offset
  int top, column, first_column;
  bool reads, writes;

  __device__ Seat(const Pass &pass, int64_t tile) {
    int64_t strip;
    if (pass.step == 0) {
      strip = quotient(tile * kThreads + threadIdx.x, pass.columns);
      column = tile * kThreads + threadIdx.x - strip * pass.columns;
      reads = writes = strip < pass.outer * pass.segments();
    } else {
      int width = pass.tile_width(), across = divide_up(pass.columns, width);
      strip = quotient(tile, across);
      int left = (tile - strip * across) * width;
      // The last tile moves left, so that it holds all the columns that its edge mirrors.
      first_column = greater(lesser(left - pass.radius * pass.step, pass.columns - kThreads), 0);
      column = first_column + threadIdx.x;
      reads = column < pass.columns, writes = reads && column >= left && column < left + width;
    }
    int64_t outer = quotient(strip, pass.segments());
    plane = outer * pass.length * pass.columns, top = (strip - outer * pass.segments()) * kRows;
  }
};

// For an index within one mirroring. Any further one serves no output.
__device__ int mirrored_once(int index, int extent) {
  return greater(lesser(abs(index), 2 * extent - 2 - index), 0);
}

template <int kRadius>
__device__ void blur_unrolled(const Pass &pass, const Seat &seat, float (*shared)[kThreads]) {
  float weights[kRadius + 1], values[kRows + 2 * kRadius];
  const float *__restrict__ input = pointer_to<const float>(pass.input) + seat.plane + seat.column;
  float *__restrict__ output = pointer_to<float>(pass.output) + seat.plane + seat.column;
#pragma unroll
  for (int tap = 0; tap <= kRadius; ++tap)
    weights[tap] = pointer_to<const float>(pass.weights)[tap];
  if (seat.reads) {
#pragma unroll
    for (int row = 0; row < kRows + 2 * kRadius; ++row)
      values[row] = input[mirrored_once(seat.top + row - kRadius, pass.length) * pass.columns];
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      float sum = weights[0] * values[row + kRadius];
#pragma unroll
      for (int tap = 1; tap <= kRadius; ++tap)
        sum += weights[tap] * (values[row + kRadius - tap] + values[row + kRadius + tap]);
      if (pass.step) {
        shared[row][threadIdx.x] = sum;
      } else if (seat.top + row < pass.length) {
        output[(seat.top + row) * pass.columns] = sum;
      }
    }
  }
  if (pass.step == 0) return;
  __syncthreads();
  if (seat.writes) {
    int x = seat.column / pass.step, width = pass.columns / pass.step;
    int places[2 * kRadius + 1];
#pragma unroll
    for (int tap = 0; tap <= 2 * kRadius; ++tap)
      places[tap] = threadIdx.x + (mirrored_once(x + tap - kRadius, width) - x) * pass.step;
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      const float *line = shared[row];
      float sum = weights[0] * line[places[kRadius]];
#pragma unroll
      for (int tap = 1; tap <= kRadius; ++tap)
        sum += weights[tap] * (line[places[kRadius - tap]] + line[places[kRadius + tap]]);
      if (seat.top + row < pass.length) output[(seat.top + row) * pass.columns] = sum;
    }
  }
  __syncthreads();
}

__device__ void blur_any(const Pass &pass, const Seat &seat) {
  const float *weights = pointer_to<const float>(pass.weights);
  const float *input = pointer_to<const float>(pass.input) + seat.plane + seat.column;
  for (int row = seat.top; seat.writes && row < lesser(seat.top + kRows, pass.length); ++row) {
    float sum = 0;
    for (int tap = -pass.radius; tap <= pass.radius; ++tap)
      sum += weights[abs(tap)] * input[mirrored(row + tap, pass.length) * pass.columns];
    pointer_to<float>(pass.output)[seat.plane + seat.column + row * pass.columns] = sum;
  }
}

template <int kRadius = Pass::kLargestUnrolled>
__device__ void blur_tile(const Pass &pass, const Seat &seat, float (*shared)[kThreads]) {
  if constexpr (kRadius == 0) {
    blur_any(pass, seat);
  } else if (pass.radius == kRadius && pass.is_unrolled()) {
    blur_unrolled<kRadius>(pass, seat, shared);
  } else {
    blur_tile<kRadius - 1>(pass, seat, shared);
  }
}

__global__ void __launch_bounds__(kThreads, 6) blur_kernel(const Pass *passes, int count) {
  __shared__ float shared[kRows][kThreads];
  if (sample_of_block() >= count) return;
  const Pass pass = passes[sample_of_block()];
  for (int64_t tile = blockIdx.x, tiles = pass.tiles(); tile < tiles; tile += gridDim.x)
    blur_tile(pass, Seat(pass, tile), shared);
}

}  // namespace

cudaError_t launch(std::span<const Pass> passes, const Pass *uploaded, cudaStream_t stream) {
  int64_t most = 0;
  for (const Pass &pass : passes) most = greater(most, pass.tiles());
  if (most)
    blur_kernel<<<grid_for(passes.size(), most), kThreads, 0, stream>>>(uploaded, passes.size());
  return cudaGetLastError();
}

}  // namespace dali_norm::blur
