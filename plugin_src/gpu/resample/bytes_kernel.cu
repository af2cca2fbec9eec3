// Resamples bytes. A block makes one tile of the output, with the image between the passes held
// in shared memory.
//
//   horizontal first:  source -> resize_across -> held -> finish, which resizes down
//   vertical first:    source -> resize_down -> staged -> resize_across -> held -> finish
#include "gpu/common/divisor.cuh"
#include "gpu/common/vector.cuh"
#include "gpu/resample/tile.cuh"

namespace dali_norm::gpu {
namespace {

using Bytes = ByteArithmetic;

using Source = Rows<const uint8_t, int64_t>;
using Shared = Rows<uint8_t, int>;

// A warp makes each row. Channels need no telling apart.
__device__ void resize_down(Source source, const Tile &tile, Taps<int> taps, int row_bytes,
                            Shared staged) {
  constexpr int kAtOnce = 8;
  for (int row = threadIdx.x / 32; row < tile.height; row += blockDim.x / 32) {
    Footprint footprint = taps.footprints[tile.top + row];
    const int *weights = taps.weights_at(tile.top + row);
    for (int byte = threadIdx.x % 32; byte < row_bytes; byte += 32 * kAtOnce) {
      int sums[kAtOnce];
      for (int &sum : sums) sum = Bytes::kStart;
      const uint8_t *line = source[footprint.first - tile.rows.first] + byte;
      for (int tap = 0; tap < footprint.count; ++tap, line += source.stride) {
        int weight = weights[tap];
#pragma unroll
        for (int i = 0; i < kAtOnce; ++i) {
          if (byte + 32 * i < row_bytes) sums[i] += line[32 * i] * weight;
        }
      }
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        if (byte + 32 * i < row_bytes) staged[row][byte + 32 * i] = Bytes::rounded(sums[i]);
      }
    }
  }
}

// One thread's column of the horizontal pass: `count` pixels, a stride apart.
template <int kChannels, typename From>
struct Column {
  From from;
  Shared to;
  int count;

  // `taps` is a constant where the weights are in registers.
  __device__ __forceinline__ void resize(int first, const int *weights, int taps) const {
    const uint8_t *pixels = from.start + first * kChannels;
    uint8_t *target = to.start;
#pragma unroll 2
    for (int row = 0; row < count; ++row, pixels += from.stride, target += to.stride) {
      int sums[kChannels];
      for (int &sum : sums) sum = Bytes::kStart;
#pragma unroll
      for (int tap = 0; tap < taps; ++tap) {
#pragma unroll
        for (int c = 0; c < kChannels; ++c) sums[c] += pixels[tap * kChannels + c] * weights[tap];
      }
#pragma unroll
      for (int c = 0; c < kChannels; ++c) target[c * kColumnRun] = Bytes::rounded(sums[c]);
    }
  }

  // Pads the footprint with weights of 0, at its front where it would pass the row's end.
  template <int kTaps>
  __device__ __forceinline__ bool resize_with(int needed, Footprint footprint, const int *weights,
                                              int row_length) const {
    if (needed > kTaps || kTaps > row_length) return false;
    int first = lesser(footprint.first, row_length - kTaps), padded[kTaps];
#pragma unroll
    for (int i = 0; i < kTaps; ++i) {
      int tap = first + i - footprint.first;
      padded[i] = tap >= 0 && tap < footprint.count ? weights[tap] : 0;
    }
    resize(first, padded, kTaps);
    return true;
  }

