// Reads a chunk of the input together with its mask or its weights.
#pragma once

#include "gpu/box/access.cuh"

namespace dali_norm::gpu {

__device__ __noinline__ inline unsigned wide_mask(Spot spot, Type type) {
  Doubles mask = load_any(spot, type);
  return mask_of([&](int slot, int turn) { return mask.of[slot][turn] != 0; });
}

// Gives the input's bits. Returns which are there, and left out by no mask.
template <Read kRead, typename MaskSpot>
__device__ unsigned read_selected(const Spot &at, const Settings &settings, bool loads_mask,
                                  const MaskSpot &mask_spot, Words &input) {
  unsigned selected = at.present;
  Type mask_type = settings.type[kWeights];
  int size = size_of(settings.type[kInput]), mask_size = size_of(mask_type);
  if (loads_mask && mask_size > 4) selected = wide_mask(mask_spot(), mask_type);
  input.fetch<kRead>(at, size);
  if (loads_mask && mask_size <= 4) {
    Words mask;
    Spot mask_at = mask_spot();
    mask.fetch(mask_at, mask_size);
    if (mask_at.packed && mask_size == 1) {
      selected = mask.nonzero_bytes();
    } else {
      mask.unpack(mask_at, mask_size);
      selected = mask.nonzeros(mask_type);
    }
  }
  input.unpack(at, size);
  return settings.nonzero ? input.nonzeros(settings.type[kInput]) : selected;
}

// `Weight` holds every value of the weights.
template <typename Weight>
__device__ void read_weighted(const Spot &at, const Spot &weights_at, const Settings &settings,
                              Words &input, Chunk<Weight> &weights) {
  Type weight_type = settings.type[kWeights];
  int size = size_of(settings.type[kInput]), weight_size = size_of(weight_type);
  if (std::is_same_v<Weight, double> && weight_size > 4) {
    Doubles loaded = load_any(weights_at, weight_type);
    for_each_value([&](int slot, int turn) { weights[slot][turn] = loaded.of[slot][turn]; });
    input.fetch(at, size);
  } else {
    Words stored;
    input.fetch(at, size), stored.fetch(weights_at, weight_size);
    stored.unpack(weights_at, weight_size), stored.decode(weight_type, weights);
  }
  input.unpack(at, size);
}

}  // namespace dali_norm::gpu
