// Reduce and apply on boxes, with a team of threads on each group.
#include "gpu/box/formula.cuh"
#include "gpu/common/float_sums.cuh"
#include "gpu/common/merge_lanes.cuh"

namespace dali_norm::gpu {
namespace {

class DoubleSums {
 public:
  __device__ void add(double (&x)[kChunk], unsigned selected) {
    if (count_ == 0) pivot_ = pivot_from(first_selected(x, selected));
    fill_gaps(x, selected, pivot_);
    count_ += __popc(selected);
#pragma unroll
    for (double value : x) sum_ += value - pivot_, squares_ += (value - pivot_) * (value - pivot_);
  }

  __device__ Moments moments() const { return moments_from_sums(count_, pivot_, sum_, squares_); }

 private:
  double pivot_ = 0, sum_ = 0, squares_ = 0;
  int count_ = 0;
};

template <typename Sums, typename Real>
__device__ Sums add_up(const Walk &walk) {
  Sums sums;
  walk.for_each_input<Real>(
      [&](const Chunk &chunk, Real(&x)[kChunk]) { sums.add(x, walk.selection(chunk, x)); });
  return sums;
}

// A mean alone needs no pivot.
__device__ Moments weighted_moments(const Walk &walk) {
  auto for_each_weighted = [&](const auto &visitor) {
    walk.for_each_chunk([&](const Chunk &chunk) {
      double x[kChunk], weights[kChunk];
      walk.read_input(chunk, x), walk.read_weights(chunk, weights);
      fill_gaps(weights, bits_below(chunk.count), 0.0);
      visitor(x, weights);
    });
  };
  if (!walk.view.start[kSpread]) {
    double total = 0, sum = 0;
    for_each_weighted([&](const double *x, const double *weights) {
#pragma unroll
      for (int i = 0; i < kChunk; ++i)
        total += weights[i], sum = weights[i] == 0 ? sum : sum + weights[i] * x[i];
    });
    return moments_from_sums(total, 0, sum, 0);
  }
  MomentsReducer reducer;
  for_each_weighted([&](const double *x, const double *weights) {
    bool outweighed = false;
#pragma unroll
    for (int i = 0; i < kChunk; ++i) outweighed |= reducer.outweighs_pivot(weights[i]);
    if (outweighed) {
      double value = 0, heaviest = 0;
#pragma unroll
      for (int i = 0; i < kChunk; ++i) {
        if (fabs(weights[i]) > heaviest) value = x[i], heaviest = fabs(weights[i]);
      }
      reducer.move_pivot(value, heaviest);
    }
#pragma unroll
    for (int i = 0; i < kChunk; ++i)
      reducer.add_about_pivot(weights[i] == 0 ? 0 : x[i], weights[i]);
  });
  return reducer.partial();
}

// Each gives the partial of a thread's share of a box.

__device__ Moments reduce_walk(MomentsReducer, double, const Walk &walk) {
  return add_up<DoubleSums, double>(walk).moments();
}

__device__ Moments reduce_walk(MomentsReducer, float, const Walk &walk) {
  if (FloatSums sums = add_up<FloatSums, float>(walk); sums.is_accurate()) return sums.moments();
  return add_up<DoubleSums, double>(walk).moments();
}

template <typename Real>
__device__ Extrema reduce_walk(ExtremaReducer, Real, const Walk &walk) {
  Real lowest = HUGE_VALF, highest = -HUGE_VALF;
  walk.for_each_input<Real>([&](const Chunk &chunk, Real(&x)[kChunk]) {
    unsigned selected = walk.selection(chunk, x);
    if (selected == 0) return;
    if (selected != bits_below(kChunk)) fill_gaps(x, selected, first_selected(x, selected));
#pragma unroll
    for (Real value : x) lowest = lesser(lowest, value), highest = greater_or_nan(highest, value);
  });
  return {lowest, highest};
}

template <typename Real>
__device__ void apply_scaled(const Walk &walk, const AffineIn<Real> &standardize) {
  Scaler scaler(walk);
  walk.for_each_chunk([&](const Chunk &chunk) {
    Real x[kChunk];
    walk.read_input(chunk, x);
    unsigned selected = walk.selection(chunk, x);
#pragma unroll
    for (Real &value : x) value = standardize(value);
    scaler.apply(chunk, x, selected);
    walk.write(chunk, x);
  });
}

// The whole block calls each method. Thread t looks after the group of team t.
template <typename Real>
class Teams {
 public:
  __device__ Teams(const BoxWork &work, unsigned block, int sweeps, const Settings &settings)
      : queue(work, block, sweeps, settings), view_(work.view), settings_(settings), seat_(view_) {}

  __device__ TeamGroup own_group() const { return {view_, queue.box(), threadIdx.x}; }

  template <typename ReduceWalk>
  __device__ auto reduce(const ReduceWalk &reduce_walk) {
    std::invoke_result_t<ReduceWalk, Walk> own{};
    queue.read(
        [&](const Box &box) { own = merge(own, reduce_walk(Walk(view_, box, seat_, settings_))); });
    static_assert(sizeof(Exchange) == kExchangeBytes);
    return merge_lanes(own, {seat_.team, view_.teams, seat_.lane, view_.lanes},
                       *reserved_memory<Exchange>());
  }

  // Calls `use(total)`, for whichever statistic is wanted.
  template <typename Use>
  __device__ void with_total(const Use &use) {
    visit_reducer(settings_.statistic, [&](auto reducer) {
      use(reduce([&](const Walk &walk) { return reduce_walk(reducer, Real{}, walk); }));
    });
  }

