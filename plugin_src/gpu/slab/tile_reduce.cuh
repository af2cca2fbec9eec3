// The moments or extrema of each channel of a tile in shared memory.
//
// The whole block calls these, and thread c gets the result for channel c.
#pragma once

#include <concepts>

#include "gpu/common/affine.cuh"
#include "gpu/common/extrema.cuh"
#include "gpu/common/float_sums.cuh"
#include "gpu/slab/tile_load.cuh"

namespace dali_norm::gpu {

struct Summing {
  bool nonzero, in_double;
};

struct DoubleSums {
  double sum, squares;
  int count;

  __device__ static DoubleSums of(const Moments &part, double pivot) {
    double distance = (part.pivot - pivot) + part.offset, sum = part.weight * distance;
    return {sum, part.m2 + sum * distance, int(part.weight)};
  }

  __device__ void add(const DoubleSums &other) {
    sum += other.sum, squares += other.squares, count += other.count;
  }
};

// The sums of each of a word's four bytes. 32 bits hold the squares of 66,051 bytes: more than one
// warp sees of a tile.
struct ByteSums {
  uint32_t sum[4], squares[4], count[4];

  __device__ void add(const ByteSums &other) {
    for (int i = 0; i < 4; ++i)
      sum[i] += other.sum[i], squares[i] += other.squares[i], count[i] += other.count[i];
  }
};

// Cleared before the load ends. Bytes are summed here, and masked floats agree on a pivot.
struct ChannelTotals {
  uint32_t sum_or_pivot, count, squares_low, squares_high;
};

// The workspace is the totals, then the sums of each warp.
template <typename In>
__device__ void prepare_reduce(const Tile<In> &tile, void *workspace) {
  if (threadIdx.x < tile.channels) static_cast<ChannelTotals *>(workspace)[threadIdx.x] = {};
}

// Leaves in each of a warp's first `channels` lanes the total of the lanes that share its channel.
template <typename Sums>
__device__ void add_over_warp(Sums &sums, int channels) {
  struct Words {
    uint32_t words[sizeof(Sums) / 4];
  };
  for (int distance = channels; distance < 32; distance *= 2) {
    Words other = bits_as<Words>(sums);
#pragma unroll
    for (uint32_t &word : other.words) word = __shfl_down_sync(~0u, word, distance);
    if (threadIdx.x % 32 + distance < 32) sums.add(bits_as<Sums>(other));
  }
}

// In a fixed order, so that results repeat.
template <typename Sums>
__device__ Sums add_over_block(Sums sums, SmallDivisor channels, void *workspace) {
  auto *per_warp = reinterpret_cast<Sums *>(static_cast<ChannelTotals *>(workspace) + channels);
  int lane = threadIdx.x % 32, width = lesser<int>(channels, 32);
  add_over_warp(sums, channels);
  if (lane < width) per_warp[threadIdx.x / 32 * width + lane] = sums;
  __syncthreads();
  Sums total{};
  if (threadIdx.x >= channels) return total;
  int back = channels.remainder(32), holder = threadIdx.x;
  for_each_loaded<4>(
      0, blockDim.x / 32, 1,
      [&](int warp) {
        Sums own = holder < 32 ? per_warp[warp * width + holder] : Sums{};
        holder += holder < back ? channels - back : -back;
        return own;
      },
      [&](int, const Sums &own) { total.add(own); });
  return total;
}

// Calls `visitor(x)` for the thread's elements, which are all of one channel.
template <typename Value, typename In, typename Visitor>
__device__ void for_each_own(const Tile<In> &tile, Copier &copier, bool nonzero,
                             Visitor &&visitor) {
  if (threadIdx.x >= tile.stride) return;
  auto sweep = [&](auto selects) {
    for_each_loaded<8>(
        threadIdx.x, tile.size(), tile.stride, [&](int i) { return widen<Value>(tile.values[i]); },
        [&](int, auto x) {
          if (selects(x)) visitor(x);
        },
        [&](int i) { copier.await(tile.values + i); });
  };
  if (nonzero) {
    sweep([](auto x) { return x != 0; });
  } else {
    sweep([](auto) { return true; });
  }
}

template <typename In>
__device__ Extrema reduce_tile(ExtremaReducer, const Tile<In> &tile, Copier &copier, Summing how,
                               void *workspace) {
  ExtremaIn<RealFor<In>> own;
  for_each_own<RealFor<In>>(tile, copier, how.nonzero, [&](RealFor<In> x) { own.add({x, x}); });
  auto total = add_over_block(own, tile.channels, workspace);
  return {total.lowest, total.highest};
}

// A value that counts, the same for all of a channel's threads.
template <typename In>
__device__ double channel_pivot(const Tile<In> &tile, Copier &copier, bool nonzero,
                                void *workspace) {
  int channel = tile.channels.remainder(threadIdx.x);
  copier.await(tile.values);
  if (!nonzero) return tile.pixels > 0 ? pivot_from(widen<double>(tile.values[channel])) : 0;
  float first = 0;
  for (int i = threadIdx.x; threadIdx.x < tile.stride && first == 0 && i < tile.size();
       i += tile.stride) {
    copier.await(tile.values + i);
    first = widen<float>(tile.values[i]);
  }
  uint32_t &pivot = static_cast<ChannelTotals *>(workspace)[channel].sum_or_pivot;
  if (first != 0) atomicMax(&pivot, __float_as_uint(first));
  __syncthreads();
  return pivot_from(__uint_as_float(pivot));
}

// Not inlined: GPUs that are fast in double never call it, and it would cost them registers.
template <typename In>
__device__ __noinline__ FloatSums sum_in_float(const In *values, int size, int step, bool nonzero) {
  in_shared_memory(values);
  FloatSums sums;
  int first = threadIdx.x < step ? threadIdx.x : size;
  auto add = [&](int count) {
    float x[kChunk];
#pragma unroll
    for (int i = 0; i < kChunk; ++i)
      x[i] = widen<float>(values[first + lesser(i, count - 1) * step]);
    sums.add(x, nonzero ? nonzeros(x) & bits_below(count) : bits_below(count));
  };
#pragma unroll 1
  for (; first + (kChunk - 1) * step < size; first += kChunk * step) add(kChunk);
  if (first < size) add(SmallDivisor(step).divide(size - 1 - first) + 1);
  return sums;
}

template <typename In>
__device__ Moments reduce_tile(MomentsReducer, const Tile<In> &tile, Copier &copier, Summing how,
                               void *workspace) {
  double pivot = channel_pivot(tile, copier, how.nonzero, workspace);
  DoubleSums own{};
  how.in_double |= !kHolds<float, In>;
  if (!how.in_double) {
    copier.await_all();
    FloatSums sums = sum_in_float(tile.values, tile.size(), tile.stride, how.nonzero);
    how.in_double = !sums.is_accurate();
    if (!how.in_double) own = DoubleSums::of(sums.moments(), pivot);
  }
  if (how.in_double) {
    for_each_own<RealFor<In>>(tile, copier, how.nonzero, [&](RealFor<In> x) {
      double distance = x - pivot;
      own.add({distance, distance * distance, 1});
    });
  }
  DoubleSums total = add_over_block(own, tile.channels, workspace);
  return moments_from_sums(total.count, pivot, total.sum, total.squares);
}

// Narrow integers are summed exactly. A thread has at most some thousands of them.
template <std::integral In>
  requires(sizeof(In) < 4)
__device__ Moments reduce_tile(MomentsReducer, const Tile<In> &tile, Copier &copier, Summing how,
                               void *workspace) {
  int sum = 0, count = 0;
  int64_t squares = 0;
  for_each_own<int>(tile, copier, how.nonzero,
                    [&](int x) { sum += x, squares += int64_t{x} * x, ++count; });
  auto total =
      add_over_block(DoubleSums{double(sum), double(squares), count}, tile.channels, workspace);
  return moments_from_integer_sums(total.count, total.sum, total.squares);
}

// Each of a thread's four byte positions stays on one channel, so four of its words, transposed,
// feed `dp4a` with four values of one channel.
template <bool kCountsNonzero>
__device__ ByteSums sum_words(const uint32_t *words, int first, int end, int stride) {
  ByteSums sums{};
#pragma unroll 2
  for (int word = first; word < end; word += 4 * stride) {
    uint32_t w[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) w[i] = word + i * stride < end ? words[word + i * stride] : 0;
    uint32_t low01 = __byte_perm(w[0], w[1], 0x5140), high01 = __byte_perm(w[0], w[1], 0x7362);
    uint32_t low23 = __byte_perm(w[2], w[3], 0x5140), high23 = __byte_perm(w[2], w[3], 0x7362);
    uint32_t bytes[4] = {__byte_perm(low01, low23, 0x5410), __byte_perm(low01, low23, 0x7632),
                         __byte_perm(high01, high23, 0x5410), __byte_perm(high01, high23, 0x7632)};
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      sums.sum[i] = __dp4a(bytes[i], 0x01010101u, sums.sum[i]);
      sums.squares[i] = __dp4a(bytes[i], bytes[i], sums.squares[i]);
      if constexpr (kCountsNonzero) {
        sums.count[i] +=
            __popc((((bytes[i] & 0x7f7f7f7fu) + 0x7f7f7f7fu) | bytes[i]) & 0x80808080u);
      }
    }
  }
  return sums;
}

