// Brings a tile of a slab into shared memory as dense interleaved pixels, in output order.
#pragma once

#include <cuda_pipeline_primitives.h>

#include "core/slabs.h"

namespace dali_norm::gpu {

template <typename In>
struct Tile {
  In *values;  // in shared memory
  int64_t slab, first_pixel;
  int pixels, channels;
  // The threads that work on elements. A multiple of `channels`, so that a thread that strides by
  // it stays on one channel.
  int stride;

  __device__ int size() const { return pixels * channels; }
};

// Bytes that a tile's buffer needs beyond the tile itself.
constexpr int kTileSlack = 32;

// The tile keeps its global address modulo 16, so all but its ends move in 16-byte copies.
template <typename In>
__device__ void start_dense_load(Tile<In> &tile, const Slabs &slabs, char *buffer) {
  const In *source =
      pointer_to<const In>(slabs.start[kInput] + tile.slab * slabs.slab_stride[kInput]) +
      tile.first_pixel * tile.channels;
  constexpr int kPerCopy = 16 / sizeof(In);
  int lead = int(address_of(source) & 15) / sizeof(In);
  tile.values = reinterpret_cast<In *>(buffer) + lead;
  int head = lesser((kPerCopy - lead) % kPerCopy, tile.size());
  int tail = head + (tile.size() - head) / kPerCopy * kPerCopy;
  for (int i = head + threadIdx.x * kPerCopy; i < tail; i += blockDim.x * kPerCopy) {
    __pipeline_memcpy_async(tile.values + i, source + i, 16);
  }
  int end = threadIdx.x < head ? threadIdx.x : tail + threadIdx.x - head;
  if (end < tile.size()) tile.values[end] = source[end];
}

// Crops, mirrors and planar input go element by element.
template <typename In>
__device__ void gather(Tile<In> &tile, const Slabs &slabs, char *buffer) {
  constexpr int kInFlight = 16;
  tile.values = reinterpret_cast<In *>(buffer);
  if (threadIdx.x >= tile.stride) return;
  Address source = slabs.start[kInput] + tile.slab * slabs.slab_stride[kInput] +
                   threadIdx.x % tile.channels * slabs.channel_stride[kInput];
  int columns = int(slabs.columns), row_stride = int(slabs.row_stride);
  int column_stride = int(slabs.column_stride);
  int pixel = int(tile.first_pixel) + threadIdx.x / tile.channels,
      step = tile.stride / tile.channels;
  int column = pixel % columns, column_step = step % columns;
  unsigned offset = unsigned(pixel / columns) * row_stride + column * column_stride;
  unsigned advance = unsigned(step / columns) * row_stride + column_step * column_stride;
  unsigned wrap = row_stride - columns * column_stride;
  for (int first = threadIdx.x; first < tile.size(); first += kInFlight * tile.stride) {
    In values[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if (first + i * tile.stride < tile.size())
        values[i] = *pointer_to<const In>(source + int(offset));
      offset += advance, column += column_step;
      if (column >= columns) offset += wrap, column -= columns;
    }
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if (first + i * tile.stride < tile.size()) tile.values[first + i * tile.stride] = values[i];
    }
  }
}

template <typename In>
__device__ void start_load(Tile<In> &tile, const Slabs &slabs, char *buffer) {
  if (slabs.dense) {
    start_dense_load(tile, slabs, buffer);
  } else {
    gather(tile, slabs, buffer);
  }
  __pipeline_commit();
}

__device__ inline void finish_load() {
  __pipeline_wait_prior(0);
  __syncthreads();
}

}  // namespace dali_norm::gpu
