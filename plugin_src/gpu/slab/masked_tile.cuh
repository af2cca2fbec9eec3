// A tile of 8-bit pixels with a mask of bytes beside it: how it is loaded, reduced and written.
//
// Boxes take every other mask. They would load these a byte at a time, and twice.
#pragma once

#include "gpu/slab/tile_apply.cuh"
#include "gpu/slab/tile_reduce.cuh"

namespace dali_norm::gpu {

struct MaskedTile : Tile<uint8_t> {
  static constexpr int16_t kHole = -1;

  uint8_t *mask;  // after the values, and like them at its global address modulo 16
  int mask_channels;

  __device__ MaskedTile(const SlabWork &work, unsigned index, char *buffer)
      : Tile(work, index, buffer), mask_channels(work.view.mask_channels()) {
    int offset = round_up(size(), 16) + 16 + (mask_source(work.view) & 15);
    mask = reinterpret_cast<uint8_t *>(buffer + offset);
  }

  __device__ Address mask_source(const Slabs &slabs) const {
    return slabs.start[kWeights] + slab * slabs.slab_stride[kWeights] + first_pixel * mask_channels;
  }

  // A thread stays on one channel, and takes every `step`-th pixel.
  struct Share {
    int channel, first, step;
  };

  // Neighbouring threads take neighbouring pixels if `planar`, and else neighbouring elements.
  __device__ Share share(bool planar) const {
    int step = channels.divide(stride);
    SmallDivisor inner = planar ? SmallDivisor(step) : channels;
    int outer = inner.divide(threadIdx.x), own = threadIdx.x - outer * inner;
    if (threadIdx.x >= stride) return {0, pixels, step};
    return {planar ? outer : own, planar ? own : outer, step};
  }

  // Calls `use(pixel, value)`, with `kHole` for a value that is masked out.
  template <typename Use>
  __device__ void for_each_in(Share share, const Use &use) const {
    const uint8_t *own_values = values + share.channel;
    const uint8_t *own_mask = mask + lesser(share.channel, mask_channels - 1);
    auto load = [&](int pixel) {
      int value = own_values[pixel * channels];
      return own_mask[pixel * mask_channels] ? value : kHole;
    };
    for_each_loaded<8>(share.first, pixels, share.step, load, use);
  }
};

__device__ inline void start_load(const MaskedTile &tile, const Slabs &slabs, Copier &copier,
                                  bool last_read) {
  start_load<uint8_t>(tile, slabs, copier, last_read);
  // Other slabs may share the mask.
  start_dense_load(tile.mask, tile.mask_source(slabs), tile.pixels * tile.mask_channels, copier,
                   last_read && slabs.slab_stride[kWeights] != 0);
}

__device__ inline Extrema reduce_tile(ExtremaReducer, const MaskedTile &tile, Copier &, Summing,
                                      void *workspace) {
  ExtremaIn<float> own;
  tile.for_each_in(tile.share(/*planar=*/false), [&](int, int value) {
    if (value != MaskedTile::kHole) own.add({float(value), float(value)});
  });
  auto total = add_over_block(own, tile.channels, workspace);
  return {total.lowest, total.highest};
}

__device__ inline Moments reduce_tile(MomentsReducer, const MaskedTile &tile, Copier &, Summing,
                                      void *workspace) {
  int sum = 0, squares = 0, count = 0;
  tile.for_each_in(tile.share(/*planar=*/false), [&](int, int value) {
    if (value != MaskedTile::kHole) sum += value, squares += value * value, ++count;
  });
  auto total =
      add_over_block(DoubleSums{double(sum), double(squares), count}, tile.channels, workspace);
  return moments_from_integer_sums(total.count, total.sum, total.squares);
}

template <typename Out>
__device__ void apply_tile(const MaskedTile &tile, const Slabs &slabs, const Affine *affines,
                           const Parameters *parameters, const Settings &settings) {
  MaskedTile::Share share = tile.share(slabs.planar_output);
  Formula<uint8_t, Out, /*kHasEdges=*/true> formula{
      affines[share.channel], float(settings.parameter(kShift, parameters[share.channel])),
      MaskedTile::kHole, settings.low, settings.high};
  Out *output = pointer_to<Out>(tile.output(slabs) + share.channel * slabs.channel_stride[kOutput]);
  int pitch = int(slabs.output_pixel_stride / sizeof(Out));
  tile.for_each_in(share, [&](int pixel, int value) {
    // The narrow conversion has a unit of its own, which is idle here.
    auto bits = bits_as<BitsOf<Out>>(narrow<Out>(formula.of_widened(float(int16_t(value)))));
    __stcs(reinterpret_cast<decltype(bits) *>(output + pixel * pitch), bits);
  });
}

}  // namespace dali_norm::gpu
