// The reduce pass on boxes. It writes partials, or the statistics where there is no scratch.
#include "gpu/box/teams.cuh"

namespace dali_norm::gpu {
namespace {

__device__ void write_result(const Walk &walk, int64_t group, const Moments &total) {
  write_statistics(total, walk.settings.ddof, walk.view().start[kOutput],
                   walk.view().start[kSpread], group);
}

template <typename Part>
__device__ void write_totals(const Walk &walk, int first) {
  constexpr bool kMayBeResult = std::is_same_v<Part, PivotedSums>;
  const Scratch &scratch = walk.work().scratch;
  if constexpr (kMayBeResult) {
    // Short groups have nothing to merge.
    if (!scratch.partials && walk.view().lanes == 1 && walk.view().kept_slots > 1) {
      Spot numbers = walk.spot(kGroupTrack, first, walk.slots_with_groups(first));
#pragma unroll 2
      for (int slot = 0; slot < kSlots; ++slot, numbers.first += numbers.slot_step) {
        if (has(numbers.present, slot, 0))
          write_result(walk, numbers.first, total_of(exchange<Part>(0, walk.group_of(slot))));
      }
      return;
    }
  }
  for_each_total<Part>([&]<typename Partial>(int index, const Partial &total) {
    Group group = walk.group(first, index);
    if (!group.exists) return;
    if constexpr (kMayBeResult) {
      if (!scratch.partials) return write_result(walk, group.number, total);
    }
    scratch.partial<Partial>(group.number, walk.slice) = partial_of(total, walk.settings, group.at);
  });
  if (first + walk.depth < walk.boxes) __syncthreads();
}

template <typename Form>
__global__ void __launch_bounds__(kBoxThreads, Form::kBlocks)
    reduce_boxes(const __grid_constant__ Table<BoxWork> table,
                 const __grid_constant__ Settings settings) {
  Walk walk(Form{}, table, settings);
  visit_reducer(settings.statistic, [&]<typename Reducer>(Reducer) {
#pragma unroll 1
    for (int first = 0; first < walk.boxes; first += walk.depth) {
      reduce_column<typename Form::Real>(Reducer{}, walk, first);
      write_totals<PartOf<Reducer>>(walk, first);
    }
  });
}

template <typename Real>
__device__ void read_weighted(const Walk &walk, int box, Chunk<Real> &x, Chunk<Real> &weights) {
  Type type = walk.settings.type[kInput], weight_type = walk.settings.type[kWeights];
  unsigned present = walk.present(box);
  Spot at = walk.spot(kInput, box, present), weights_at = walk.spot(kWeights, box, present);
  Words input, stored;
  if (std::is_same_v<Real, double> && size_of(weight_type) > 4) {
    Doubles loaded = load_any(weights_at, weight_type);
    for_each_value([&](int slot, int turn) { weights[slot][turn] = loaded.of[slot][turn]; });
    input.fetch(at, size_of(type));
  } else {
    input.fetch(at, size_of(type)), stored.fetch(weights_at, size_of(weight_type));
    stored.unpack(weights_at, size_of(weight_type)), stored.decode(weight_type, weights);
  }
  input.unpack(at, size_of(type)), input.decode(type, x);
}

// `Real` holds every value of the input and of the weights.
template <typename Real>
__global__ void __launch_bounds__(kBoxThreads, Full::kBlocks)
    weigh_boxes(const __grid_constant__ Table<BoxWork> table,
                const __grid_constant__ Settings settings) {
  Walk walk(Full{}, table, settings);
#pragma unroll 1
  for (int first = 0; first < walk.boxes; first += walk.depth) {
    SlotWeightedSums<Real> sums;
#pragma unroll 1
    for (int box = first; box < first + walk.depth; ++box) {
      Chunk<Real> x, weights;
      read_weighted(walk, box, x, weights);
      sums.add(x, weights);
    }
    hand_in(walk, sums);
    write_totals<PivotedSums>(walk, first);
  }
}

}  // namespace

void launch_reduce(const BoxLaunch &boxes, const Settings &settings, Context &context) {
  auto run = [&](auto kernel) { launch(kernel, grid_of(boxes), context, boxes.table, settings); };
  if (settings.weighs()) {
    bool narrow = fits_float(settings.type[kInput]) && fits_float(settings.type[kWeights]);
    return run(narrow ? weigh_boxes<float> : weigh_boxes<double>);
  }
  visit_form(form_to_reduce(settings),
             [&]<typename KernelForm>(KernelForm) { run(reduce_boxes<KernelForm>); });
}

}  // namespace dali_norm::gpu
