// Resamples any type with any number of channels. A block makes one tile of the output, with the
// taps and the image between the passes in shared memory. An element is one channel of a column.
#include "gpu/common/divisor.cuh"
#include "gpu/resample/finish.cuh"
#include "gpu/resample/tile.cuh"

namespace dali_norm::gpu {
namespace {

constexpr int kRowsAtOnce = 4;

template <typename T>
__device__ T *take(char *&memory, int count) {
  T *taken = reinterpret_cast<T *>(memory);
  memory += count * sizeof(T);
  return taken;
}

// The taps of a tile's rows or columns, counted from the first pixel that it covers.
template <typename Weight>
struct StagedTaps {
  Footprint *footprints;
  Weight *weights;
  int stride;

  template <typename PositionOf>
  __device__ void fill(Taps<Weight> taps, int count, int first_covered, PositionOf position_of) {
    for (int index = threadIdx.x; index < count; index += kResampleThreads) {
      Footprint footprint = taps.footprints[position_of(index)];
      footprints[index] = {footprint.first - first_covered, footprint.count};
    }
    SmallDivisor most(taps.stride);
    for (int index = threadIdx.x; index < count * most; index += kResampleThreads) {
      int own = most.divide(index), tap = index - own * most;
      weights[own * stride + tap] = taps.weights_at(position_of(own))[tap];
    }
  }
};

// A thread keeps to an element, and so to its weights, address and standardizer. Where there are
// few elements, threads share the rows.
template <typename Visit>
__device__ void for_own_elements(int elements, int channels, Visit visit) {
  SmallDivisor per_row(lesser(elements, kResampleThreads)), per_column(channels);
  int first_row = per_row.divide(threadIdx.x), row_step = per_row.divide(kResampleThreads);
  if (first_row >= row_step) return;
  for (int element = threadIdx.x - first_row * per_row; element < elements;
       element += kResampleThreads) {
    int column = per_column.divide(element);
    visit(element, column, element - column * channels, first_row, row_step);
  }
}

// In both passes, `sink_for(element, column, channel)` takes that element's `(row, sum)`.
template <typename Weight, typename From, typename Widen, typename SinkFor>
__device__ void resize_across(From from, int rows, int columns, int channels,
                              StagedTaps<Weight> taps, Weight start, Widen widen,
                              SinkFor sink_for) {
  for_own_elements(
      columns * channels, channels, [&](int element, int column, int channel, int row, int step) {
        auto sink = sink_for(element, column, channel);
        const Footprint footprint = taps.footprints[column];
        const Weight *weights = taps.weights + column * taps.stride;
        for (; row < rows; row += kRowsAtOnce * step) {
          Weight sums[kRowsAtOnce];
          decltype(from.start) lines[kRowsAtOnce];
#pragma unroll
          for (int i = 0; i < kRowsAtOnce; ++i) {
            sums[i] = start;
            lines[i] =
                from[lesser(row + i * step, rows - 1)] + footprint.first * channels + channel;
          }
#pragma unroll 2
          for (int tap = 0; tap < footprint.count; ++tap) {
#pragma unroll
            for (int i = 0; i < kRowsAtOnce; ++i)
              sums[i] += widen(lines[i][tap * channels]) * weights[tap];
          }
#pragma unroll
          for (int i = 0; i < kRowsAtOnce; ++i) {
            if (row + i * step < rows) sink(row + i * step, sums[i]);
          }
        }
      });
}

template <typename Weight, typename From, typename Widen, typename SinkFor>
__device__ void resize_down(From from, int rows, int columns, int channels, StagedTaps<Weight> taps,
                            Weight start, Widen widen, SinkFor sink_for) {
  for_own_elements(columns * channels, channels,
                   [&](int element, int column, int channel, int row, int step) {
                     auto sink = sink_for(element, column, channel);
                     for (; row < rows; row += step) {
                       const Footprint footprint = taps.footprints[row];
                       const Weight *weights = taps.weights + row * taps.stride;
                       const auto *values = from[footprint.first] + element;
                       Weight sum = start;
                       int left = footprint.count;
#pragma unroll 1
                       for (; left >= 4; left -= 4, weights += 4, values += 4 * from.stride) {
#pragma unroll
                         for (int tap = 0; tap < 4; ++tap)
                           sum += widen(values[tap * from.stride]) * weights[tap];
                       }
#pragma unroll 1
                       for (; left > 0; --left, values += from.stride)
                         sum += widen(*values) * *weights++;
                       sink(row, sum);
                     }
                   });
}

template <typename In>
__global__ void __launch_bounds__(kResampleThreads, 4)
    any_type_kernel(const __grid_constant__ Table<ResampleWork> table,
                    const __grid_constant__ ResampleSettings settings) {
  using Arithmetic = ArithmeticFor<In>;
  using Weight = typename Arithmetic::Weight;
  extern __shared__ __align__(16) char shared[];
  __shared__ ResampleWork work;
  table.fetch_owner(blockIdx.x, work);
  const ResampleSample &sample = work.sample;
  const Tile tile = tile_of(work, blockIdx.x - work.first_block);
  const int channels = sample.channels;
  Rows<const In, int64_t> source{
      pointer_to<const In>(sample.input.at(tile.rows.first, tile.columns.first)),
      sample.input.row_stride / int64_t{sizeof(In)}};
  prefetch(source, tile.rows.count, tile.columns.count * channels * sizeof(In));

  char *memory = shared;
  auto *standardizers = take<Standardizer>(memory, channels);
  StagedTaps<Weight> rows{take<Footprint>(memory, tile.height), {}, staged_stride(work.row_taps)};
  StagedTaps<Weight> columns{
      take<Footprint>(memory, tile.width), {}, staged_stride(work.column_taps)};
  rows.weights = take<Weight>(memory, tile.height * rows.stride);
  columns.weights = take<Weight>(memory, tile.width * columns.stride);
  Rows<Weight, int> held{reinterpret_cast<Weight *>(memory),
                         channels * (sample.is_vertical_first ? tile.columns.count : tile.width)};
  rows.fill(work.taps_of_rows<Weight>(), tile.height, tile.rows.first,
            [&](int row) { return tile.top + row; });
  columns.fill(work.taps_of_columns<Weight>(), tile.width, tile.columns.first,
               [&](int column) { return sample.position_of(tile.left + column); });
  for (int channel = threadIdx.x; channel < channels && !settings.keeps_values;
       channel += kResampleThreads)
    standardizers[channel] = sample.standardizer(settings, 0, 0, channel);
  __syncthreads();

  const Arithmetic arithmetic(sample, settings);
  const Weight start = Arithmetic::kStart;
  const bool is_simple = !sample.has_parameters_by_pixel() &&
                         sample.is_inside(tile.top, tile.left) &&
                         sample.is_inside(tile.top + tile.height - 1, tile.left + tile.width - 1);
  auto widened = [&](In value) { return arithmetic.widened(value); };
  auto as_held = [](Weight value) { return value; };
  auto to_held = [&](int element, int, int) {
    return [=](int row, Weight sum) { held[row][element] = arithmetic.rounded(sum); };
  };
  auto to_output = [&](int, int column, int channel) {
    column += tile.left;
    return Finish<In>{sample,
                      settings,
                      arithmetic,
                      standardizers[channel],
                      sample.output.at(tile.top, column, channel),
                      sample.output.row_stride,
                      tile.top,
                      column,
                      channel,
                      is_simple};
  };
  if (sample.is_vertical_first) {
    resize_down(source, tile.height, tile.columns.count, channels, rows, start, widened, to_held);
    __syncthreads();
    resize_across(held, tile.height, tile.width, channels, columns, start, as_held, to_output);
  } else {
    resize_across(source, tile.rows.count, tile.width, channels, columns, start, widened, to_held);
    __syncthreads();
    resize_down(held, tile.height, tile.width, channels, rows, start, as_held, to_output);
  }
}

}  // namespace

void launch_any_type(const Table<ResampleWork> &table, const ResampleSettings &settings,
                     int shared_bytes, cudaStream_t stream) {
  auto kernel =
      visit_type(settings.input_type, []<typename In>(In) { return any_type_kernel<In>; });
  kernel<<<table.blocks, kResampleThreads, shared_bytes, stream>>>(table, settings);
}

}  // namespace dali_norm::gpu
