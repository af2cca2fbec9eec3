// LRN in one kernel. A thread sums its column's vertical windows in registers, and the block then
// sums the horizontal ones through shared memory. Windows are summed directly: a running sum would
// cancel after a large value.

#include "gpu/common/divisor.cuh"
#include "gpu/common/table.h"
#include "gpu/kernels.h"
#include "gpu/lrn/plan.h"

namespace dali_norm::gpu {
namespace {

// Rows this far above and below a strip stay in registers; wider windows read the rest again.
constexpr int kNearRows = 4;

struct LrnWork {
  int64_t blocks, first_block;
  LrnSample sample;
  Strips strips;  // no planes: the sample goes element by element
};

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

// One thread's column. Row 0 is the strip's first; rows in [begin, end) exist.
struct Column {
  int64_t origin;
  int row_size, begin, end;
};

template <typename In>
__device__ void sum_vertically(const In *input, Column column, const Strips &plan,
                               float (&x)[kStripRows], float (&sums)[kStripRows]) {
  // A running address and a mask of rows cost far fewer registers than an index for each row.
  float near[kStripRows + 2 * kNearRows];
  int skipped = greater(column.begin + kNearRows, 0);
  unsigned exists =
      ((1u << clamp(column.end + kNearRows, 0, 31)) - 1) & (~0u << lesser(skipped, 31));
  input += column.origin;
  const In *source = input - int64_t{kNearRows} * column.row_size;
#pragma unroll
  for (int row = 0; row < kStripRows + 2 * kNearRows; ++row, source += column.row_size) {
    In value{};
    if (exists >> row & 1) value = *source;
    near[row] = widen<float>(value);
  }
#pragma unroll
  for (int row = 0; row < kStripRows; ++row)
    x[row] = near[kNearRows + row], sums[row] = x[row] * x[row];
  int up = plan.up, down = plan.down;
#pragma unroll
  for (int shift = -kNearRows; shift <= kNearRows; ++shift) {
    if (shift == 0 || shift < -up || shift > down) continue;
#pragma unroll
    for (int row = 0; row < kStripRows; ++row) {
      float value = near[kNearRows + row + shift];
      sums[row] += value * value;
    }
  }
  if (up <= kNearRows && down <= kNearRows) return;
#pragma unroll 1
  for (int shift = -up; shift <= down; ++shift) {
    if (abs(shift) <= kNearRows) continue;
    source = input + int64_t{shift} * column.row_size;
#pragma unroll
    for (int row = 0; row < kStripRows; ++row, source += column.row_size) {
      float value =
          row + shift >= column.begin && row + shift < column.end ? widen<float>(*source) : 0;
      sums[row] += value * value;
    }
  }
}

__device__ float fast_rsqrt(float value) {
  asm("rsqrt.approx.ftz.f32 %0, %0;" : "+f"(value));
  return value;
}

// The exponent is split off so that the approximate logarithm only sees [1, 2), and its product
// with beta is kept in two parts. For bases within 2^60 of 1.
__device__ float inverse_power(float base, float beta) {
  int bits = __float_as_int(base);
  float exponent = float((bits >> 23) - 127),
        mantissa = __int_as_float(bits & 0x7fffff | 0x3f800000);
  float whole = rintf(-beta * exponent), rest = fmaf(-beta, exponent, -whole);
  return exp2f(fmaf(-beta, __log2f(mantissa), rest)) * __int_as_float((int(whole) + 127) << 23);
}

// Turns `x` into the results. Returns whether any is out of float32's safe range.
__device__ bool divide(float (&x)[kStripRows], float (&sums)[kStripRows], float k, float c,
                       float beta) {
  constexpr float kLeast = 0x1p-60f, kMost = 0x1p60f;
  float total = 0;
#pragma unroll
  for (float &sum : sums) total += sum = k + c * sum;
  bool unsafe = false;
  if (!(k > kLeast && total < kMost)) {
#pragma unroll
    for (int row = 0; row < kStripRows; ++row) {
      if (sums[row] > kLeast && sums[row] < kMost) continue;
      unsafe |= x[row] != 0 || !(sums[row] < 1);
      sums[row] = 1;
    }
  }
  auto each = [&](auto factor) {
#pragma unroll
    for (int row = 0; row < kStripRows; ++row) x[row] *= factor(sums[row]);
  };
  if (beta == 0.75f) {
    each([](float base) {
      float root = fast_rsqrt(base);
      return root * root * fast_rsqrt(root);
    });
  } else if (beta == 0.5f) {
    each(fast_rsqrt);
  } else {
    each([=](float base) { return inverse_power(base, beta); });
  }
  return unsafe;
}

// Adds the sums of the columns `left` positions before this thread's to `right` after it.
__device__ void sum_horizontally(float (&sums)[kStripRows], int left, int right, int lanes) {
  __shared__ float4 shared[kStripRows / 4][kLrnThreads];
  __syncthreads();
#pragma unroll
  for (int row = 0; row < kStripRows; row += 4) {
    shared[row / 4][threadIdx.x] = {sums[row], sums[row + 1], sums[row + 2], sums[row + 3]};
  }
  __syncthreads();
#pragma unroll 2
  for (int shift = -left; shift < right; ++shift) {
    int neighbour = threadIdx.x + (shift + (shift >= 0)) * lanes;
#pragma unroll
    for (int row = 0; row < kStripRows; row += 4) {
      float4 other = shared[row / 4][neighbour];
      sums[row] += other.x, sums[row + 1] += other.y;
      sums[row + 2] += other.z, sums[row + 3] += other.w;
    }
  }
}

template <typename Out>
__device__ void write_column(Out *output, Column column, const float (&values)[kStripRows]) {
  output += column.origin;
#pragma unroll
  for (int row = 0; row < kStripRows; ++row, output += column.row_size) {
    if (row < column.end) *output = narrow<Out>(values[row]);
  }
}

// The variant without horizontal windows needs fewer registers and less setup.
template <bool kHorizontal>
__global__ void __launch_bounds__(kLrnThreads, 4)
    lrn_kernel(const __grid_constant__ Table<LrnWork> table,
               const __grid_constant__ LrnSettings settings, float k, float c, float beta) {
  __shared__ LrnWork work;
  table.fetch_owner(blockIdx.x, work);
  const Strips &plan = work.strips;
  unsigned block = blockIdx.x - unsigned(work.first_block);
  if (plan.planes == 0) {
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
  int position = take(plan.spans) * plan.span - plan.halo + slot;
  int64_t first_row = take(plan.bands) * plan.strips * kStripRows;
  int64_t offset = position * plan.step + lane;
  bool loads = position >= 0 && position < plan.positions && lane < plan.step;
  bool writes = loads && slot >= plan.halo && slot < plan.halo + plan.span;
  int index = !kHorizontal || position < plan.segment ? position : position % plan.segment;
  int left = writes ? lesser(plan.left, index) : 0;
  int right = writes ? lesser(plan.right, plan.segment - 1 - index) : 0;
  // The last row may be short.
  int64_t rows =
      plan.rows - (kHorizontal && offset + (plan.rows - 1) * plan.row_size >= plan.plane_size);
  Column column{block * plan.plane_size + first_row * plan.row_size + offset, int(plan.row_size)};
  constexpr int kFar = 1 << 20;
  int above = loads ? int(lesser<int64_t>(first_row, kFar)) : -kFar;
  int below = loads ? int(clamp<int64_t>(rows - first_row, 0, kFar)) : 0;

  int strips = kHorizontal
                   ? int(lesser<int64_t>(plan.strips, divide_up(plan.rows - first_row, kStripRows)))
                   : 1;
  unsigned unsafe_strips = 0;
  for (int strip = 0; strip < strips; ++strip) {
    column.begin = -lesser(plan.up, above), column.end = lesser(kStripRows + plan.down, below);
    float x[kStripRows], sums[kStripRows];
    visit_type(settings.input_type, [&](auto in) {
      sum_vertically(pointer_to<const decltype(in)>(work.sample.input), column, plan, x, sums);
    });
    if (kHorizontal && plan.left + plan.right > 0) sum_horizontally(sums, left, right, lanes);
    if (writes) {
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

}  // namespace

void run(std::span<const LrnSample> samples, const LrnSettings &settings, Context &context) {
  int64_t elements = 0;
  for (const LrnSample &sample : samples) elements += sample.volume();
  // Several strips share a block's setup, as long as there are blocks enough for a few waves.
  int64_t strips_per_block =
      elements / (kStripRows * kLrnThreads * 8 * context.limits.multiprocessors);
  strips_per_block = clamp<int64_t>(strips_per_block, 1, 8);
  bool horizontal = false;
  std::vector<LrnWork> items;
  items.reserve(samples.size());
  for (const LrnSample &sample : samples) {
    std::optional<Strips> plan = plan_strips(sample, settings, int(strips_per_block));
    horizontal |= plan && (plan->horizontal);
    int64_t blocks = plan ? int64_t{plan->planes} * plan->bands * plan->spans * plan->lane_sets
                          : divide_up(sample.volume(), kLrnThreads);
    items.push_back({blocks, 0, sample, plan.value_or(Strips{})});
  }
  Table<LrnWork> table = make_table(items, context);
  auto kernel = horizontal ? lrn_kernel<true> : lrn_kernel<false>;
  kernel<<<table.blocks, kLrnThreads, 0, context.stream>>>(table, settings, settings.k, settings.c,
                                                           settings.beta);
  check(cudaGetLastError());
}

}  // namespace dali_norm::gpu
