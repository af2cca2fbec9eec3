// LRN. A thread sums its column's vertical windows in registers, and the block then sums the
// horizontal ones through shared memory. A window of more than two axes takes further passes.
#include "gpu/common/async_copy.cuh"
#include "gpu/common/divisor.cuh"
#include "gpu/common/launch.cuh"
#include "gpu/common/table.h"
#include "gpu/kernels.h"
#include "gpu/lrn/power.cuh"
#include "gpu/lrn/windows.cuh"

namespace dali_norm::gpu {
namespace {

struct LrnWork {
  int64_t blocks, first_block;
  LrnSample sample;
  Strips strips;           // no plan: the sample goes element by element
  Address earlier, later;  // the sums from the pass before, and for the next; 0 if there is none
};

// The first two need fewer registers and less setup. Their windows are near, on the input, and not
// folded: that alone makes the second spill, and 13% slower.
enum class Windows { kVertical, kNear, kAny };

// Any window and any magnitude, in double.
__device__ __noinline__ void lrn_element(const LrnSample &sample, const LrnSettings &settings,
                                         int64_t position) {
  int size = size_of(settings.input_type);
  auto input = [&](int64_t at) { return load(sample.input + at * size, settings.input_type); };
  double sum = 0;
  for_each_in_window(sample, sample.rank, position, settings, [&](int64_t at) {
    double x = input(at);
    sum += x * x;
  });
  store(sample.output + position * size_of(settings.output_type), settings.output_type,
        lrn_quotient(input(position), pow(settings.k + settings.c * sum, settings.beta)));
}

template <typename Out>
__device__ void write_column(Out *output, Column column, const float (&values)[kStripRows]) {
  output += column.origin;
#pragma unroll
  for (int row = 0; row < kStripRows; ++row, output += column.row_size) {
    if (row < column.end) *output = narrow<Out>(values[row]);
  }
}

template <Windows kWindows>
__global__ void __launch_bounds__(kLrnThreads, 4)
    lrn_kernel(const __grid_constant__ Table<LrnWork> table,
               const __grid_constant__ LrnSettings settings, float k, float c, float beta) {
  constexpr bool kHorizontal = kWindows != Windows::kVertical;
  __shared__ LrnWork work;
  table.fetch_owner(blockIdx.x, work);
  const Strips &plan = work.strips;
  unsigned block = blockIdx.x - unsigned(work.first_block);
  if (plan.all_positions == 0) {
    int64_t position = int64_t{block} * kLrnThreads + threadIdx.x;
    if (position < work.sample.volume()) lrn_element(work.sample, settings, position);
    return;
  }

  auto take = [&](unsigned count) {
    if (count == 1) return 0;
    unsigned index = block % count;
    block /= count;
    return int(index);
  };
  SmallDivisor lanes(plan.lanes);
  int slot = kHorizontal ? lanes.divide(threadIdx.x) : threadIdx.x;
  int lane = kHorizontal ? take(plan.lane_sets) * lanes + lanes.remainder(threadIdx.x) : 0;
  // Blocks go by a few spans at a time, so that neighbours in both directions meet in L2.
  int span = take(plan.spans_at_once);
  int64_t first_row = int64_t{take(plan.bands)} * plan.strips * kStripRows;
  int64_t along = (int64_t{block} * plan.spans_at_once + span) * plan.span - plan.halo + slot;
  bool loads = along >= 0 && along < plan.all_positions && lane < plan.step;
  bool writes = loads && slot >= plan.halo && slot < plan.halo + plan.span;
  int64_t plane = loads ? quotient(along, plan.positions) : 0;
  int position = int(along - plane * plan.positions), offset = position * plan.step + lane;
  int index = !kHorizontal || position < plan.segment ? position : position % plan.segment;
  int overhang = 0;  // rows in which the thread is beyond its segment's end
  bool starts_late = false;
  if (kWindows == Windows::kAny && plan.folded) {
    writes &= position >= plan.left && position < plan.positions - plan.right;
    offset -= plan.left * plan.step, starts_late = position < plan.left;
    overhang = position >= plan.last_positions + plan.positions - plan.left - plan.right;
  }
  int left = writes ? lesser(plan.left, index) : 0;
  int right = writes ? lesser(plan.right, plan.segment - 1 - index) : 0;
  int64_t rows = plan.rows - overhang -
                 (kHorizontal && (position >= plan.last_positions || lane >= plan.last_lanes));
  Column column{plane * plan.plane_size + first_row * plan.row_size + offset, int(plan.row_size)};
  constexpr int kFar = 1 << 20;
  int above = loads ? int(lesser<int64_t>(first_row, kFar)) - starts_late : -kFar;
  int below = loads ? int(clamp<int64_t>(rows - first_row, 0, kFar)) : 0;

  int strips = kHorizontal
                   ? int(lesser<int64_t>(plan.strips, divide_up(plan.rows - first_row, kStripRows)))
                   : 1;
  unsigned unsafe_strips = 0;
  for (int strip = 0; strip < strips; ++strip) {
    column.row_size = int(plan.row_size);  // read anew, to spare a register
    column.begin = -lesser(plan.up, above), column.end = lesser(kStripRows + plan.down, below);
    float x[kStripRows], sums[kStripRows];
    // Neighbouring threads ask L2 for the next strip's rows, one each.
    if (int row = kStripRows + plan.down + threadIdx.x % kStripRows;
        kHorizontal && strip + 1 < strips && row < below)
      prefetch_to_l2(work.sample.input + (column.origin + int64_t{row} * column.row_size) *
                                             size_of(settings.input_type));
    auto with_input = [&](const auto &visitor) {
      visit_type(settings.input_type,
                 [&](auto in) { visitor(pointer_to<const decltype(in)>(work.sample.input)); });
    };
    if constexpr (kWindows != Windows::kAny) {
      with_input([&](auto *input) { sum_near_rows(input, column, plan, x, sums); });
    } else if (work.earlier) {
      sum_any_rows(pointer_to<const WindowSum>(work.earlier), column, plan, sums);
    } else {
      with_input([&](auto *input) { sum_any_rows(input, column, plan, sums); });
    }
    if (kHorizontal && plan.left + plan.right > 0)
      sum_horizontally(sums, left, right, lanes, plan.run);
    if (writes && kHorizontal && work.later) {
      write_column(pointer_to<float>(work.later), column, sums);
    } else if (writes) {
      if constexpr (kWindows == Windows::kAny)
        with_input([&](auto *input) { read_rows(input, column, 0, 0, column.end, x); });
      unsafe_strips |= unsigned{divide(x, sums, k, c, beta)} << strip;
      visit_type(settings.output_type, [&](auto out) {
        write_column(pointer_to<decltype(out)>(work.sample.output), column, x);
      });
    }
    column.origin += int64_t{kStripRows} * column.row_size;
    above += kStripRows, below -= kStripRows;
  }
  // Last, so that the loop above keeps no registers across a call. Rows now count from the end.
  for (int row = -strips * kStripRows; unsafe_strips && row < lesser(below, 0); ++row) {
    if (unsafe_strips >> (row + strips * kStripRows) / kStripRows & 1) {
      lrn_element(work.sample, settings, column.origin + int64_t{row} * column.row_size);
    }
  }
}

void launch_pass(std::vector<LrnWork> &items, const LrnSettings &settings, Context &context) {
  Windows windows = Windows::kVertical;
  for (const LrnWork &item : items) {
    if (item.strips.horizontal) windows = greater(windows, Windows::kNear);
    if (item.strips.is_tall() || item.strips.folded || item.earlier) windows = Windows::kAny;
  }
  auto kernel = windows == Windows::kVertical ? lrn_kernel<Windows::kVertical>
                : windows == Windows::kNear   ? lrn_kernel<Windows::kNear>
                                              : lrn_kernel<Windows::kAny>;
  Table<LrnWork> table = make_table(items, context);
  launch(kernel, {table.blocks, kLrnThreads}, context, table, settings, float(settings.k),
         float(settings.c), float(settings.beta));
}

}  // namespace

void run(std::span<const LrnSample> samples, const LrnSettings &settings, Context &context) {
  int64_t elements = 0;
  for (const LrnSample &sample : samples) elements += sample.volume();
  // Several strips share a block's setup, as long as there are blocks enough for a few waves.
  int64_t strips_per_block =
      elements / (kStripRows * kLrnThreads * 8 * context.limits.multiprocessors);
  strips_per_block = clamp<int64_t>(strips_per_block, 1, 8);
  int count = count_passes(samples[0]);
  // The passes write to two buffers in turn.
  float *sums = count > 1 ? context.allocate<float>(lesser(count - 1, 2) * elements) : nullptr;
  std::vector<std::vector<LrnWork>> passes(count);
  for (const LrnSample &sample : samples) {
    std::vector<Strips> plans = plan_passes(sample, settings, int(strips_per_block));
    if (plans.empty())
      passes.back().push_back({divide_up(sample.volume(), kLrnThreads), 0, sample});
    Address earlier = 0;
    for (int pass = 0; const Strips &plan : plans) {
      Address later = pass + 1 < count ? address_of(sums + pass % 2 * elements) : 0;
      passes[pass++].push_back(
          {int64_t{plan.bands} * plan.spans * plan.lane_sets, 0, sample, plan, earlier, later});
      earlier = later;
    }
    if (sums) sums += sample.volume();
  }
  for (std::vector<LrnWork> &items : passes) {
    if (!items.empty()) launch_pass(items, settings, context);
  }
}

}  // namespace dali_norm::gpu
