// Per-pixel statistics: very many short groups. A team of lanes holds one pixel in registers. The
// results pass through shared memory, so that each warp writes them in order.

#include "gpu/common/launch.cuh"
#include "gpu/slab/tile_load.cuh"

namespace dali_norm::gpu {
namespace {

constexpr int kPixelThreads = 256;
constexpr int kMaxSlots = kMaxSlabChannels / 32;

// Each lane holds up to kSlots of a pixel's channels.
template <typename In, int kSlots>
class PixelTeam {
 public:
  __device__ PixelTeam(const Slabs &slabs, const Settings &settings)
      : settings_(settings), channels_(slabs.channels) {
    size_bits_ = kSlots < kMaxSlots ? 0 : 32 - __clz((channels_ - 1) / kSlots);
    member_ = threadIdx.x & ((1 << size_bits_) - 1);
    per_channel_ = 1.f / channels_;
    per_degree_ = 1 / float(channels_ - settings.ddof);
    epsilon_ = settings.epsilon, min_stddev_ = settings.min_stddev;
  }

  __device__ int size_bits() const { return size_bits_; }

  // Float32 is enough for a short group that is measured from one of its own values.
  __device__ void normalize(const In *pixel, const float2 *scale_and_shift, float *results) const {
    float x[kSlots] = {}, prescale = 1, sum = 0, m2 = 0;
    for_each_slot([&](int slot, int channel) { x[slot] = widen<float>(pixel[channel]); });
    if constexpr (std::is_same_v<In, float>) {
      // A power of two brings the largest value near 1, so that no square leaves the range.
      float peak = 0;
      for (float value : x) peak = fmaxf(peak, fabsf(value));
      peak = over_team(peak, [](float a, float b) { return fmaxf(a, b); });
      prescale = __int_as_float(greater(254 - (__float_as_int(peak) >> 23), 1) << 23);
    }
    float pivot = widen<float>(pixel[0]) * prescale;
    for_each_slot([&](int slot, int) { sum += x[slot] = x[slot] * prescale - pivot; });
    auto plus = [](float a, float b) { return a + b; };
    float offset = over_team(sum, plus) * per_channel_;
    for_each_slot([&](int slot, int) { x[slot] -= offset, m2 += x[slot] * x[slot]; });
    float least = min_stddev_ * prescale;
    float variance =
        greater(over_team(m2, plus) * per_degree_ + epsilon_ * prescale * prescale, least * least);
    float gain = variance == 0 ? 0 : rsqrtf(variance);
    for_each_slot([&](int slot, int channel) {
      float y = x[slot] * gain * scale_and_shift[channel].x + scale_and_shift[channel].y;
      results[channel] = clamp(y, settings_.low, settings_.high);
    });
  }

 private:
  template <typename Visitor>
  __device__ void for_each_slot(Visitor &&visitor) const {
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) {
      int channel = member_ + (slot << size_bits_);
      if (channel < channels_) visitor(slot, channel);
    }
  }

  template <typename Combine>
  __device__ float over_team(float value, Combine combine) const {
    if constexpr (kSlots == kMaxSlots) {
#pragma unroll
      for (int bit = 0; bit < 5; ++bit) {
        if (bit >= size_bits_) break;
        value = combine(value, __shfl_xor_sync(~0u, value, 1 << bit));
      }
    }
    return value;
  }

  const Settings &settings_;
  int channels_, size_bits_, member_;
  float per_channel_, per_degree_, epsilon_, min_stddev_;
};

template <typename In, int kSlots>
__global__ void __launch_bounds__(kPixelThreads, 4)
    pixel_kernel(const __grid_constant__ Table<SlabWork> table,
                 const __grid_constant__ Settings settings) {
  char *buffer = dynamic_shared_memory();
  __shared__ SlabWork work;
  __shared__ float2 scale_and_shift[kSlots < kMaxSlots ? kSlots : kMaxSlabChannels];
  __shared__ float staging[kPixelThreads / 32][32 * kSlots];
  Copier copier(buffer, false);
  table.fetch_owner(blockIdx.x, work);
  const Slabs &slabs = work.view;
  Tile<In> tile(work, blockIdx.x - unsigned(work.first_block), buffer);
  int channels = tile.channels, lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  start_load(tile, slabs, copier, true);
  for (int channel = threadIdx.x; channel < channels; channel += kPixelThreads) {
    PerOperand at = slabs.locate(0, channel);
    scale_and_shift[channel] = {float(settings.parameter(kScale, at)),
                                float(settings.parameter(kShift, at))};
  }
  PixelTeam<In, kSlots> team(slabs, settings);
  copier.sync();

  int per_warp = 32 >> team.size_bits(), own = lane >> team.size_bits();
  int64_t plane_stride = slabs.planar_output ? slabs.channel_stride[kOutput] : 0;
  Address start = slabs.start[kOutput] + tile.first_pixel * slabs.output_pixel_stride;
  float *results = staging[warp];
  auto sweep = [&]<typename Out>(Out) {
    for (int first = warp * per_warp; first < tile.pixels; first += kPixelThreads / 32 * per_warp) {
      int pixels = lesser(per_warp, tile.pixels - first);
      team.normalize(tile.values + (first + lesser(own, pixels - 1)) * channels, scale_and_shift,
                     results + own * channels);
      __syncwarp();
      if (plane_stride) {
        for (int i = lane; i < per_warp * channels; i += 32) {
          int pixel = i & (per_warp - 1), channel = i >> (5 - team.size_bits());
          Out *plane = pointer_to<Out>(start + channel * plane_stride);
          if (pixel < pixels)
            plane[first + pixel] = narrow<Out>(results[pixel * channels + channel]);
        }
      } else {
        Out *output = pointer_to<Out>(start) + first * channels + lane;
#pragma unroll
        for (int i = 0; i < 32 * kSlots; i += 32) {
          if (i + lane < pixels * channels) output[i] = narrow<Out>(results[i + lane]);
        }
      }
      __syncwarp();
    }
  };
  visit_tuned_output(settings.type[kOutput], sweep);
}

}  // namespace

void launch_per_pixel(const Table<SlabWork> &table, const SlabPlan &plan, const Settings &settings,
                      Context &context) {
  visit_tuned_types(settings, [&](auto in, auto) {
    using In = decltype(in);
    auto kernel = plan.channels <= 4 ? pixel_kernel<In, 4> : pixel_kernel<In, kMaxSlots>;
    launch(kernel, {table.blocks, kPixelThreads, plan.tile_bytes + kTileSlack}, context, table,
           settings);
  });
}

}  // namespace dali_norm::gpu
