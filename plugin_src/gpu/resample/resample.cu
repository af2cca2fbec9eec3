// Writes the taps of a batch, then sends each sample to the kernel that suits it.
#include <map>

#include "gpu/kernels.h"
#include "gpu/resample/work.h"

namespace dali_norm::gpu {
namespace {

constexpr int kTapThreads = 128;
constexpr int kMostTapBlocks = 256;  // for one sample

// A warp shares each position's taps, where they are that many and the positions that few.
constexpr int kTapsForAWarp = 24, kMostWarps = 1 << 15;

template <typename Weight>
__global__ void __launch_bounds__(kTapThreads)
    taps_kernel(const __grid_constant__ Table<ResampleWork> table, ResampleSettings settings,
                bool may_share) {
  __shared__ ResampleWork work;
  table.fetch(blockIdx.x, work);
  const ResampleSample &sample = work.sample;
  int first = blockIdx.y * blockDim.x + threadIdx.x;
  if (work.tiling.kernel == ResampleKernel::kBytes && first < sample.channels) {
    work.coefficients()[first] = affine_of(sample.standardizer(settings, 0, 0, first), 1, 0);
  }
  // The columns go to the last threads, so that both axes are written at once.
  const int threads = gridDim.y * blockDim.x;
#pragma unroll 1
  for (int axis = 0; axis < 2; ++axis, first += threads - 32 * (2 * (first / 32) + 1)) {
    Taps<Weight> taps = axis ? work.taps_of_columns<Weight>() : work.taps_of_rows<Weight>();
    const Stretch stretch = axis ? sample.columns : sample.rows;
    const int lanes = may_share && taps.stride >= kTapsForAWarp ? 32 : 1;
    for (int position = first / lanes; position < stretch.length; position += threads / lanes)
      taps.write(stretch, settings.filter, settings.input_type, position, first % lanes, lanes);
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
  if (!sample.rows.is_inside(row) || !sample.columns.is_inside(position)) return settings.fill;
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
  return widen<double>(arithmetic.as_input(sum));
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
  if (work.tiling.kernel == ResampleKernel::kStrips)
    return divide_up(height, work.tiling.rows) *
           divide_up(width * work.sample.channels, kStripThreads);
  if (work.tiling.rows)
    return divide_up(height, work.tiling.rows) * divide_up(width, work.tiling.columns);
  return divide_up(height * width * work.sample.channels,
                   kResampleThreads / threads_per_output(work));
}

// The items have the same kernel.
void launch(std::vector<ResampleWork> &items, const ResampleSettings &settings, Context &context) {
  bool is_bytes = settings.input_type == Type::kU8;
  int64_t scratch_bytes = 0, positions = 0, shared_positions = 0;
  int shared_bytes = 0, taps = 0, threads = kResampleThreads / 2;
  for (ResampleWork &work : items) {
    work.scratch = scratch_bytes;
    scratch_bytes += work.scratch_bytes(is_bytes ? sizeof(int) : sizeof(double));
    positions = greater(positions, work.positions());
    shared_positions = greater<int64_t>(
        shared_positions, (work.row_taps >= kTapsForAWarp) * work.sample.rows.length +
                              (work.column_taps >= kTapsForAWarp) * work.sample.columns.length);
    shared_bytes = greater(shared_bytes, work.tiling.shared_bytes);
    taps = greater(taps, work.tiling.taps);
    threads = greater(threads, round_up(work.tiling.columns, 32));
  }
  Address scratch = address_of(context.device_memory(scratch_bytes));
  for (ResampleWork &work : items) work.scratch += scratch;
  Table<ResampleWork> table = make_table(items, context);

  bool may_share = shared_positions * table.count <= kMostWarps;
  int64_t tap_threads = greater(positions, may_share * 32 * shared_positions);
  dim3 grid(table.count, lesser<int64_t>(divide_up(tap_threads, kTapThreads), kMostTapBlocks));
  auto write_taps = is_bytes ? taps_kernel<int> : taps_kernel<double>;
  write_taps<<<grid, kTapThreads, 0, context.stream>>>(table, settings, may_share);
  int channels = items[0].sample.channels;
  switch (items[0].tiling.kernel) {
    case ResampleKernel::kBytes:
      launch_bytes(table, settings, channels, threads, shared_bytes, context.stream);
      break;
    case ResampleKernel::kAnyType:
      launch_any_type(table, settings, shared_bytes, context.stream);
      break;
    case ResampleKernel::kStrips: launch_strips(table, settings, taps, context.stream); break;
    case ResampleKernel::kShrink:
      launch_shrink(table, channels, shared_bytes, context.stream);
      break;
    case ResampleKernel::kGeneral:
      general_kernel<<<table.blocks, kResampleThreads, 0, context.stream>>>(table, settings);
  }
  check(cudaGetLastError());
}

// Makes `sample` the horizontal pass of its rows, and returns what is left to do.
ResampleSample split_passes(ResampleSample &sample, const ResampleSettings &settings,
                            Context &context) {
  auto footprint = [&](int row) {
    return footprint_of(sample.rows, settings.filter, settings.input_type, row);
  };
  // With a row to spare, in case the host rounds otherwise.
  int first = greater(footprint(0).first - 1, 0), width = sample.columns.length;
  int rows = lesser(footprint(sample.rows.length - 1).end() + 1, sample.rows.source) - first;
  int64_t row_bytes = int64_t{width} * sample.channels;
  Image between{address_of(context.device_memory(rows * row_bytes)), row_bytes, sample.channels, 1};
  ResampleSample rest = sample;
  rest.input = between, rest.input.start = between.at(-first, 0);
  rest.columns = {width, width, 0, width}, rest.is_vertical_first = true;
  sample.input.start = sample.input.at(first, 0), sample.output = between;
  sample.rows = {rows, rows, 0, rows}, sample.is_mirrored = false;
  return rest;
}

}  // namespace

void run(std::span<const ResampleSample> samples, const ResampleSettings &settings,
         Context &context) {
  // From the last kernel to the first, so that shrinking precedes the rest of its samples.
  std::map<std::pair<ResampleKernel, int>, std::vector<ResampleWork>, std::greater<>> launches;
  auto add = [&](const ResampleSample &sample, Tiling tiling) {
    ResampleWork work{.sample = sample,
                      .tiling = tiling,
                      .row_taps = most_taps(sample.rows, settings.filter),
                      .column_taps = most_taps(sample.columns, settings.filter)};
    work.blocks = blocks_for(work);
    launches[{tiling.kernel, sample.channels}].push_back(work);
  };
  for (ResampleSample sample : samples) {
    if (!context.limits.tuned_kernels) {
      add(sample, {});
      continue;
    }
    if (std::optional<Tiling> shrinking = plan_shrinking(sample, settings)) {
      ResampleSample rest = split_passes(sample, settings, context);
      add(sample, *shrinking);
      sample = rest;
    }
    add(sample, plan_tiles(sample, settings).value_or(Tiling{}));
  }
  for (auto &[kind, items] : launches) launch(items, settings, context);
}

}  // namespace dali_norm::gpu
