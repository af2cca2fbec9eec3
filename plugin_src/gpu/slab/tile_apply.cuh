// Writes a tile from shared memory to the output, in aligned vector stores.
#pragma once

#include "gpu/common/affine.cuh"
#include "gpu/common/vector.cuh"
#include "gpu/slab/tile_load.cuh"

namespace dali_norm::gpu {

// Double is kept from one 32-bit integer to another.
template <typename In, typename Out>
using ResultFor = std::conditional_t<kHolds<float, In>, float, RealFor<Out>>;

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

// One channel's formula. Only the variant with edges pays for the clamp and the mask.
template <typename In, typename Out, bool kHasEdges>
struct Formula {
  using Result = ResultFor<In, Out>;

  AffineIn<RealFor<In>> affine;
  float shift, hole, low, high;  // an input equal to `hole` is masked out

  __device__ Result operator()(In value) const { return of_widened(widen<RealFor<In>>(value)); }

  __device__ Result of_widened(RealFor<In> x) const {
    RealFor<In> boosted = x;
    if constexpr (std::is_same_v<In, float>) boosted *= affine.boost();
    Result y = affine(boosted);
    if constexpr (kHasEdges) return clamp<Result>(float(x) == hole ? shift : y, low, high);
    return y;
  }
};

template <typename In, typename Out, typename FormulaOf>
__device__ void apply_interleaved(const Tile<In> &tile, const FormulaOf &formula_of, Out *output) {
  constexpr int kCount = 4;

  AlignedRun<Out, kCount> run(output, tile.size());
  run.for_each_loose(threadIdx.x, blockDim.x, [&](int i) {
    output[i] = narrow<Out>(formula_of(tile.channels.remainder(i))(tile.values[i]));
  });
  if (threadIdx.x >= tile.stride) return;
  int first = run.head + threadIdx.x * kCount, channel = tile.channels.remainder(first);
  decltype(formula_of(0)) own[kCount];
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    own[i] = formula_of(channel);
    if (++channel == tile.channels) channel = 0;
  }
  auto sweep = [&]<typename Loaded>(Loaded) {
    for_each_loaded<2>(
        first, run.tail, tile.stride * kCount,
        [&](int at) { return *reinterpret_cast<const Loaded *>(tile.values + at); },
        [&](int at, const Loaded &input) {
          ResultFor<In, Out> results[kCount];
#pragma unroll
          for (int i = 0; i < kCount; ++i) results[i] = own[i](input.values[i]);
          store_vector(output + at, results);
        });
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
template <typename In, typename Out, typename FormulaOf>
__device__ void apply_planar(const Tile<In> &tile, const FormulaOf &formula_of, Out *output,
                             int64_t plane_stride) {
  constexpr int kCount = sizeof(Out) == 4 ? 4 : 8;
  int channels = tile.channels, width_bits = channels < 8 ? 5 : 2;
  while (channels << width_bits > blockDim.x) --width_bits;
  int team = threadIdx.x >> width_bits, channel = tile.channels.remainder(team);
  int lanes = tile.channels.divide(blockDim.x >> width_bits) << width_bits;
  int lane = (tile.channels.divide(team) << width_bits) + threadIdx.x - (team << width_bits);
  if (lane >= lanes) return;
  output = pointer_to<Out>(address_of(output) + channel * plane_stride);
  const In *input = tile.values + channel;
  auto formula = formula_of(channel);
  AlignedRun<Out, kCount> run(output, tile.pixels);
  run.for_each_loose(lane, lanes,
                     [&](int i) { output[i] = narrow<Out>(formula(input[i * channels])); });
#pragma unroll 2
  for (int at = run.head + lane * kCount; at < run.tail; at += lanes * kCount) {
    ResultFor<In, Out> results[kCount];
#pragma unroll
    for (int i = 0; i < kCount; ++i) results[i] = formula(input[(at + i) * channels]);
    store_vector(output + at, results);
  }
}

template <typename Out, typename In>
__device__ void apply_tile(const Tile<In> &tile, const Slabs &slabs,
                           const AffineIn<RealFor<In>> *affines, const Parameters *parameters,
                           const Settings &settings) {
  Out *output = pointer_to<Out>(tile.output(slabs));
  auto apply = [&](auto has_edges) {
    auto formula_of = [&](int channel) {
      return Formula<In, Out, decltype(has_edges)::value>{
          affines[channel], float(settings.parameter(kShift, parameters[channel])),
          settings.nonzero ? 0 : NAN, settings.low, settings.high};
    };
    if (slabs.planar_output) {
      apply_planar(tile, formula_of, output, slabs.channel_stride[kOutput]);
    } else {
      apply_interleaved(tile, formula_of, output);
    }
  };
  // Integer outputs are dominated by their conversion, and make do with one variant.
  if (std::is_integral_v<Out> || settings.nonzero || settings.clamps()) {
    apply(std::true_type{});
  } else if constexpr (!std::is_integral_v<Out>) {
    apply(std::false_type{});
  }
}

}  // namespace dali_norm::gpu
