// A row of blocks for each sample, and a warp for each of its rows.
#include "operators/stages/patch.h"

namespace dali_norm::patch {
namespace {

constexpr int kWarps = 8, kRowsPerWarp = 4, kMostBlocksPerSample = 4096;

// What a thread moves at once. Element by element, too few bytes would be on their way.
template <typename T>
struct alignas(16) Pack {
  static constexpr int kSize = 16 / sizeof(T);
  T values[kSize];
};

template <typename T>
__device__ Pack<T> pack_at(Address sample, int64_t index) {
  return bits_as<Pack<T>>(*pointer_to<const uint4>(sample + index * sizeof(T)));
}

// Values and noise fill few rows, and go element by element there.
template <typename T>
__device__ bool goes_in_packs(const Patch &patch, const Row &row) {
  bool has_partner = patch.filling == Filling::kPartner;
  Address all = patch.input | patch.output | (has_partner ? patch.source : 0);
  return (all | patch.row_length() * sizeof(T)) % sizeof(Pack<T>) == 0 &&
         (has_partner || row.box_start == row.end);
}

template <typename T>
__device__ void write_packs(const Patch &patch, const Row &row) {
  constexpr int kSize = Pack<T>::kSize;
  for (int64_t index = row.start + threadIdx.x * kSize; index < row.end; index += 32 * kSize) {
    Pack<T> pack = pack_at<T>(patch.input, index);
    int first = clamp<int64_t>(row.box_start - index, 0, kSize);
    int end = clamp<int64_t>(row.box_end - index, 0, kSize);
    if (first < end) {
      Pack<T> partner = pack_at<T>(patch.source, index);
#pragma unroll
      for (int i = 0; i < kSize; ++i) {
        if (i >= first && i < end) pack.values[i] = mixed(patch, pack.values[i], partner.values[i]);
      }
    }
    *pointer_to<uint4>(patch.output + index * sizeof(T)) = bits_as<uint4>(pack);
  }
}

template <typename T>
__device__ void write_own_rows(const Patch &patch) {
  for (int64_t number = blockIdx.y * kWarps + threadIdx.y; number < patch.rows;
       number += gridDim.y * kWarps) {
    Row row(patch, number);
    goes_in_packs<T>(patch, row) ? write_packs<T>(patch, row)
                                 : write_row<T>(patch, row, threadIdx.x, 32);
  }
}

__global__ void __launch_bounds__(32 * kWarps, 4) patch_kernel(const Patch *patches, Type type) {
  const Patch patch = patches[blockIdx.x];
  visit_type(type, [&](auto tag) { write_own_rows<decltype(tag)>(patch); });
}

}  // namespace

cudaError_t launch(const Patch *patches, int count, int64_t most_rows, Type type,
                   cudaStream_t stream) {
  dim3 grid(count, lesser<int64_t>(most_rows / (kWarps * kRowsPerWarp) + 1, kMostBlocksPerSample));
  patch_kernel<<<grid, dim3(32, kWarps), 0, stream>>>(patches, type);
  return cudaGetLastError();
}

}  // namespace dali_norm::patch
