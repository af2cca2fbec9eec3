// The apply pass on boxes, alone or right after a block has reduced its column.
#include "gpu/box/formula.cuh"
#include "gpu/box/totals.cuh"
#include "gpu/box/transpose.cuh"

namespace dali_norm::gpu {
namespace {

// A group's formula passes through the exchange, from the thread that finds it to its team.
template <typename Real>
class Applier {
 public:
  __device__ Applier(const Walk &walk, bool scaled) : walk_(walk), scaled_(scaled) {}

  __device__ void set_formula(int index, const Group &group,
                              const Standardizer &standardizer) const {
    double scale = scaled_ ? 1 : walk_.settings.parameter(kScale, group.at);
    double shift = scaled_ ? 0 : walk_.settings.parameter(kShift, group.at);
    exchange<Formula>(0, index) = {affine_in<Real>(standardizer, scale, shift), float(shift)};
  }

  // The whole block calls it, for the boxes of one column.
  __device__ void apply(int box, int step) const {
    __syncthreads();
    AffineIn<Real> affines[kSlots];
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) affines[slot] = formula(slot).affine;
#pragma unroll 1
    for (int left = walk_.depth; left > 0; --left, box += step) {
      Chunk<Real> x;
      unsigned selected = walk_.read<Read::kLast>(box, x);
      if constexpr (std::is_same_v<Real, float>) {
        if (walk_.settings.type[kInput] == Type::kF32) boost(affines, x);
      }
      for_each_value([&](int slot, int turn) { x[slot][turn] = affines[slot](x[slot][turn]); });
      if (scaled_) {
        Scaler(walk_).apply(box, x, selected);
      } else if (walk_.weighted || walk_.settings.nonzero) {
#pragma unroll
        for (int slot = 0; slot < kSlots; ++slot)
          fill_gaps<Real>(x[slot], slot_bits(selected, slot), formula(slot).shift);
      }
      Words output;
      output.clamp_and_encode(walk_.settings, x);
      walk_.view().is_transposed() ? write_transposed(walk_, box, output)
                                   : walk_.write(box, output);
    }
  }

 private:
  struct Formula {
    AffineIn<Real> affine;
    float shift;
  };

  // So rare that a test costs less than the products.
  __device__ static void boost(const Affine (&affines)[kSlots], Chunk<float> &x) {
    bool any = false;
#pragma unroll
    for (const Affine &affine : affines) any |= affine.is_boosted();
    if (any) for_each_value([&](int slot, int turn) { x[slot][turn] *= affines[slot].boost(); });
  }

  __device__ const Formula &formula(int slot) const {
    return exchange<Formula>(0, walk_.group_of(slot));
  }

  const Walk &walk_;
  bool scaled_;
};

template <typename Form>
__global__ void __launch_bounds__(kBoxThreads, Form::kBlocks)
    apply_boxes(const __grid_constant__ Table<BoxWork> table, bool scaled,
                const __grid_constant__ Settings settings) {
  Walk walk(Form{}, table, settings,
            settings.reduces() ? Direction::kBackwards : Direction::kForwards);
  Applier<typename Form::Real> applier(walk, Form::kTakesAll && scaled);
  walk.prefetch(0);
#pragma unroll 1
  for (int first = 0; first < walk.boxes; first += walk.depth) {
    if (first > 0) __syncthreads();
#pragma unroll 1
    for (int index = threadIdx.x; index < walk.view().groups_in_box(); index += kBoxThreads) {
      if (Group group = walk.group(first, index); group.exists)
        applier.set_formula(index, group,
                            walk.work().scratch.standardizer(group.number, settings, group.at));
    }
    applier.apply(first, 1);
  }
}

// A block takes whole columns, and reads each a second time from the cache.
template <typename Form>
__global__ void __launch_bounds__(kBoxThreads, Form::kBlocks)
    normalize_boxes(const __grid_constant__ Table<BoxWork> table, bool scaled,
                    const __grid_constant__ Settings settings) {
  Walk walk(Form{}, table, settings);
  uint16_t masks[kMostBoxes];
  walk.noted_masks = masks;
  Applier<typename Form::Real> applier(walk, Form::kTakesAll && scaled);
#pragma unroll 1
  for (int first = 0; first < walk.boxes; first += walk.depth) {
    if (first > 0) __syncthreads();
    visit_reducer(settings.statistic, [&]<typename Reducer>(Reducer) {
      reduce_column<typename Form::Real>(Reducer{}, walk, first);
      for_each_total<PartOf<Reducer>>([&](int index, const auto &total) {
        Group group = walk.group(first, index);
        if (!group.exists) return;
        applier.set_formula(
            index, group,
            standardizer_of(partial_of(total, settings, group.at), settings, group.at));
      });
    });
    applier.apply(first + walk.depth - 1, -1);
  }
}

}  // namespace

void launch_apply(const BoxLaunch &boxes, bool scaled, const Settings &settings, Context &context) {
  visit_form(form_to_apply(scaled, settings), [&]<typename KernelForm>(KernelForm) {
    launch(apply_boxes<KernelForm>, grid_of(boxes), context, boxes.table, scaled, settings);
  });
}

void launch_fused(const BoxLaunch &boxes, bool scaled, const Settings &settings, Context &context) {
  visit_form(form_to_apply(scaled, settings), [&]<typename KernelForm>(KernelForm) {
    launch(normalize_boxes<KernelForm>, grid_of(boxes), context, boxes.table, scaled, settings);
  });
}

}  // namespace dali_norm::gpu
