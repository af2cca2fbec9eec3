// The moments of each channel of a tile in shared memory.
#pragma once

#include "core/moments.h"
#include "gpu/tile_load.cuh"

namespace dali_norm::gpu {

// Bytes of shared memory that `channel_moments` works in.
DN_SHARED int reduce_workspace_bytes(int threads, int channels) {
  return greater(threads / 32 * lesser(channels, 32), channels) * sizeof(double2);
}

// Leaves in each of a warp's first `channels` lanes the total of the lanes that share its channel.
template <typename T, int kCount>
__device__ void sum_over_warp(T (&values)[kCount], int channels) {
  for (int distance = channels; distance < 32; distance *= 2) {
    bool has_partner = threadIdx.x % 32 + distance < 32;
#pragma unroll
    for (T &value : values) {
      T other = __shfl_down_sync(~0u, value, distance);
      if (has_partner) value += other;
    }
  }
}

// Called before the barrier that ends the load.
template <typename In>
__device__ void prepare_reduce(const Tile<In> &tile, void *workspace) {
  if (std::is_same_v<In, uint8_t> && threadIdx.x < tile.channels) {
    static_cast<uint2 *>(workspace)[threadIdx.x] = {0, 0};
  }
}

// Called by the whole block; thread c gets the moments of channel c.
template <typename In>
__device__ Moments channel_moments(const Tile<In> &tile, void *workspace) {
  int channels = tile.channels, lane = threadIdx.x % 32, per_warp = lesser(channels, 32);
  double pivot = 0, sums[2] = {};
  if (threadIdx.x < tile.stride && tile.pixels > 0) {
    pivot = pivot_from(widen<double>(tile.values[threadIdx.x % channels]));
#pragma unroll 8
    for (int i = threadIdx.x; i < tile.size(); i += tile.stride) {
      double distance = widen<double>(tile.values[i]) - pivot;
      sums[0] += distance;
      sums[1] += distance * distance;
    }
  }
  sum_over_warp(sums, channels);
  auto *warp_sums = static_cast<double2 *>(workspace);
  if (lane < per_warp) warp_sums[threadIdx.x / 32 * per_warp + lane] = {sums[0], sums[1]};
  __syncthreads();
  if (threadIdx.x >= channels) return {};
  double sum = 0, squares = 0;
  int back = 32 % channels;
  for (int warp = 0, holder = threadIdx.x; warp < blockDim.x / 32; ++warp) {
    if (holder < 32) {
      double2 part = warp_sums[warp * per_warp + holder];
      sum += part.x, squares += part.y;
    }
    holder += holder < back ? channels - back : -back;
  }
  return moments_from_sums(tile.pixels, pivot, sum, squares);
}

// Bytes are summed exactly, a word at a time. Each of a thread's four byte positions stays on one
// channel, so four of its words, transposed, feed `dp4a` with four values of one channel.
template <>
__device__ inline Moments channel_moments(const Tile<uint8_t> &tile, void *workspace) {
  int channels = tile.channels, lead = int(address_of(tile.values) & 3);
  const auto *words = reinterpret_cast<const uint32_t *>(tile.values - lead);
  // The two end words may hold bytes from outside the tile.
  int first = lead ? 1 : 0, end = greater((lead + tile.size()) / 4, first);
  uint32_t sums[8] = {};
  if (threadIdx.x < tile.stride) {
#pragma unroll 2
    for (int word = first + threadIdx.x; word < end; word += 4 * tile.stride) {
      uint32_t w[4];
#pragma unroll
      for (int i = 0; i < 4; ++i)
        w[i] = word + i * tile.stride < end ? words[word + i * tile.stride] : 0;
      uint32_t low01 = __byte_perm(w[0], w[1], 0x5140), high01 = __byte_perm(w[0], w[1], 0x7362);
      uint32_t low23 = __byte_perm(w[2], w[3], 0x5140), high23 = __byte_perm(w[2], w[3], 0x7362);
      uint32_t bytes[4] = {__byte_perm(low01, low23, 0x5410), __byte_perm(low01, low23, 0x7632),
                           __byte_perm(high01, high23, 0x5410),
                           __byte_perm(high01, high23, 0x7632)};
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        sums[2 * i] = __dp4a(bytes[i], 0x01010101u, sums[2 * i]);
        sums[2 * i + 1] = __dp4a(bytes[i], bytes[i], sums[2 * i + 1]);
      }
    }
  }
  sum_over_warp(sums, channels);
  auto *totals = static_cast<uint2 *>(workspace);
  auto add = [&](int channel, uint32_t sum, uint32_t squares) {
    atomicAdd(&totals[channel].x, sum);
    atomicAdd(&totals[channel].y, squares);
  };
  int head = 4 * first - lead;
  if (threadIdx.x % 32 < channels) {
    int channel = (head + 4 * threadIdx.x) % channels;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      add(channel, sums[2 * i], sums[2 * i + 1]);
      if (++channel == channels) channel = 0;
    }
  }
  int loose = threadIdx.x < head ? threadIdx.x : 4 * end - lead + threadIdx.x - head;
  if (loose < tile.size())
    add(loose % channels, tile.values[loose], tile.values[loose] * tile.values[loose]);
  __syncthreads();
  if (threadIdx.x >= channels || tile.pixels == 0) return {};
  uint2 total = totals[threadIdx.x];
  return moments_from_integer_sums(tile.pixels, tile.values[threadIdx.x], total.x, total.y);
}

}  // namespace dali_norm::gpu
