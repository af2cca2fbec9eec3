// Reduce and apply on boxes, with a team of threads on each group.
#include "gpu/box/walk.cuh"
#include "gpu/common/float_sums.cuh"
#include "gpu/common/merge_lanes.cuh"

namespace dali_norm::gpu {
namespace {

template <typename Real>
__device__ Moments moments_in_double(const Walk &walk) {
  double pivot = 0, sum = 0, squares = 0;
  int count = 0;
  walk.for_each_chunk([&](const Chunk &chunk) {
    Real x[kChunk];
    unsigned selected = walk.read_selected(chunk, x);
    if (count == 0) pivot = pivot_from(first_selected(x, selected));
    count += __popc(selected);
#pragma unroll
    for (int i = 0; i < kChunk; ++i) {
      if (selected >> i & 1) sum += x[i] - pivot, squares += (x[i] - pivot) * (x[i] - pivot);
    }
  });
  return moments_from_sums(count, pivot, sum, squares);
}

__device__ Moments weighted_moments(const Walk &walk) {
  MomentsReducer reducer;
  walk.for_each_chunk([&](const Chunk &chunk) {
    double x[kChunk], weights[kChunk];
    walk.read_input(chunk, x), walk.read_weights(chunk, weights);
    bool outweighed = false;
#pragma unroll
    for (double weight : weights) outweighed |= reducer.outweighs_pivot(weight);
    if (outweighed) {
      double value = 0, heaviest = 0;
#pragma unroll
      for (int i = 0; i < kChunk; ++i) {
        if (fabs(weights[i]) > heaviest) value = x[i], heaviest = fabs(weights[i]);
      }
      reducer.move_pivot(value, heaviest);
    }
#pragma unroll
    for (int i = 0; i < kChunk; ++i) {
      if (i < chunk.count && weights[i] != 0) reducer.add_about_pivot(x[i], weights[i]);
    }
  });
  return reducer.partial();
}

// Each gives the partial of a thread's share of a box.

__device__ Moments reduce_walk(MomentsReducer, double, const Walk &walk) {
  return walk.settings.weighs() ? weighted_moments(walk) : moments_in_double<double>(walk);
}

__device__ Moments reduce_walk(MomentsReducer, float, const Walk &walk) {
  FloatSums sums;
  walk.for_each_chunk([&](const Chunk &chunk) {
    float x[kChunk];
    unsigned selected = walk.read_selected(chunk, x);
    sums.add(x, selected);
  });
  return sums.is_accurate() ? sums.moments() : moments_in_double<float>(walk);
}

template <typename Real>
__device__ Extrema reduce_walk(ExtremaReducer, Real, const Walk &walk) {
  Real lowest = HUGE_VALF, highest = -HUGE_VALF;
  walk.for_each_chunk([&](const Chunk &chunk) {
    Real x[kChunk];
    unsigned selected = walk.read_selected(chunk, x);
#pragma unroll
    for (int i = 0; i < kChunk; ++i) {
      if (selected >> i & 1) lowest = fmin(lowest, x[i]), highest = greater_or_nan(highest, x[i]);
    }
  });
  return {lowest, highest};
}

// The whole block calls each method. Thread t looks after the group of team t.
template <typename Real>
class Teams {
 public:
  __device__ Teams(const BoxWork &work, unsigned block, int sweeps, bool read_again,
                   const Settings &settings)
      : queue(work, block, sweeps, read_again),
        view_(work.view),
        settings_(settings),
        seat_(view_) {}

  __device__ TeamGroup own_group() const { return {view_, queue.box(), threadIdx.x}; }

