// Writes the taps of a batch, then sends each sample to the tile kernel or to the general one.
#include <map>

#include "gpu/kernels.h"
#include "gpu/resample/work.h"

namespace dali_norm::gpu {
namespace {

constexpr int kTapThreads = 128;
constexpr int kMostTapBlocks = 256;  // for one sample

template <typename Weight>
__global__ void __launch_bounds__(kTapThreads)
    taps_kernel(const __grid_constant__ Table<ResampleWork> table, ResampleSettings settings) {
  __shared__ ResampleWork work;
  table.fetch(blockIdx.x, work);
  const ResampleSample &sample = work.sample;
  int first = blockIdx.y * blockDim.x + threadIdx.x;
  if (work.tiling.rows && first < sample.channels) {
    work.coefficients()[first] = affine_of(sample.standardizer(settings, 0, 0, first), 1, 0);
  }
  for (int index = first; index < work.positions(); index += gridDim.y * blockDim.x) {
    bool is_row = index < sample.rows.length;
    Taps<Weight> taps = is_row ? work.taps_of_rows<Weight>() : work.taps_of_columns<Weight>();
    taps.write(is_row ? sample.rows : sample.columns, settings.filter, settings.input_type,
               is_row ? index : index - sample.rows.length);
  }
}

// With many taps, a warp shares each output: its threads take turns at the first pass.
DN_SHARED int threads_per_output(const ResampleWork &work) {
  return (work.sample.is_vertical_first ? work.column_taps : work.row_taps) > 32 ? 32 : 1;
}

template <typename Weight>
struct Line {
  Footprint footprint;
  const Weight *weights;
  int64_t stride;
};

// Needs no memory between the passes, as it repeats the first for each output that uses it.
template <typename In>
__device__ double resized_pixel(const ResampleWork &work, const ResampleSettings &settings, int row,
                                int position, int channel) {
  using Arithmetic = ArithmeticFor<In>;
  using Weight = typename Arithmetic::Weight;
  const ResampleSample &sample = work.sample;
  if (!sample.rows.is_inside(row) || !sample.columns.is_inside(position)) return 0;
  Arithmetic arithmetic(sample, settings);
  Taps<Weight> rows = work.taps_of_rows<Weight>(), columns = work.taps_of_columns<Weight>();
  Line<Weight> down{rows.footprints[row], rows.weights_at(row), sample.input.row_stride};
  Line<Weight> across{columns.footprints[position], columns.weights_at(position),
                      sample.input.column_stride};
  Line<Weight> first = sample.is_vertical_first ? down : across;
  Line<Weight> second = sample.is_vertical_first ? across : down;
  Address corner = sample.input.at(down.footprint.first, across.footprint.first, channel);

  int sharers = threads_per_output(work);
  Weight sum = Arithmetic::kStart;
  for (int base = 0; base < second.footprint.count; base += sharers) {
    int own = lesser<int>(base + threadIdx.x % sharers, second.footprint.count - 1);
    Weight inner = Arithmetic::kStart;
    for (int tap = 0; tap < first.footprint.count; ++tap) {
      In value = *pointer_to<const In>(corner + own * second.stride + tap * first.stride);
      inner += arithmetic.widened(value) * first.weights[tap];
    }
    inner = arithmetic.rounded(inner);
    // In Pillow's order, since rounding depends on it.
    for (int tap = base; tap < lesser(base + sharers, second.footprint.count); ++tap) {
      sum += (sharers == 1 ? inner : __shfl_sync(~0u, inner, tap - base)) * second.weights[tap];
    }
  }
  return arithmetic.as_input_type(arithmetic.rounded(sum));
}

__global__ void __launch_bounds__(kResampleThreads)
    general_kernel(const __grid_constant__ Table<ResampleWork> table, ResampleSettings settings) {
  __shared__ ResampleWork work;
  table.fetch_owner(blockIdx.x, work);
  const ResampleSample &sample = work.sample;
  int sharers = threads_per_output(work);
  int64_t element =
      (blockIdx.x - work.first_block) * (blockDim.x / sharers) + threadIdx.x / sharers;
  int64_t pixel = quotient(element, sample.channels), row = quotient(pixel, sample.columns.length);
  if (row >= sample.rows.length) return;
  int channel = element - pixel * sample.channels, column = pixel - row * sample.columns.length;
  double value = visit_type(settings.input_type, [&](auto tag) {
    return resized_pixel<decltype(tag)>(work, settings, row, sample.position_of(column), channel);
  });
  if (threadIdx.x % sharers != 0) return;
  store(sample.output.at(row, column, channel), settings.output_type,
        sample.standardizer(settings, row, column, channel)(value));
}

int64_t blocks_for(const ResampleWork &work) {
  int64_t height = work.sample.rows.length, width = work.sample.columns.length;
  if (work.tiling.rows)
    return divide_up(height, work.tiling.rows) * divide_up(width, work.tiling.columns);
  return divide_up(height * width * work.sample.channels,
                   kResampleThreads / threads_per_output(work));
}

// `channels` is 0 for the general kernel.
void launch(std::vector<ResampleWork> &items, int channels, const ResampleSettings &settings,
            Context &context) {
  bool is_bytes = settings.input_type == Type::kU8;
  int64_t scratch_bytes = 0, positions = 0;
  int shared_bytes = 0, threads = kResampleThreads / 2;
  for (ResampleWork &work : items) {
    work.scratch = scratch_bytes;
    scratch_bytes += work.scratch_bytes(is_bytes ? sizeof(int) : sizeof(double));
    positions = greater(positions, work.positions());
    shared_bytes = greater(shared_bytes, work.tiling.shared_bytes);
    threads = greater(threads, round_up(work.tiling.columns, 32));
  }
  Address scratch = address_of(context.device_memory(scratch_bytes));
  for (ResampleWork &work : items) work.scratch += scratch;
  Table<ResampleWork> table = make_table(items, context);

  dim3 grid(table.count, lesser<int64_t>(divide_up(positions, kTapThreads), kMostTapBlocks));
  auto write_taps = is_bytes ? taps_kernel<int> : taps_kernel<double>;
  write_taps<<<grid, kTapThreads, 0, context.stream>>>(table, settings);
  if (channels) {
    launch_tiles(table, settings, channels, threads, shared_bytes, context.stream);
  } else {
    general_kernel<<<table.blocks, kResampleThreads, 0, context.stream>>>(table, settings);
  }
  check(cudaGetLastError());
}

}  // namespace

void run(std::span<const ResampleSample> samples, const ResampleSettings &settings,
         Context &context) {
  std::map<int, std::vector<ResampleWork>> by_channels;
  for (const ResampleSample &sample : samples) {
    std::optional<Tiling> tiling;
    if (context.limits.tuned_kernels) tiling = plan_tiles(sample, settings);
    ResampleWork work{.sample = sample,
                      .tiling = tiling.value_or(Tiling{}),
                      .row_taps = most_taps(sample.rows, settings.filter),
                      .column_taps = most_taps(sample.columns, settings.filter)};
    work.blocks = blocks_for(work);
    by_channels[tiling ? sample.channels : 0].push_back(work);
  }
  for (auto &[channels, items] : by_channels) launch(items, channels, settings, context);
}

}  // namespace dali_norm::gpu
