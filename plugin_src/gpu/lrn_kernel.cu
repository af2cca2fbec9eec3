// LRN in one kernel. A thread sums its column's vertical windows in registers, and the block then
// sums the horizontal ones through shared memory. Windows are summed directly: a running sum would
// cancel after a large value.
#include "gpu/kernels.h"
#include "gpu/lrn_plan.h"
#include "gpu/table.h"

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
  input += column.origin;
  auto at = [&](int row) {
    return row >= column.begin && row < column.end ? widen<float>(input[row * column.row_size])
                                                   : 0.f;
  };
  float near[kStripRows + 2 * kNearRows];
#pragma unroll
  for (int row = -kNearRows; row < kStripRows + kNearRows; ++row) near[kNearRows + row] = at(row);
#pragma unroll
  for (int row = 0; row < kStripRows; ++row) x[row] = near[kNearRows + row], sums[row] = 0;
  int up = plan.up, down = plan.down;
#pragma unroll
  for (int shift = -kNearRows; shift <= kNearRows; ++shift) {
    if (shift < -up || shift > down) continue;
#pragma unroll
    for (int row = 0; row < kStripRows; ++row) {
      float value = near[kNearRows + row + shift];
      sums[row] += value * value;
    }
  }
  if (up <= kNearRows && down <= kNearRows) return;
  for (int shift = -up; shift <= down; ++shift) {
    if (abs(shift) <= kNearRows) continue;
#pragma unroll
    for (int row = 0; row < kStripRows; ++row) {
      float value = at(row + shift);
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

// Turns `x` into the results. Returns a bit for each row that is out of float32's safe range.
__device__ unsigned divide(float (&x)[kStripRows], const float (&sums)[kStripRows],
                           const LrnSettings &settings) {
  float k = settings.k, c = settings.c, beta = settings.beta;
  unsigned unsafe = 0;
  auto each = [&](auto factor) {
#pragma unroll
    for (int row = 0; row < kStripRows; ++row) {
      float base = k + c * sums[row];
      if (base > 0x1p-60f && base < 0x1p60f) {
        x[row] *= factor(base);
      } else if (x[row] != 0 || !(base < 1)) {
        unsafe |= 1u << row;
      }
    }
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

__global__ void __launch_bounds__(kLrnThreads, 4)
    lrn_kernel(const __grid_constant__ Table<LrnWork> table,
               const __grid_constant__ LrnSettings settings) {
  __shared__ LrnWork work;
  __shared__ float4 column_sums[kStripRows / 4][kLrnThreads];
  table.fetch_owner(blockIdx.x, work);
  const Strips &plan = work.strips;
  unsigned block = blockIdx.x - unsigned(work.first_block);
  if (plan.planes == 0) {
    int64_t position = int64_t{block} * kLrnThreads + threadIdx.x;
    if (position < work.sample.volume()) lrn_element(work.sample, settings, position);
    return;
  }

  auto take = [&](unsigned count) {
    unsigned index = block % count;
    block /= count;
    return int(index);
  };
  int lanes = plan.lanes, slot = threadIdx.x / lanes;
  int lane = take(plan.lane_sets) * lanes + threadIdx.x % lanes;
  int position = take(plan.spans) * plan.span - plan.halo + slot;
  int64_t first_row = int64_t{take(plan.strips)} * kStripRows;
  int64_t offset = first_row * plan.row_size + position * plan.step + lane;
  Column column{block * plan.plane_size + offset, int(plan.row_size), 0, 0};
  if (position >= 0 && position < plan.positions && lane < plan.step) {
    column.begin = -int(lesser<int64_t>(plan.up, first_row));
    column.end = int(lesser<int64_t>(kStripRows + plan.down, plan.rows - first_row));
    // The last row may be short.
    if (offset + (column.end - 1) * plan.row_size >= plan.plane_size) --column.end;
  }

  float x[kStripRows], sums[kStripRows];
  visit_type(settings.input_type, [&](auto in) {
    sum_vertically(pointer_to<const decltype(in)>(work.sample.input), column, plan, x, sums);
  });
  bool writes = slot >= plan.halo && slot < plan.halo + plan.span && column.end > 0;
  if (plan.left + plan.right > 0) {
#pragma unroll
    for (int row = 0; row < kStripRows; row += 4) {
      column_sums[row / 4][threadIdx.x] = {sums[row], sums[row + 1], sums[row + 2], sums[row + 3]};
    }
    __syncthreads();
    if (!writes) return;
    int index = position % plan.segment, right = lesser(plan.right, plan.segment - 1 - index);
    for (int shift = -lesser(plan.left, index); shift <= right; ++shift) {
      if (shift == 0) continue;
#pragma unroll
      for (int row = 0; row < kStripRows; row += 4) {
        float4 other = column_sums[row / 4][threadIdx.x + shift * lanes];
        sums[row] += other.x, sums[row + 1] += other.y, sums[row + 2] += other.z,
            sums[row + 3] += other.w;
      }
    }
  }
  if (!writes) return;

  unsigned unsafe = divide(x, sums, settings);
  visit_type(settings.output_type, [&](auto out) {
    auto *output = pointer_to<decltype(out)>(work.sample.output) + column.origin;
#pragma unroll
    for (int row = 0; row < kStripRows; ++row) {
      if (row < column.end) output[row * column.row_size] = narrow<decltype(out)>(x[row]);
    }
  });
  for (; unsafe; unsafe &= unsafe - 1) {
    int row = __ffs(unsafe) - 1;
    if (row < column.end) lrn_element(work.sample, settings, column.origin + row * column.row_size);
  }
}

}  // namespace

void run(std::span<const LrnSample> samples, const LrnSettings &settings, Context &context) {
  std::vector<LrnWork> items;
  items.reserve(samples.size());
  for (const LrnSample &sample : samples) {
    std::optional<Strips> plan = plan_strips(sample, settings);
    int64_t blocks = plan ? int64_t{plan->planes} * plan->strips * plan->spans * plan->lane_sets
                          : divide_up(sample.volume(), kLrnThreads);
    items.push_back({blocks, 0, sample, plan.value_or(Strips{})});
  }
  Table<LrnWork> table = make_table(items, context);
  lrn_kernel<<<table.blocks, kLrnThreads, 0, context.stream>>>(table, settings);
  check(cudaGetLastError());
}

}  // namespace dali_norm::gpu