  // `standardizer_for(group)` gives a team's statistics.
  template <typename StandardizerFor>
  __device__ void apply(bool scaled, const StandardizerFor &standardizer_for) {
    struct Formula {
      AffineIn<Real> affine;
      float shift;
    };
    static_assert(sizeof(Formula) <= sizeof(Scratch::Slot));
    auto *formulas = reserved_memory<Formula>();
    if (TeamGroup own = own_group(); own.exists) {
      double scale = scaled ? 1 : settings_.parameter(kScale, own.at);
      double shift = scaled ? 0 : settings_.parameter(kShift, own.at);
      formulas[threadIdx.x] = {affine_in<Real>(standardizer_for(own), scale, shift), float(shift)};
    }
    __syncthreads();
    Formula formula = formulas[greater(seat_.team, 0)];
    queue.write([&](const Box &box) {
      Walk walk(view_, box, seat_, settings_);
      if (scaled) return apply_scaled<Real>(walk, formula.affine);
      walk.for_each_chunk([&](const Chunk &chunk) {
        Real x[kChunk], y[kChunk];
        walk.read_input(chunk, x);
#pragma unroll
        for (int i = 0; i < kChunk; ++i) y[i] = formula.affine(x[i]);
        if (settings_.weighted || settings_.nonzero)
          fill_gaps<Real>(y, walk.selection(chunk, x), formula.shift);
        walk.write(chunk, y);
      });
    });
  }

  BoxQueue queue;

 private:
  const Boxes &view_;
  const Settings &settings_;
  Seat seat_;
};

// Writes a partial, or the statistics themselves where there is no scratch.
template <typename Real, typename Partial>
__device__ void write_total(const Partial &total, const Teams<Real> &teams, const BoxWork &work,
                            const Settings &settings) {
  TeamGroup own = teams.own_group();
  if (!own.exists) return;
  if (work.scratch.partials) {
    work.scratch.partial<Partial>(own.group, teams.queue.slice()) =
        partial_of(total, settings, own.at);
  } else {
    write_statistics(total, settings.ddof, work.view.start[kOutput], work.view.start[kSpread],
                     own.group);
  }
}

template <typename Real>
__global__ void __launch_bounds__(kBoxThreads, kBoxesPerMultiprocessor)
    reduce_boxes(const __grid_constant__ Table<BoxWork> table,
                 const __grid_constant__ Settings settings) {
  __shared__ BoxWork work;
  table.fetch_owner(blockIdx.x, work);
  Teams<Real> teams(work, blockIdx.x, 1, settings);
  teams.with_total([&](const auto &total) { write_total(total, teams, work, settings); });
}

__global__ void __launch_bounds__(kBoxThreads, kBoxesPerMultiprocessor)
    weigh_boxes(const __grid_constant__ Table<BoxWork> table,
                const __grid_constant__ Settings settings) {
  __shared__ BoxWork work;
  table.fetch_owner(blockIdx.x, work);
  Teams<double> teams(work, blockIdx.x, 1, settings);
  write_total(teams.reduce([](const Walk &walk) { return weighted_moments(walk); }), teams, work,
              settings);
}

template <typename Real>
__global__ void __launch_bounds__(kBoxThreads, kBoxesPerMultiprocessor)
    apply_boxes(const __grid_constant__ Table<BoxWork> table, bool scaled,
                const __grid_constant__ Settings settings) {
  __shared__ BoxWork work;
  // A second pass runs backwards: what the first read last is still in L2.
  unsigned block = settings.reduces() ? gridDim.x - 1 - blockIdx.x : blockIdx.x;
  table.fetch_owner(block, work);
  Teams<Real> teams(work, block, 1, settings);
  teams.apply(scaled, [&](const TeamGroup &own) {
    return work.scratch.standardizer(own.group, settings, own.at);
  });
}

// A block takes a whole column, and reads it a second time from L2 unless it is one box.
template <typename Real>
__global__ void __launch_bounds__(kBoxThreads, kBoxesPerMultiprocessor)
    normalize_boxes(const __grid_constant__ Table<BoxWork> table, bool scaled,
                    const __grid_constant__ Settings settings) {
  __shared__ BoxWork work;
  table.fetch_owner(blockIdx.x, work);
  Teams<Real> teams(work, blockIdx.x, 2, settings);
  Standardizer standardizer{};
  teams.with_total([&](const auto &total) {
    if (TeamGroup own = teams.own_group(); own.exists)
      standardizer = standardizer_of(partial_of(total, settings, own.at), settings, own.at);
  });
  __syncthreads();  // the formulas take the totals' place
  teams.apply(scaled, [&](const TeamGroup &) { return standardizer; });
}

}  // namespace

void launch_reduce(const BoxLaunch &boxes, const Settings &settings, Context &context) {
  launch(settings.weighs()             ? weigh_boxes
         : reduces_in_double(settings) ? reduce_boxes<double>
                                       : reduce_boxes<float>,
         grid_of(boxes), context, boxes.table, settings);
}

void launch_apply(const BoxLaunch &boxes, bool scaled, const Settings &settings, Context &context) {
  // Only a group's own stddev keeps the value before the scale within float32's range.
  bool wide = applies_in_double(settings) || (scaled && settings.needs_double_sums());
  launch(wide ? apply_boxes<double> : apply_boxes<float>, grid_of(boxes), context, boxes.table,
         scaled, settings);
}

void launch_fused(const BoxLaunch &boxes, bool scaled, const Settings &settings, Context &context) {
  bool wide = reduces_in_double(settings);
  launch(wide ? normalize_boxes<double> : normalize_boxes<float>, grid_of(boxes), context,
         boxes.table, scaled, settings);
}

}  // namespace dali_norm::gpu
