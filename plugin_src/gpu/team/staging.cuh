// Stores a warp's results in the order of the output, where each thread's own would be scattered.
#pragma once

#include "gpu/team/seat.cuh"

namespace dali_norm::gpu {

struct alignas(8) Staged {
  int offset;  // from the warp's first result
  uint32_t bits;
};

constexpr int kStagingBytes = kTeamThreads * kSlots * kTurns * sizeof(Staged);

// The whole warp calls it, for slots that are not packed.
__device__ inline void store_staged(const Seat<1> &seat, const Words &results, const Spot &spot,
                                    int size) {
  const Teams &view = seat.view();
  int own = threadIdx.x % 32;
  auto *staged =
      reinterpret_cast<Staged *>(dynamic_shared_memory()) + (threadIdx.x - own) * (kSlots * kTurns);
  Address origin = __shfl_sync(~0u, spot.first, 0);
  int first = (own >> view.lane_bits) * view.members + view.row_of(seat.lane()) * view.row +
              view.place_of(seat.lane());
  int slot_pitch = 1 << view.row_lane_bits,
      turn_pitch = view.row << (view.lane_bits - view.row_lane_bits);
  int offset = int(spot.first - origin);
  for_each_value([&](int slot, int turn) {
    if (!has(spot.present, slot, turn)) return;
    staged[first + slot * slot_pitch + turn * turn_pitch] = {
        offset + slot * int(spot.slot_step) + turn * int(spot.turn_step), results.of[slot][turn]};
  });
  __syncwarp();
  int count = view.members << (5 - view.lane_bits);
  visit_size(size, [&]<typename Bits>(Bits) {
#pragma unroll 4
    for (int index = own; index < count; index += 32) {
      Staged result = staged[index];
      __stcs(pointer_to<Bits>(origin + result.offset), Bits(result.bits));
    }
  });
  __syncwarp();
}

}  // namespace dali_norm::gpu
