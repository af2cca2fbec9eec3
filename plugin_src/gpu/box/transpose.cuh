// Writes a box along another axis than it was read along, so that both move long runs.
#pragma once

#include "gpu/box/walk.cuh"

namespace dali_norm::gpu {

// The whole block calls it. In shared memory the box follows its groups' formulas, with a row for
// each run of the output.
__device__ inline void write_transposed(const Walk &walk, int box, const Words &results) {
  const Boxes &view = Walk::view();
  auto *rows =
      reinterpret_cast<uint32_t *>(dynamic_shared_memory() + view.groups_in_box() * kExchangeBytes);
  const BoxAxis &read = view.axes[0], &written = view.axes[view.written_axis];
  int pitch = view.transposed_pitch();
  // Otherwise all that follows from it is worked out ahead of the boxes, and spilled.
  int thread = threadIdx.x;
  asm volatile("" : "+r"(thread));
  __syncthreads();
  if (walk.is_seated()) {
    int column = SmallDivisor(read.threads).divide(thread);
    uint32_t *own = rows + (thread - column * read.threads) * view.thread_pitch(0) * pitch + column;
    int slot_step = view.slot_pitch() * (view.slot_axis == 0 ? pitch : 1);
    int turn_step = view.turn_pitch() * (view.turn_axis == 0 ? pitch : 1);
    for_each_value([&](int slot, int turn) {
      own[slot * slot_step + turn * turn_step] = results.of[slot][turn];
    });
  }
  __syncthreads();
  SmallDivisor run(Walk::extent(view.written_axis, box));
  int row = run.divide(thread), column = thread - row * run, step = run.divide(kBoxThreads);
  if (row >= step) return;
  Address at =
      Walk::origin(kOutput, box) + row * read.stride[kOutput] + column * written.stride[kOutput];
  int64_t advance = step * read.stride[kOutput];
  const uint32_t *next = rows + row * pitch + column;
  int count = SmallDivisor(step).divide(Walk::extent(0, box) - row + step - 1);
  visit_size(size_of(walk.settings.type[kOutput]), [&]<typename Bits>(Bits) {
#pragma unroll 4
    for (int i = 0; i < count; ++i, at += advance, next += step * pitch)
      __stcs(pointer_to<Bits>(at), Bits(*next));
  });
}

}  // namespace dali_norm::gpu
