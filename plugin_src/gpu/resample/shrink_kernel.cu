// The horizontal pass over bytes, for many taps. A warp makes a column, with a thread for each row,
// so that its threads share their weights, and read whole words from different banks.
#include "gpu/resample/tile.cuh"

namespace dali_norm::gpu {
namespace {

constexpr int kWarps = kResampleThreads / 32;

// Copies the words that hold a row, which then starts at `address % 4`.
__device__ void stage_row(Address address, int bytes, uint32_t *words) {
  const auto *aligned = pointer_to<const uint32_t>(address & ~Address{3});
  int lane = threadIdx.x % 32, end = (address & 3) + bytes;
#pragma unroll 4
  for (int word = lane; word < end / 4; word += 32) start_copy(words + word, aligned + word);
  if (int byte = end / 4 * 4 + lane; byte < end)
    reinterpret_cast<uint8_t *>(words)[byte] = reinterpret_cast<const uint8_t *>(aligned)[byte];
}

// Four taps' weights, as three words of their low, middle and signed high bytes.
struct alignas(16) FourWeights {
  uint8_t bytes[4][4];

  __device__ void set(int tap, int weight) {
#pragma unroll
    for (int part = 0; part < 3; ++part) bytes[part][tap] = weight >> 8 * part;
  }
};

// One channel's bytes, of four interleaved pixels.
template <int kChannels>
__device__ __forceinline__ uint32_t channel_of(const uint32_t (&words)[kChannels], int channel) {
  uint32_t picked = words[0];
#pragma unroll
  for (int word = 1; word < kChannels; ++word) {
    int selector = 0;
#pragma unroll
    for (int pixel = 0; pixel < 4; ++pixel) {
      int byte = pixel * kChannels + channel, kept = word == 1 ? byte % 4 : pixel;
      selector |= (byte / 4 == word ? 4 + byte % 4 : kept) << 4 * pixel;
    }
    picked = __byte_perm(picked, words[word], selector);
  }
  return picked;
}

template <int kChannels>
__device__ void resize_pixel(const uint32_t *row, int first_byte, const FourWeights *weights,
                             int taps, uint8_t *pixel) {
  uint32_t sums[kChannels][3] = {};
  const uint32_t *next = row + first_byte / 4;
  uint32_t low = *next;
#pragma unroll 3
  for (int tap = 0; tap < taps; tap += 4) {
    const uint4 parts = *reinterpret_cast<const uint4 *>(weights++);
    uint32_t words[kChannels];
#pragma unroll
    for (uint32_t &word : words) {
      uint32_t high = *++next;
      word = __funnelshift_r(low, high, first_byte * 8), low = high;
    }
#pragma unroll
    for (int c = 0; c < kChannels; ++c) {
      uint32_t levels = channel_of(words, c);
      sums[c][0] = __dp4a(levels, parts.x, sums[c][0]);
      sums[c][1] = __dp4a(levels, parts.y, sums[c][1]);
      asm("dp4a.u32.s32 %0, %1, %2, %0;" : "+r"(sums[c][2]) : "r"(levels), "r"(parts.z));
    }
  }
#pragma unroll
  for (int c = 0; c < kChannels; ++c) {
    uint32_t sum = ByteArithmetic::kStart + sums[c][0] + (sums[c][1] << 8) + (sums[c][2] << 16);
    pixel[c] = ByteArithmetic::rounded(sum);
  }
}

template <int kChannels>
__global__ void __launch_bounds__(kResampleThreads, 5)
    shrink_kernel(const __grid_constant__ Table<ResampleWork> table) {
  extern __shared__ __align__(16) int memory[];
  __shared__ ResampleWork work;
  table.fetch_owner(blockIdx.x, work);
  const Tile tile = tile_of(work, blockIdx.x - work.first_block);
  const Image &input = work.sample.input;
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  // The weights are padded with 0 to a multiple of four.
  Rows<FourWeights, int> weights{reinterpret_cast<FourWeights *>(memory),
                                 divide_up(work.column_taps, 4)};
  auto *footprints = reinterpret_cast<Footprint *>(weights[tile.width]);
  Rows<uint32_t, int> staged{reinterpret_cast<uint32_t *>(footprints + tile.width),
                             work.tiling.staged_bytes / 4};
  Rows<uint8_t, int> results{reinterpret_cast<uint8_t *>(staged[kShrinkRows]),
                             staged_stride(divide_up(tile.width * kChannels, 4)) * 4};

  const Taps<int> taps = work.taps_of_columns<int>();
  for (int column = warp; column < tile.width; column += kWarps) {
    Footprint footprint = taps.footprints[tile.left + column];
    if (lane == 0) footprints[column] = footprint;
    for (int tap = lane; tap < 4 * weights.stride; tap += 32)
      weights[column][tap / 4].set(
          tap % 4, tap < footprint.count ? taps.weights_at(tile.left + column)[tap] : 0);
  }

  const int row_bytes = tile.columns.count * kChannels, bottom = tile.top + tile.height;
  Rows<const uint8_t, int64_t> source{
      pointer_to<const uint8_t>(input.at(tile.top, tile.columns.first)), input.row_stride};
  for (int top = tile.top; top < bottom; top += kShrinkRows, source.start = source[kShrinkRows]) {
    const int height = lesser(kShrinkRows, bottom - top);
    for (int row = warp; row < height; row += kWarps)
      stage_row(address_of(source[row]), row_bytes, staged[row]);
    prefetch<uint8_t>({source[kShrinkRows], source.stride},
                      lesser(kShrinkRows, bottom - top - kShrinkRows), row_bytes);
    await_copies();
    for (int column = warp; column < tile.width && lane < height; column += kWarps) {
      Footprint footprint = footprints[column];
      int first_byte =
          (address_of(source[lane]) & 3) + (footprint.first - tile.columns.first) * kChannels;
      resize_pixel<kChannels>(staged[lane], first_byte, weights[column], footprint.count,
                              results[lane] + column * kChannels);
    }
    __syncthreads();
    for (int row = warp; row < height; row += kWarps) {
      auto *target = pointer_to<uint8_t>(work.sample.output.at(top + row, tile.left));
      for (int byte = lane; byte < tile.width * kChannels; byte += 32)
        target[byte] = results[row][byte];
    }
  }
}

}  // namespace

void launch_shrink(const Table<ResampleWork> &table, int channels, int shared_bytes,
                   cudaStream_t stream) {
  auto kernel = channels == 1   ? shrink_kernel<1>
                : channels == 3 ? shrink_kernel<3>
                                : shrink_kernel<4>;
  kernel<<<table.blocks, kResampleThreads, shared_bytes, stream>>>(table);
}

}  // namespace dali_norm::gpu
