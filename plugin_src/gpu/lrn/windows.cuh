// The sums of a strip's windows. Terms are only ever added: a running sum would cancel after a
// large value.
#pragma once

#include "gpu/lrn/plan.h"

namespace dali_norm::gpu {

// One thread's column. Row 0 is the strip's first; rows in [begin, end) exist.
struct Column {
  int64_t origin;
  int row_size, begin, end;
};

// What an earlier pass wrote, in place of the input.
struct WindowSum {
  float value;
};

// Rows from `first` on, of which only those in [begin, end) are read. The others are zeros.
template <typename T, int kCount>
__device__ void read_rows(const T *source, const Column &column, int first, int begin, int end,
                          float (&values)[kCount]) {
  // A running address and a mask of rows cost far fewer registers than an index for each row.
  unsigned exists = ((1u << clamp(end - first, 0, 31)) - 1) & (~0u << clamp(begin - first, 0, 31));
  source += column.origin + int64_t{first} * column.row_size;
  using Stored = std::conditional_t<std::is_same_v<T, WindowSum>, float, T>;
#pragma unroll
  for (int row = 0; row < kCount; ++row, source += column.row_size) {
    Stored value{};
    if (exists >> row & 1) value = *reinterpret_cast<const Stored *>(source);
    values[row] = widen<float>(value);
  }
}

template <typename T>
__device__ float term_of(float value) {
  return std::is_same_v<T, WindowSum> ? value : value * value;
}

// For windows that reach kNearRows at most. Also gives the strip's own values.
template <typename T>
__device__ void sum_near_rows(const T *source, const Column &column, const Strips &plan,
                              float (&x)[kStripRows], float (&sums)[kStripRows]) {
  float near[kStripRows + 2 * kNearRows];
  read_rows(source, column, -kNearRows, column.begin, column.end, near);
#pragma unroll
  for (int row = 0; row < kStripRows; ++row)
    x[row] = near[kNearRows + row], sums[row] = term_of<T>(x[row]);
  int up = plan.up, down = plan.down;
  if (up == kNearRows && down == kNearRows) {
    // Three runs of three, each of which serves three windows.
    static_assert(kNearRows == 4);
#pragma unroll
    for (int row = 0; row < kStripRows + 6; ++row)
      near[row] = term_of<T>(near[row]) + term_of<T>(near[row + 1]) + term_of<T>(near[row + 2]);
#pragma unroll
    for (int row = 0; row < kStripRows; ++row)
      sums[row] = near[row] + near[row + 3] + near[row + 6];
    return;
  }
#pragma unroll
  for (int shift = -kNearRows; shift <= kNearRows; ++shift) {
    if (shift == 0 || shift < -up || shift > down) continue;
#pragma unroll
    for (int row = 0; row < kStripRows; ++row)
      sums[row] += term_of<T>(near[kNearRows + row + shift]);
  }
}

// The windows of `kRows` rows from `kFirst` on, each at least that tall. They have a middle in
// common, and differ in how much they take of the rows above it and below it.
template <int kRows, int kFirst, typename T>
__device__ void sum_tall_rows(const T *source, const Column &column, const Strips &plan,
                              float (&sums)[kStripRows]) {
  constexpr int kAtOnce = 8;
  int top = kFirst - plan.up, bottom = kFirst + plan.down + 1;
  float total = 0, edge[kRows - 1];
#pragma unroll 1
  for (int first = top + kRows - 1; first < bottom; first += kAtOnce) {
    float middle[kAtOnce];
    read_rows(source, column, first, column.begin, lesser(column.end, bottom), middle);
#pragma unroll
    for (float value : middle) total += term_of<T>(value);
  }
  sums[kFirst + kRows - 1] = total;
  read_rows(source, column, top, column.begin, column.end, edge);
#pragma unroll
  for (int row = kRows - 2; row >= 0; --row) sums[kFirst + row] = total += term_of<T>(edge[row]);
  read_rows(source, column, bottom, column.begin, column.end, edge);
  total = 0;
#pragma unroll
  for (int row = 1; row < kRows; ++row) sums[kFirst + row] += total += term_of<T>(edge[row - 1]);
}

template <typename T>
__device__ void sum_any_rows(const T *source, const Column &column, const Strips &plan,
                             float (&sums)[kStripRows]) {
  if (!plan.is_tall()) {
    float unused[kStripRows];
    sum_near_rows(source, column, plan, unused, sums);
  } else if (plan.up + plan.down + 1 >= kStripRows) {
    sum_tall_rows<kStripRows, 0>(source, column, plan, sums);
  } else {
    sum_tall_rows<kStripRows / 2, 0>(source, column, plan, sums);
    sum_tall_rows<kStripRows / 2, kStripRows / 2>(source, column, plan, sums);
  }
}

// A strip's sums, column by column, in shared memory.
struct SharedSums {
  float4 quads[kStripRows / 4][kLrnThreads];

  __device__ void put(const float (&sums)[kStripRows]) {
#pragma unroll
    for (int row = 0; row < kStripRows; row += 4)
      quads[row / 4][threadIdx.x] = {sums[row], sums[row + 1], sums[row + 2], sums[row + 3]};
  }

  // Adds the column that is so many threads away.
  __device__ void add(int distance, float (&sums)[kStripRows]) const {
#pragma unroll
    for (int row = 0; row < kStripRows; row += 4) {
      float4 other = quads[row / 4][threadIdx.x + distance];
      sums[row] += other.x, sums[row + 1] += other.y, sums[row + 2] += other.z,
          sums[row + 3] += other.w;
    }
  }
};

// Adds the sums of the columns `left` positions before this thread's to `right` after it. The
// whole block calls it.
__device__ inline void sum_horizontally(float (&sums)[kStripRows], int left, int right, int lanes,
                                        int run) {
  __shared__ SharedSums singles, runs;
  __syncthreads();
  singles.put(sums);
  __syncthreads();
  if (run == 1) {
#pragma unroll 2
    for (int shift = -left; shift < right; ++shift)
      singles.add((shift + (shift >= 0)) * lanes, sums);
    return;
  }
  // A run that crosses a segment's end is in no window.
#pragma unroll 1
  for (int shift = 1; shift < run && threadIdx.x + shift * lanes < kLrnThreads; ++shift)
    singles.add(shift * lanes, sums);
  runs.put(sums);
  __syncthreads();
#pragma unroll
  for (float &sum : sums) sum = 0;
  int shift = -left;
#pragma unroll 1
  for (; shift + run - 1 <= right; shift += run) runs.add(shift * lanes, sums);
#pragma unroll 1
  for (; shift <= right; ++shift) singles.add(shift * lanes, sums);
}

}  // namespace dali_norm::gpu
