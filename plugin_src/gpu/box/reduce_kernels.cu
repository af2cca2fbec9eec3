// The reduce pass on boxes. It writes partials, or the statistics where there is no scratch.
#include "gpu/box/totals.cuh"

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
    // Groups that one thread has summed have nothing to merge.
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

// `Real` holds every value of the input and of the weights.
template <typename Real, template <typename> typename Sums, Form kForm>
__global__ void __launch_bounds__(kBoxThreads, resident_blocks(kForm))
    weigh_boxes(const __grid_constant__ Table<BoxWork> table,
                const __grid_constant__ Settings settings) {
  Walk walk(Full{}, table, settings);
#pragma unroll 1
  for (int first = 0; first < walk.boxes; first += walk.depth) {
    Sums<Real> sums;
#pragma unroll 1
    for (int box = first; box < first + walk.depth; ++box) {
      Chunk<Real> x, weights;
      Words input;
      unsigned present = walk.present(box);
      read_weighted(walk.spot(kInput, box, present), walk.spot(kWeights, box, present), settings,
                    input, weights);
      input.decode(settings.type[kInput], x);
      sums.add(x, weights);
    }
    hand_in(walk, sums);
    write_totals<PivotedSums>(walk, first);
  }
}

}  // namespace

void launch_reduce(const BoxLaunch &boxes, const Settings &settings, Context &context) {
  auto run = [&](auto kernel) { launch(kernel, grid_of(boxes), context, boxes.table, settings); };
  Form form = form_to_reduce(settings);
  if (!settings.weighs())
    return visit_form(form,
                      [&]<typename KernelForm>(KernelForm) { run(reduce_boxes<KernelForm>); });
  run(form == Form::kLean   ? weigh_boxes<float, SlotWeightedMeans, Form::kLean>
      : form == Form::kFull ? weigh_boxes<float, SlotWeightedSums, Form::kFull>
                            : weigh_boxes<double, SlotWeightedSums, Form::kWide>);
}

}  // namespace dali_norm::gpu