  template <typename Reducer>
  __device__ auto reduce() {
    typename Reducer::Partial own{};
    queue.read([&](const Box &box) {
      own = merge(own, reduce_walk(Reducer{}, Real{}, Walk(view_, box, seat_, settings_)));
    });
    auto *totals = reserved_memory<decltype(own)>();
    merge_lanes(own, seat_.team, view_.teams, seat_.lane, view_.lanes, totals);
    return threadIdx.x < view_.teams ? totals[threadIdx.x] : own;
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
      auto sweep = [&](const auto &finish) {
        walk.for_each_chunk([&](const Chunk &chunk) {
          Real x[kChunk];
          unsigned selected = walk.read_selected(chunk, x);
#pragma unroll
          for (Real &value : x) value = formula.affine(value);
          finish(chunk, x, selected);
          walk.write(chunk, x);
        });
      };
      if (scaled) {
        Scaler scaler(walk);
        return sweep([&](auto &&...arguments) { scaler.apply(arguments...); });
      }
      sweep([&](const Chunk &, Real(&y)[kChunk], unsigned selected) {
        if (!settings_.weighted && !settings_.nonzero) return;
#pragma unroll
        for (int i = 0; i < kChunk; ++i) y[i] = selected >> i & 1 ? y[i] : formula.shift;
      });
    });
  }

  BoxQueue queue;

 private:
  const Boxes &view_;
  const Settings &settings_;
  Seat seat_;
};

// Writes partials, or the statistics themselves where there is no scratch.
template <typename Real>
__global__ void __launch_bounds__(kBoxThreads, kBoxesPerMultiprocessor)
    reduce_boxes(const __grid_constant__ Table<BoxWork> table,
                 const __grid_constant__ Settings settings) {
  __shared__ BoxWork work;
  table.fetch_owner(blockIdx.x, work);
  Teams<Real> teams(work, blockIdx.x, 1, /*read_again=*/settings.normalizes, settings);
  visit_reducer(settings.statistic, [&]<typename Reducer>(Reducer) {
    auto total = teams.template reduce<Reducer>();
    TeamGroup own = teams.own_group();
    if (!own.exists) return;
    if (work.scratch.partials) {
      work.scratch.partial<decltype(total)>(own.group, teams.queue.slice()) =
          partial_of(total, settings, own.at);
    } else {
      write_statistics(total, settings.ddof, work.view.start[kOutput], work.view.start[kSpread],
                       own.group);
    }
  });
}

template <typename Real>
__global__ void __launch_bounds__(kBoxThreads, kBoxesPerMultiprocessor)
    apply_boxes(const __grid_constant__ Table<BoxWork> table, bool scaled,
                const __grid_constant__ Settings settings) {
  __shared__ BoxWork work;
  // A second pass runs backwards: what the first read last is still in L2.
  unsigned block = settings.reduces() ? gridDim.x - 1 - blockIdx.x : blockIdx.x;
  table.fetch_owner(block, work);
  Teams<Real> teams(work, block, 1, /*read_again=*/false, settings);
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
  Teams<Real> teams(work, blockIdx.x, 2, /*read_again=*/false, settings);
  Standardizer standardizer{};
  visit_reducer(settings.statistic, [&]<typename Reducer>(Reducer) {
    auto total = teams.template reduce<Reducer>();
    if (TeamGroup own = teams.own_group(); own.exists)
      standardizer = standardizer_of(partial_of(total, settings, own.at), settings, own.at);
  });
  __syncthreads();  // the formulas take the totals' place
  teams.apply(scaled, [&](const TeamGroup &) { return standardizer; });
}

}  // namespace

void launch_reduce(const BoxLaunch &boxes, const Settings &settings, Context &context) {
  launch(reduces_in_double(settings) ? reduce_boxes<double> : reduce_boxes<float>, grid_of(boxes),
         context, boxes.table, settings);
}

void launch_apply(const BoxLaunch &boxes, bool scaled, const Settings &settings, Context &context) {
  // Only a group's own stddev keeps the value before the scale within float32's range.
  bool wide = applies_in_double(settings) || (scaled && settings.needs_double_sums());
  launch(wide ? apply_boxes<double> : apply_boxes<float>, grid_of(boxes), context, boxes.table,
         scaled, settings);
}

void launch_fused(const BoxLaunch &boxes, bool scaled, const Settings &settings, Context &context) {
  bool wide = reduces_in_double(settings) || applies_in_double(settings);
  launch(wide ? normalize_boxes<double> : normalize_boxes<float>, grid_of(boxes), context,
         boxes.table, scaled, settings);
}

}  // namespace dali_norm::gpu
