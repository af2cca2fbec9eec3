// Resamples any type where there are few taps. A thread walks down one channel of a column. Its
// weights across, and the last rows of the horizontal pass, stay in registers.
#include "gpu/common/async_copy.cuh"
#include "gpu/resample/finish.cuh"

namespace dali_norm::gpu {
namespace {

constexpr int kRowsAhead = 8;  // that are prefetched

// The taps of a strip's rows. Each row's weights end with the last of `kTaps`.
template <typename Weight, int kTaps>
struct RowTaps {
  alignas(16) Weight weights[kStripRows][round_up(kTaps, 16 / sizeof(Weight))];
  Footprint footprints[kStripRows + 1];  // the last never ends

  __device__ void fill(Taps<Weight> taps, int top, int height) {
    for (int row = threadIdx.x; row < height; row += kStripThreads) {
      Footprint footprint = footprints[row] = taps.footprints[top + row];
#pragma unroll
      for (int i = 0; i < kTaps; ++i) {
        int tap = i - kTaps + footprint.count;
        weights[row][i] = tap >= 0 ? taps.weights_at(top + row)[tap] : 0;
      }
    }
    if (threadIdx.x == 0) footprints[height] = {-1, 0};
  }
};

// One thread's element in the rows of the source.
template <typename In, int kTaps>
struct Walk {
  using Arithmetic = ArithmeticFor<In>;
  using Weight = typename Arithmetic::Weight;
  // Beyond a footprint the weights are 0, but a float must still not be used: it may be NaN.
  static constexpr bool kSkips = !std::is_integral_v<In>;

  Arithmetic arithmetic;
  const char *line;
  int64_t stride;
  int count, offsets[kTaps];
  Weight weights[kTaps];
  In values[kTaps];

  __device__ void load() {
#pragma unroll
    for (int tap = 0; tap < kTaps; ++tap) {
      if (!kSkips || tap < count) values[tap] = reinterpret_cast<const In *>(line)[offsets[tap]];
    }
  }

  // Calls `emit(sum)` for each row of the strip.
  template <typename Emit>
  __device__ __forceinline__ void run(const RowTaps<Weight, kTaps> &down, int height, Emit emit) {
    const Footprint *footprint = down.footprints;
    const auto *row_weights = down.weights;
    const int last = footprint[height - 1].end();
    Footprint next = *footprint;
    Weight recent[kTaps] = {};
    load();
#pragma unroll 1
    for (int end = next.first + 1; end <= last; ++end) {
      Weight sum = Arithmetic::kStart;
#pragma unroll
      for (int tap = 0; tap < kTaps; ++tap) sum += arithmetic.widened(values[tap]) * weights[tap];
      prefetch_to_l2(address_of(line) + kRowsAhead * stride);
      if (end < last) line += stride, load();
#pragma unroll
      for (int i = 0; i + 1 < kTaps; ++i) recent[i] = recent[i + 1];
      recent[kTaps - 1] = arithmetic.rounded(sum);
#pragma unroll 1
      for (; next.end() == end; next = *++footprint, ++row_weights) {
        Weight total = Arithmetic::kStart;
#pragma unroll
        for (int i = 0; i < kTaps; ++i) {
          if (!kSkips || i >= kTaps - next.count) total += recent[i] * (*row_weights)[i];
        }
        emit(total);
      }
    }
  }
};

template <typename In, int kTaps>
__global__ void __launch_bounds__(kStripThreads)
    strip_kernel(const __grid_constant__ Table<ResampleWork> table,
                 const __grid_constant__ ResampleSettings settings) {
  using Weight = typename ArithmeticFor<In>::Weight;
  __shared__ ResampleWork work;
  __shared__ RowTaps<Weight, kTaps> down;
  table.fetch_owner(blockIdx.x, work);
  const ResampleSample &sample = work.sample;
  const int channels = sample.channels, elements = sample.columns.length * channels;
  const int index = blockIdx.x - work.first_block, per_band = divide_up(elements, kStripThreads);
  const int top = index / per_band * work.tiling.rows;
  const int height = lesser(work.tiling.rows, sample.rows.length - top);
  const int element = index % per_band * kStripThreads + threadIdx.x;
  const int column = lesser(element, elements - 1) / channels, channel = element % channels;
  down.fill(work.taps_of_rows<Weight>(), top, height);
  const Taps<Weight> taps = work.taps_of_columns<Weight>();
  const Footprint across = taps.footprints[sample.position_of(column)];
  Walk<In, kTaps> walk{{sample, settings}, nullptr, sample.input.row_stride, across.count};
#pragma unroll
  for (int tap = 0; tap < kTaps; ++tap) {
    walk.offsets[tap] = lesser(tap, across.count - 1) * channels;
    if (tap < across.count) walk.weights[tap] = taps.weights_at(sample.position_of(column))[tap];
  }
  __syncthreads();
  if (element >= elements) return;
  const Address corner = sample.input.at(down.footprints[0].first, across.first, channel);
  walk.line = pointer_to<const char>(corner);
  for (int row = 1; row < kRowsAhead; ++row) prefetch_to_l2(corner + row * walk.stride);

  const bool is_simple = !sample.has_parameters_by_pixel() && sample.is_inside(top, column) &&
                         sample.is_inside(top + height - 1, column);
  const int64_t stride = sample.output.row_stride;
  Address target = sample.output.at(top, column, channel);
  if (is_simple && settings.keeps_values) {
    return walk.run(down, height, [&](Weight sum) {
      *pointer_to<In>(target) = walk.arithmetic.as_input(sum), target += stride;
    });
  }
  const Finish<In> finish{sample,
                          settings,
                          walk.arithmetic,
                          sample.standardizer(settings, 0, 0, channel),
                          target,
                          stride,
                          top,
                          column,
                          channel,
                          is_simple};
  walk.run(down, height, [&, row = 0](Weight sum) mutable { finish(row++, sum); });
}

}  // namespace

void launch_strips(const Table<ResampleWork> &table, const ResampleSettings &settings, int taps,
                   cudaStream_t stream) {
  auto kernel = visit_type(settings.input_type, [=]<typename In>(In) {
    return taps <= 1   ? strip_kernel<In, 1>
           : taps <= 4 ? strip_kernel<In, 4>
                       : strip_kernel<In, kMostStripTaps>;
  });
  kernel<<<table.blocks, kStripThreads, 0, stream>>>(table, settings);
}

}  // namespace dali_norm::gpu