  template <int... kTaps>
  __device__ __forceinline__ void resize_with_fewest(int needed, Footprint footprint,
                                                     const int *weights, int row_length) const {
    if (!(resize_with<kTaps>(needed, footprint, weights, row_length) || ...))
      resize(footprint.first, weights, footprint.count);
  }
};

// A thread keeps to one column, and so to one set of weights.
template <int kChannels, typename From>
__device__ void resize_across(From from, int rows, const ResampleWork &work, const Tile &tile,
                              Shared held) {
  SmallDivisor width(tile.width);
  int first_row = width.divide(threadIdx.x), column = threadIdx.x - first_row * width;
  int row_step = width.divide(blockDim.x), position = work.sample.position_of(tile.left + column);
  Taps<int> taps = work.taps_of_columns<int>();
  Footprint footprint = taps.footprints[position];
  footprint.first -= tile.columns.first;
  int needed = footprint.count;
  for (int distance = 16; distance; distance /= 2)
    needed = greater(needed, __shfl_xor_sync(~0u, needed, distance));
  if (first_row >= row_step) return;

  int place = column / kColumnRun * kColumnRun * kChannels + column % kColumnRun;
  Column<kChannels, From> own{{from[first_row], from.stride * row_step},
                              {held[first_row] + place, held.stride * row_step},
                              SmallDivisor(row_step).divide(rows - first_row + row_step - 1)};
  own.template resize_with_fewest<2, 3, 4, 5, 6, 7, 8, 10, 12>(
      needed, footprint, taps.weights_at(position), tile.columns.count);
}

template <typename Out, int kCount>
__device__ void store_run(Address address, const float (&values)[kCount]) {
  constexpr int kAtOnce = lesser<int>(16 / sizeof(Out), kColumnRun);
#pragma unroll
  for (int first = 0; first < kCount; first += kAtOnce) {
    store_vector(pointer_to<Out>(address) + first,
                 reinterpret_cast<const float (&)[kAtOnce]>(values[first]));
  }
}

template <typename Out, int kChannels>
__device__ void store_pixels(const Image &output, int row, int column, int count,
                             const float (&values)[kChannels][kColumnRun]) {
  constexpr int kSize = sizeof(Out), kAlignment = lesser(16, kSize * kColumnRun);
  Address address = output.at(row, column);
  bool is_whole = count >= kColumnRun && address % kAlignment == 0;
  if (is_whole && output.column_stride == kSize && output.channel_stride % kAlignment == 0) {
#pragma unroll
    for (int c = 0; c < kChannels; ++c)
      store_run<Out>(address + c * output.channel_stride, values[c]);
  } else if (is_whole && output.column_stride == kSize * kChannels &&
             output.channel_stride == kSize) {
    float interleaved[kColumnRun * kChannels];
#pragma unroll
    for (int i = 0; i < kColumnRun * kChannels; ++i)
      interleaved[i] = values[i % kChannels][i / kChannels];
    store_run<Out>(address, interleaved);
  } else {
#pragma unroll
    for (int i = 0; i < kColumnRun; ++i, address += output.column_stride) {
#pragma unroll
      for (int c = 0; c < kChannels; ++c) {
        if (i < count)
          *pointer_to<Out>(address + c * output.channel_stride) = narrow<Out>(values[c][i]);
      }
    }
  }
}

template <int kChannels>
__device__ void add_row(const uint8_t *run, int weight, int (&sums)[kChannels][kColumnRun]) {
#pragma unroll
  for (int c = 0; c < kChannels; ++c) {
    uint2 bytes = reinterpret_cast<const uint2 *>(run)[c];
#pragma unroll
    for (int i = 0; i < kColumnRun; ++i)
      sums[c][i] += __byte_perm(i < 4 ? bytes.x : bytes.y, 0, 0x4440 + i % 4) * weight;
  }
}

// Resizes down unless that is done, normalizes and stores.
template <int kChannels, typename Out>
__device__ void finish(Shared held, const ResampleWork &work, const Tile &tile,
                       const Affine *coefficients) {
  Taps<int> taps = work.taps_of_rows<int>();
  SmallDivisor runs(divide_up(tile.width, kColumnRun));
  for (int index = threadIdx.x; index < tile.height * runs; index += blockDim.x) {
    int row = runs.divide(index), column = (index - row * runs) * kColumnRun;
    int sums[kChannels][kColumnRun];
#pragma unroll
    for (int i = 0; i < kChannels * kColumnRun; ++i)
      sums[i / kColumnRun][i % kColumnRun] = Bytes::kStart;
    if (work.sample.is_vertical_first) {
      add_row(held[row] + column * kChannels, 1 << kWeightBits, sums);
    } else {
      Footprint footprint = taps.footprints[tile.top + row];
      const int *weights = taps.weights_at(tile.top + row);
      const uint8_t *run = held[footprint.first - tile.rows.first] + column * kChannels;
      // Each weight is loaded a row ahead of its use.
      int weight = weights[0];
#pragma unroll 1
      for (int tap = 1; tap <= footprint.count; ++tap, run += held.stride) {
        int next = tap < footprint.count ? weights[tap] : 0;
        add_row(run, weight, sums);
        weight = next;
      }
    }
    float values[kChannels][kColumnRun];
#pragma unroll
    for (int c = 0; c < kChannels; ++c) {
      Affine affine = coefficients[c];
#pragma unroll
      for (int i = 0; i < kColumnRun; ++i) values[c][i] = affine(Bytes::rounded(sums[c][i]));
    }
    store_pixels<Out>(work.sample.output, tile.top + row, tile.left + column, tile.width - column,
                      values);
  }
}

template <int kChannels>
__global__ void __launch_bounds__(kResampleThreads, 4)
    bytes_kernel(const __grid_constant__ Table<ResampleWork> table, Type output_type) {
  extern __shared__ __align__(16) uint8_t memory[];
  __shared__ ResampleWork work;
  __shared__ Affine coefficients[kChannels];
  table.fetch_owner(blockIdx.x, work);
  if (threadIdx.x < kChannels) coefficients[threadIdx.x] = work.coefficients()[threadIdx.x];
  Tile tile = tile_of(work, blockIdx.x - work.first_block);
  const Image &input = work.sample.input;
  Source source{pointer_to<const uint8_t>(input.at(tile.rows.first, tile.columns.first)),
                input.row_stride};
  int row_bytes = tile.columns.count * kChannels;
  prefetch(source, tile.rows.count, row_bytes);

  Shared held{memory + work.tiling.staged_bytes, work.tiling.columns * kChannels};
  if (work.sample.is_vertical_first) {
    Shared staged{memory, row_bytes};
    resize_down(source, tile, work.taps_of_rows<int>(), row_bytes, staged);
    __syncthreads();
    resize_across<kChannels>(staged, tile.height, work, tile, held);
  } else {
    resize_across<kChannels>(source, tile.rows.count, work, tile, held);
  }
  __syncthreads();
  switch (output_type) {
    case Type::kU8: return finish<kChannels, uint8_t>(held, work, tile, coefficients);
    case Type::kF16: return finish<kChannels, Half>(held, work, tile, coefficients);
    default: return finish<kChannels, float>(held, work, tile, coefficients);
  }
}

}  // namespace

void launch_bytes(const Table<ResampleWork> &table, const ResampleSettings &settings, int channels,
                  int threads, int shared_bytes, cudaStream_t stream) {
  auto kernel = channels == 1 ? bytes_kernel<1> : channels == 3 ? bytes_kernel<3> : bytes_kernel<4>;
  kernel<<<table.blocks, threads, shared_bytes, stream>>>(table, settings.output_type);
}

}  // namespace dali_norm::gpu
