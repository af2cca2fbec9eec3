// Brings a tile of a slab into shared memory as dense interleaved pixels, in output order.
#pragma once

#include <cuda_pipeline_primitives.h>

#include "gpu/common/divisor.cuh"
#include "gpu/slab/copier.cuh"
#include "gpu/slab/work.h"

namespace dali_norm::gpu {

template <typename In>
struct Tile {
  using Value = In;

  In *values;  // in shared memory
  int64_t slab, first_pixel;
  int slice, pixels;
  SmallDivisor channels;
  // The threads that work on elements. A multiple of `channels`, so that a thread that strides by
  // it stays on one channel.
  int stride;

  // `index` counts from the first of `work`'s tiles. A dense tile keeps its global address modulo
  // 16 in `buffer`, so that all but its ends move in 16-byte copies.
  __device__ Tile(const SlabWork &work, unsigned index, char *buffer)
      : channels(work.view.channels) {
    slab = work.view.count == 1 ? 0 : index / unsigned(work.slices);
    slice = index - unsigned(slab) * unsigned(work.slices);
    first_pixel = slice * work.tile_pixels;
    pixels = int(clamp<int64_t>(work.view.pixels - first_pixel, 0, work.tile_pixels));
    stride = channels.divide(blockDim.x) * channels;
    values = reinterpret_cast<In *>(buffer + (work.view.dense ? dense_source(work.view) & 15 : 0));
  }

  __device__ Address dense_source(const Slabs &slabs) const {
    return slabs.start[kInput] + slab * slabs.slab_stride[kInput] +
           first_pixel * channels * sizeof(In);
  }

  __device__ Address output(const Slabs &slabs) const {
    return slabs.start[kOutput] + slab * slabs.slab_stride[kOutput] +
           first_pixel * slabs.output_pixel_stride;
  }

  __device__ int size() const { return pixels * channels; }
};

struct NoWait {
  __device__ void operator()(int) const {}
};

// Calls `use(i, load(i))` for `i` from `first` to `end`, with `kBatch` loads in flight. A plain
// unrolled loop tests `i` after each element, and so waits for each load. `await(i)` comes before
// the loads up to `i`.
template <int kBatch, typename Load, typename Use, typename Await = NoWait>
__device__ void for_each_loaded(int first, int end, int step, const Load &load, const Use &use,
                                Await await = {}) {
#pragma unroll 1
  for (; first + (kBatch - 1) * step < end; first += kBatch * step) {
    await(first + (kBatch - 1) * step);
    decltype(load(0)) loaded[kBatch];
#pragma unroll
    for (int i = 0; i < kBatch; ++i) loaded[i] = load(first + i * step);
#pragma unroll
    for (int i = 0; i < kBatch; ++i) use(first + i * step, loaded[i]);
  }
  if (first < end) await(end - 1);
#pragma unroll 1
  for (; first < end; first += step) use(first, load(first));
}

template <typename In>
__device__ void start_dense_load(In *target, Address from, int size, Copier &copier,
                                 bool last_read) {
  const In *source = pointer_to<const In>(from);
  constexpr int kPerCopy = 16 / sizeof(In);
  int lead = int(from & 15) / sizeof(In);
  int head = lesser((kPerCopy - lead) % kPerCopy, size);
  int tail = head + (size - head) / kPerCopy * kPerCopy;
  copier.start(target + head, source + head, (tail - head) * sizeof(In), last_read);
  int end = threadIdx.x < head ? threadIdx.x : tail + threadIdx.x - head;
  if (end < size) target[end] = source[end];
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
#pragma unroll 4
  for (int i = threadIdx.x; i < count; i += walk.stride) {
    __pipeline_memcpy_async(target + i, walk.next<Unit>(), sizeof(Unit));
  }
}

// Units of `kWidth` values too narrow for asynchronous copies. Registers keep the loads in flight.
template <int kWidth, typename Bits>
__device__ void gather_narrow(Bits *target, int count, PixelWalk walk) {
  if (threadIdx.x >= walk.stride) return;
  constexpr int kInFlight = 24 / kWidth;
  for (int first = threadIdx.x; first < count; first += kInFlight * walk.stride) {
    Bits values[kInFlight][kWidth] = {};
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      const Bits *source = walk.next<Bits>();
      if (first + i * walk.stride >= count) continue;
#pragma unroll
      for (int j = 0; j < kWidth; ++j) values[i][j] = __ldg(source + j);
    }
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if (first + i * walk.stride >= count) continue;
#pragma unroll
      for (int j = 0; j < kWidth; ++j)
        target[(first + i * walk.stride) * kWidth + j] = values[i][j];
    }
  }
}

