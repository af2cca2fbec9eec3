// The horizontal pass over bytes, for many taps. A warp makes a column, with a thread for each row,
// so that its threads share their weights, and read whole words from different banks.
#include "gpu/resample/tile.cuh"

namespace dali_norm::gpu {
namespace {

constexpr int kWarps = kResampleThreads / 32;

// Copies the words that hold a row, which then starts at `address % 4`.
__device__ void stage_row(Address address, int bytes, uint32_t *words) {
  const auto *aligned = pointer_to<const uint32_t>(address & ~Address{3});
  int lane = threadIdx.x % 32, end = address % 4 + bytes;
  for (int word = lane; word < end / 4; word += 32) start_copy(words + word, aligned + word);
  if (int byte = end / 4 * 4 + lane; byte < end)
    reinterpret_cast<uint8_t *>(words)[byte] = reinterpret_cast<const uint8_t *>(aligned)[byte];
}

template <int kChannels>
__device__ void resize_pixel(const uint32_t *row, int first_byte, const int4 *weights, int taps,
                             uint8_t *pixel) {
  int sums[kChannels];
  for (int &sum : sums) sum = ByteArithmetic::kStart;
  const uint32_t *words = row + first_byte / 4;
  uint32_t low = *words;
#pragma unroll 2
  for (int tap = 0; tap < taps; tap += 4) {
    const int4 four = *weights++;
    const int own[] = {four.x, four.y, four.z, four.w};
#pragma unroll
    for (int word = 0; word < kChannels; ++word) {
      uint32_t high = *++words, bytes = __funnelshift_r(low, high, first_byte * 8);
      low = high;
#pragma unroll
      for (int i = 4 * word; i < 4 * word + 4; ++i)
        sums[i % kChannels] += __byte_perm(bytes, 0, 0x4440 + i % 4) * own[i / kChannels];
    }
  }
#pragma unroll
  for (int c = 0; c < kChannels; ++c) pixel[c] = ByteArithmetic::rounded(sums[c]);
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
  Rows<int, int> weights{memory, round_up(work.column_taps, 4)};
  auto *footprints = reinterpret_cast<Footprint *>(weights[tile.width]);
  Rows<uint32_t, int> staged{reinterpret_cast<uint32_t *>(footprints + tile.width),
                             work.tiling.staged_bytes / 4};
  Rows<uint8_t, int> results{reinterpret_cast<uint8_t *>(staged[kShrinkRows]),
                             staged_stride(divide_up(tile.width * kChannels, 4)) * 4};

  auto start_of = [&](int row) { return input.at(tile.top + row, tile.columns.first); };
  for (int row = warp; row < tile.height; row += kWarps)
    stage_row(start_of(row), tile.columns.count * kChannels, staged[row]);
  const Taps<int> taps = work.taps_of_columns<int>();
  for (int column = warp; column < tile.width; column += kWarps) {
    Footprint footprint = taps.footprints[tile.left + column];
    if (lane == 0) footprints[column] = footprint;
    for (int tap = lane; tap < weights.stride; tap += 32)
      weights[column][tap] = tap < footprint.count ? taps.weights_at(tile.left + column)[tap] : 0;
  }
  await_copies();

  for (int column = warp; column < tile.width && lane < tile.height; column += kWarps) {
    Footprint footprint = footprints[column];
    int first_byte = start_of(lane) % 4 + (footprint.first - tile.columns.first) * kChannels;
    resize_pixel<kChannels>(staged[lane], first_byte,
                            reinterpret_cast<const int4 *>(weights[column]), footprint.count,
                            results[lane] + column * kChannels);
  }
  __syncthreads();
  for (int row = warp; row < tile.height; row += kWarps) {
    auto *target = pointer_to<uint8_t>(work.sample.output.at(tile.top + row, tile.left));
    for (int byte = lane; byte < tile.width * kChannels; byte += 32)
      target[byte] = results[row][byte];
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
