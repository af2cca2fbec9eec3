// The part of the output that a block makes, and the source pixels that it covers.
#pragma once

#include "gpu/common/async_copy.cuh"
#include "gpu/resample/work.h"

namespace dali_norm::gpu {

struct Tile {
  int top, left, height, width;
  Footprint rows, columns;  // of the source
};

__device__ inline Footprint joined(Footprint a, Footprint b) {
  int first = lesser(a.first, b.first);
  return {first, greater(a.end(), b.end()) - first};
}

__device__ inline Tile tile_of(const ResampleWork &work, int index) {
  const ResampleSample &sample = work.sample;
  int per_band = divide_up(sample.columns.length, work.tiling.columns);
  int top = index / per_band * work.tiling.rows, left = index % per_band * work.tiling.columns;
  int height = lesser(work.tiling.rows, sample.rows.length - top);
  int width = lesser(work.tiling.columns, sample.columns.length - left);
  const Footprint *rows = work.taps_of_rows<int>().footprints,
                  *columns = work.taps_of_columns<int>().footprints;
  return {top,
          left,
          height,
          width,
          joined(rows[top], rows[top + height - 1]),
          joined(columns[sample.position_of(left)], columns[sample.position_of(left + width - 1)])};
}

// In global or shared memory. The stride is in elements.
template <typename T, typename Stride>
struct Rows {
  T *start;
  Stride stride;

  __device__ T *operator[](int row) const { return start + row * stride; }
};

// The passes read a row at a time, and would wait for memory at each.
template <typename T>
__device__ void prefetch(Rows<const T, int64_t> source, int rows, int row_bytes) {
  constexpr int kLine = 128, kLinesAtOnce = 8;
  for (int row = threadIdx.x / kLinesAtOnce; row < rows; row += blockDim.x / kLinesAtOnce) {
    for (int byte = threadIdx.x % kLinesAtOnce * kLine; byte < row_bytes;
         byte += kLinesAtOnce * kLine) {
      prefetch_to_l2(address_of(source[row]) + byte);
    }
  }
}

}  // namespace dali_norm::gpu