// Bytes are summed exactly, so the order does not matter. Zeros change nothing but the count.
// Their copy is never staged.
__device__ inline Moments reduce_tile(MomentsReducer, const Tile<uint8_t> &tile, Copier &,
                                      Summing how, void *workspace) {
  bool nonzero = how.nonzero;
  int lead = int(address_of(tile.values) & 3);
  const auto *words = reinterpret_cast<const uint32_t *>(tile.values - lead);
  // The two end words may hold bytes from outside the tile, and are taken byte by byte.
  int first = lead ? 1 : 0, end = greater((lead + tile.size()) / 4, first);
  int own = threadIdx.x < tile.stride ? first + threadIdx.x : end;
  ByteSums sums = nonzero ? sum_words<true>(words, own, end, tile.stride)
                          : sum_words<false>(words, own, end, tile.stride);
  add_over_warp(sums, tile.channels);
  auto *totals = static_cast<ChannelTotals *>(workspace);
  auto add = [&](int channel, uint32_t sum, uint32_t squares, uint32_t count) {
    atomicAdd(&totals[channel].sum_or_pivot, sum);
    atomicAdd(&totals[channel].squares_low, squares & 0xffff);
    atomicAdd(&totals[channel].squares_high, squares >> 16);
    if (nonzero) atomicAdd(&totals[channel].count, count);
  };
  int head = 4 * first - lead;
  if (threadIdx.x % 32 < tile.channels) {
    int channel = tile.channels.remainder(head + 4 * threadIdx.x);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      add(channel, sums.sum[i], sums.squares[i], sums.count[i]);
      if (++channel == tile.channels) channel = 0;
    }
  }
  int loose = threadIdx.x < head ? threadIdx.x : 4 * end - lead + threadIdx.x - head;
  if (loose < tile.size()) {
    uint32_t value = tile.values[loose];
    add(tile.channels.remainder(loose), value, value * value, value != 0);
  }
  __syncthreads();
  if (threadIdx.x >= tile.channels) return {};
  ChannelTotals total = totals[threadIdx.x];
  return moments_from_integer_sums(nonzero ? total.count : tile.pixels, total.sum_or_pivot,
                                   total.squares_high * 65536.0 + total.squares_low);
}

}  // namespace dali_norm::gpu
