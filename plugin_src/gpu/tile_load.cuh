// Brings a tile of a slab into shared memory as dense interleaved pixels, in output order.
#pragma once

#include <cuda_pipeline_primitives.h>

#include "gpu/divisor.cuh"
#include "gpu/work.h"

namespace dali_norm::gpu {

template <typename In>
struct Tile {
  In *values;  // in shared memory
  int64_t slab, first_pixel;
  int slice, pixels;
  SmallDivisor channels;
  // The threads that work on elements. A multiple of `channels`, so that a thread that strides by
  // it stays on one channel.
  int stride;

  // `block` counts from the first of `work`'s.
  __device__ Tile(const SlabWork &work, unsigned block) : channels(work.view.channels) {
    slab = work.view.count == 1 ? 0 : block / unsigned(work.slices);
    slice = block - unsigned(slab) * unsigned(work.slices);
    first_pixel = slice * work.tile_pixels;
    pixels = int(clamp<int64_t>(work.view.pixels - first_pixel, 0, work.tile_pixels));
    stride = channels.divide(blockDim.x) * channels;
  }

  __device__ int size() const { return pixels * channels; }
};

// Bytes that a tile's buffer needs beyond the tile itself.
constexpr int kTileSlack = 32;

// On its last read, input is marked to leave L2 before input that will be read again.
class Copier {
 public:
  __device__ explicit Copier(bool last_read) {
#if __CUDA_ARCH__ >= 800
    if (last_read) {
      asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy_));
    } else {
      asm("createpolicy.fractional.L2::evict_normal.b64 %0;" : "=l"(policy_));
    }
#endif
  }

  __device__ void start_16_bytes(void *shared, const void *global) const {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.cg.shared.global.L2::cache_hint [%0], [%1], 16, %2;" ::"r"(
                     unsigned(__cvta_generic_to_shared(shared))),
                 "l"(global), "l"(policy_)
                 : "memory");
#else
    __pipeline_memcpy_async(shared, global, 16);
#endif
  }

 private:
  uint64_t policy_ = 0;
};

// The tile keeps its global address modulo 16, so all but its ends move in 16-byte copies.
template <typename In>
__device__ void start_dense_load(Tile<In> &tile, const Slabs &slabs, char *buffer, Copier copier) {
  const In *source =
      pointer_to<const In>(slabs.start[kInput] + tile.slab * slabs.slab_stride[kInput]) +
      tile.first_pixel * tile.channels;
  constexpr int kPerCopy = 16 / sizeof(In);
  int lead = int(address_of(source) & 15) / sizeof(In);
  tile.values = reinterpret_cast<In *>(buffer) + lead;
  int head = lesser((kPerCopy - lead) % kPerCopy, tile.size());
  int tail = head + (tile.size() - head) / kPerCopy * kPerCopy;
  for (int i = head + threadIdx.x * kPerCopy; i < tail; i += blockDim.x * kPerCopy) {
    copier.start_16_bytes(tile.values + i, source + i);
  }
  int end = threadIdx.x < head ? threadIdx.x : tail + threadIdx.x - head;
  if (end < tile.size()) tile.values[end] = source[end];
}

// A thread's way through the input: one of the `units` parts of every so many pixels.
class PixelWalk {
 public:
  __device__ PixelWalk(const Slabs &slabs, Address slab, int first_pixel, SmallDivisor units,
                       int64_t unit_stride)
      : source_(slab + units.remainder(threadIdx.x) * unit_stride), columns_(int(slabs.columns)) {
    unsigned row_stride = unsigned(slabs.row_stride), column_stride = unsigned(slabs.column_stride);
    unsigned pixel = first_pixel + units.divide(threadIdx.x), step = units.divide(blockDim.x);
    stride = step * units;
    column_ = pixel % columns_, column_step_ = step % columns_;
    offset_ = pixel / columns_ * row_stride + column_ * column_stride;
    advance_ = step / columns_ * row_stride + column_step_ * column_stride;
    wrap_ = row_stride - columns_ * column_stride;
  }

  template <typename Unit>
  __device__ const Unit *next() {
    const Unit *unit = pointer_to<const Unit>(source_ + int(offset_));
    offset_ += advance_, column_ += column_step_;
    if (column_ >= columns_) offset_ += wrap_, column_ -= columns_;
    return unit;
  }

  int stride;  // units from one of the thread's to its next, and the number of threads that work

 private:
  Address source_;
  unsigned columns_, column_, column_step_, offset_, advance_, wrap_;
};

template <typename Unit>
__device__ void gather(Unit *target, int count, PixelWalk walk) {
  if (threadIdx.x >= walk.stride) return;
  if constexpr (sizeof(Unit) >= 4) {
#pragma unroll 4
    for (int i = threadIdx.x; i < count; i += walk.stride) {
      __pipeline_memcpy_async(target + i, walk.next<Unit>(), sizeof(Unit));
    }
  } else {
    // Too narrow for asynchronous copies, so registers keep the loads in flight.
    constexpr int kInFlight = 24;
    for (int first = threadIdx.x; first < count; first += kInFlight * walk.stride) {
      Unit values[kInFlight];
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        const Unit *source = walk.next<Unit>();
        if (first + i * walk.stride < count) values[i] = __ldg(source);
      }
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        if (first + i * walk.stride < count) target[first + i * walk.stride] = values[i];
      }
    }
  }
}

// Crops, mirrors and planar input move in the widest units that divide a pixel.
template <typename In>
__device__ void start_strided_load(Tile<In> &tile, const Slabs &slabs, char *buffer) {
  tile.values = reinterpret_cast<In *>(buffer);
  Address slab = slabs.start[kInput] + tile.slab * slabs.slab_stride[kInput];
  int pixel_bytes = tile.channels * sizeof(In);
  int offsets = int(slab | slabs.row_stride | slabs.column_stride) | pixel_bytes;
  if (slabs.channel_stride[kInput] != sizeof(In)) offsets = 1;
  int unit = offsets % 16 == 0 ? 16 : offsets % 4 == 0 ? 4 : sizeof(In);
  SmallDivisor units(pixel_bytes >> (__ffs(unit) - 1));
  PixelWalk walk(slabs, slab, int(tile.first_pixel), units,
                 unit == sizeof(In) ? slabs.channel_stride[kInput] : unit);
  if (unit == 16) {
    gather(reinterpret_cast<uint4 *>(buffer), tile.pixels * units, walk);
  } else if (unit == 4) {
    gather(reinterpret_cast<uint32_t *>(buffer), tile.pixels * units, walk);
  } else if constexpr (sizeof(In) < 4) {
    using Bits = std::conditional_t<sizeof(In) == 1, uint8_t, uint16_t>;
    gather(reinterpret_cast<Bits *>(buffer), tile.size(), walk);
  }
}

template <typename In>
__device__ void start_load(Tile<In> &tile, const Slabs &slabs, char *buffer, bool last_read) {
  if (slabs.dense) {
    start_dense_load(tile, slabs, buffer, Copier(last_read));
  } else {
    start_strided_load(tile, slabs, buffer);
  }
  __pipeline_commit();
}

__device__ inline void finish_load() {
  __pipeline_wait_prior(0);
  __syncthreads();
}

}  // namespace dali_norm::gpu
