// Writes a tile from shared memory to the output, in aligned vector stores.
#pragma once

#include "core/coefficients.h"
#include "gpu/tile_load.cuh"

namespace dali_norm::gpu {

template <typename T, int kCount>
struct alignas(sizeof(T) * kCount) Vector {
  T values[kCount];
};

// Marked as streaming, so that the output does not push input out of L2.
template <typename Out, int kCount>
__device__ void store_vector(Out *target, const float (&values)[kCount]) {
  Vector<Out, kCount> vector;
#pragma unroll
  for (int i = 0; i < kCount; ++i) vector.values[i] = narrow<Out>(values[i]);
#if __CUDA_ARCH__ >= 800
  if constexpr (std::is_same_v<Out, Half>) {
#pragma unroll
    for (int i = 0; i < kCount; i += 2) {
      asm("cvt.rn.f16x2.f32 %0, %1, %2;"
          : "=r"(reinterpret_cast<uint32_t &>(vector.values[i]))
          : "f"(values[i + 1]), "f"(values[i]));
    }
  }
#endif
  constexpr int kBytes = sizeof vector;
  using Bits =
      std::conditional_t<kBytes == 16, uint4, std::conditional_t<kBytes == 8, uint2, unsigned>>;
  __stcs(reinterpret_cast<Bits *>(target), bits_as<Bits>(vector));
}

// A run of output, cut into a head, whole vectors that start on a sector, and a tail.
template <typename Out, int kCount>
struct AlignedRun {
  int head, tail, size;

  __device__ AlignedRun(const Out *output, int size) : size(size) {
    head = lesser(int(-address_of(output) & 31) / int{sizeof(Out)}, size);
    tail = head + (size - head) / kCount * kCount;
  }

  template <typename Visitor>
  __device__ void for_each_loose(int lane, int lanes, Visitor &&visitor) const {
    for (int i = lane; i < head + size - tail; i += lanes) visitor(i < head ? i : tail + i - head);
  }
};

struct Bounds {
  float low, high;

  template <typename In>
  __device__ float operator()(const Affine &affine, In value) const {
    return clamp(affine(widen<float>(value)), low, high);
  }
};

template <typename In, typename Out>
__device__ void apply_interleaved(const Tile<In> &tile, const Affine *affines, Bounds apply,
                                  Out *output) {
  constexpr int kCount = 4;
  AlignedRun<Out, kCount> run(output, tile.size());
  run.for_each_loose(threadIdx.x, blockDim.x, [&](int i) {
    output[i] = narrow<Out>(apply(affines[i % tile.channels], tile.values[i]));
  });
  if (threadIdx.x >= tile.stride) return;
  int first = run.head + threadIdx.x * kCount, channel = first % tile.channels;
  Affine own[kCount];
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    own[i] = affines[channel];
    if (++channel == tile.channels) channel = 0;
  }
  auto sweep = [&]<typename Loaded>(Loaded) {
#pragma unroll 2
    for (int at = first; at < run.tail; at += tile.stride * kCount) {
      Loaded input = *reinterpret_cast<const Loaded *>(tile.values + at);
      float results[kCount];
#pragma unroll
      for (int i = 0; i < kCount; ++i) results[i] = apply(own[i], input.values[i]);
      store_vector(output + at, results);
    }
  };
  struct Unaligned {
    In values[kCount];
  };
  if (sizeof(In) > 1 && address_of(tile.values + run.head) % sizeof(Unaligned) == 0) {
    sweep(Vector<In, kCount>{});
  } else {
    sweep(Unaligned{});
  }
}

// A team of neighbouring threads takes neighbouring pixels of one channel. With many channels the
// teams are narrow, so that a warp's reads spread over the banks of shared memory.
template <typename In, typename Out>
__device__ void apply_planar(const Tile<In> &tile, const Affine *affines, Bounds apply, Out *output,
                             int64_t plane_stride) {
  constexpr int kCount = sizeof(Out) == 4 ? 4 : 8;
  int channels = tile.channels, width = channels < 8 ? 32 : 4;
  while (width * channels > blockDim.x) width /= 2;
  int team = threadIdx.x / width, lanes = blockDim.x / (width * channels) * width;
  int channel = team % channels, lane = team / channels * width + threadIdx.x % width;
  if (lane >= lanes) return;
  output = pointer_to<Out>(address_of(output) + channel * plane_stride);
  const In *input = tile.values + channel;
  Affine affine = affines[channel];
  AlignedRun<Out, kCount> run(output, tile.pixels);
  run.for_each_loose(lane, lanes,
                     [&](int i) { output[i] = narrow<Out>(apply(affine, input[i * channels])); });
#pragma unroll 2
  for (int at = run.head + lane * kCount; at < run.tail; at += lanes * kCount) {
    float results[kCount];
#pragma unroll
    for (int i = 0; i < kCount; ++i) results[i] = apply(affine, input[(at + i) * channels]);
    store_vector(output + at, results);
  }
}

template <typename In, typename Out>
__device__ void apply_tile(const Tile<In> &tile, const Slabs &slabs, const Affine *affines,
                           const Settings &settings) {
  Out *output = pointer_to<Out>(slabs.start[kOutput] + tile.slab * slabs.slab_stride[kOutput]);
  Bounds bounds{settings.low, settings.high};
  if (slabs.planar_output) {
    apply_planar(tile, affines, bounds, output + tile.first_pixel, slabs.channel_stride[kOutput]);
  } else {
    apply_interleaved(tile, affines, bounds, output + tile.first_pixel * tile.channels);
  }
}

}  // namespace dali_norm::gpu