// Whole planes of narrow values. A thread reads words of one plane, and deals their values out.
template <typename Bits>
__device__ void interleave_planes(Bits *target, int pixels, SmallDivisor channels, Address first,
                                  int64_t plane_stride) {
  constexpr int kInWord = 4 / sizeof(Bits), kInFlight = 8;
  int step = channels.divide(blockDim.x), own = channels.divide(threadIdx.x);
  if (own >= step) return;
  int channel = threadIdx.x - own * channels;
  const Bits *source = pointer_to<const Bits>(first + channel * plane_stride);
  target += channel;
  int head = lesser(int(-address_of(source) & 3) / int{sizeof(Bits)}, pixels);
  int words = (pixels - head) / kInWord;
  if (int loose = own < head ? own : own + words * kInWord; loose < pixels)
    target[loose * channels] = source[loose];
  const auto *aligned = reinterpret_cast<const uint32_t *>(source + head) + own;
  target += (head + own * kInWord) * channels;
#pragma unroll 1
  for (int left = words - own; left > 0; left -= kInFlight * step) {
    // Otherwise its multiples are kept in registers, and the callers spill.
    asm volatile("" : "+r"(step));
    uint32_t loaded[kInFlight] = {};
#pragma unroll
    for (int i = 0; i < kInFlight; ++i, aligned += step) {
      if (i * step < left) loaded[i] = __ldg(aligned);
    }
#pragma unroll
    for (int i = 0; i < kInFlight; ++i, target += step * kInWord * channels) {
      if (i * step >= left) break;
#pragma unroll
      for (int j = 0; j < kInWord; ++j) target[j * channels] = Bits(loaded[i] >> j * 32 / kInWord);
    }
  }
}

// Crops, mirrors and planar input move in the widest units that divide a pixel. Not inlined, since
// it is long and every driver calls it.
template <typename In>
__device__ __noinline__ void start_strided_load(const Tile<In> tile, const Slabs &slabs) {
  in_shared_memory(tile.values), in_shared_memory(&slabs);
  Address slab = slabs.start[kInput] + tile.slab * slabs.slab_stride[kInput];
  if constexpr (sizeof(In) < 4) {
    if (slabs.has_whole_planes(sizeof(In))) {
      return interleave_planes(reinterpret_cast<BitsOf<In> *>(tile.values), tile.pixels,
                               tile.channels, slab + tile.first_pixel * sizeof(In),
                               slabs.channel_stride[kInput]);
    }
  }
  int pixel_bytes = tile.channels * sizeof(In);
  int offsets = int(slab | slabs.row_stride | slabs.column_stride) | pixel_bytes;
  bool interleaved = slabs.channel_stride[kInput] == sizeof(In);
  if (!interleaved) offsets = 1;
  int unit = offsets % 16 == 0 ? 16 : offsets % 4 == 0 ? 4 : sizeof(In);
  // Stepping costs more than loading, so narrow RGB pixels take one step each.
  bool rgb = unit < 4 && interleaved && tile.channels == 3;
  SmallDivisor units(rgb ? 1 : pixel_bytes >> (__ffs(unit) - 1));
  PixelWalk walk(slabs, slab, int(tile.first_pixel), units,
                 unit == sizeof(In) ? slabs.channel_stride[kInput] : unit);
  if (unit == 16) {
    gather(reinterpret_cast<uint4 *>(tile.values), tile.pixels * units, walk);
  } else if (unit == 4) {
    gather(reinterpret_cast<uint32_t *>(tile.values), tile.pixels * units, walk);
  } else if constexpr (sizeof(In) < 4) {
    auto *target = reinterpret_cast<BitsOf<In> *>(tile.values);
    rgb ? gather_narrow<3>(target, tile.pixels, walk) : gather_narrow<1>(target, tile.size(), walk);
  }
}

template <typename In>
__device__ void start_load(const Tile<In> &tile, const Slabs &slabs, Copier &copier,
                           bool last_read) {
  if (slabs.dense) {
    start_dense_load(tile.values, tile.dense_source(slabs), tile.size(), copier, last_read);
  } else {
    start_strided_load(tile, slabs);
  }
}

// Asks L2 for input that a block which is yet to start will read.
template <typename In>
__device__ void prefetch_ahead(const Tile<In> &tile, const SlabWork &work, const SlabPlan &plan) {
#if __CUDA_ARCH__ >= 900
  if (threadIdx.x != blockDim.x - 1 || blockIdx.x >= plan.prefetching_blocks) return;
  Address first = (tile.dense_source(work.view) + plan.lookahead_bytes) & ~15;
  int bytes = tile.size() * sizeof(In) * plan.prefetch_percent / 100 & ~15;
  if (bytes == 0 || first + bytes > work.input_end) return;
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(first), "r"(bytes));
#endif
}

}  // namespace dali_norm::gpu
