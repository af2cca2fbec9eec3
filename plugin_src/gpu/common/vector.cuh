// Stores of 4, 8 or 16 bytes.
#pragma once

#include "core/types.h"

namespace dali_norm::gpu {

template <typename T, int kCount>
struct alignas(sizeof(T) * kCount) Vector {
  static constexpr int kBytes = sizeof(T) * kCount;
  using Bits =
      std::conditional_t<kBytes == 16, uint4, std::conditional_t<kBytes == 8, uint2, unsigned>>;

  T values[kCount];
};

// Marked as streaming, so that the output does not push input out of L2.
template <typename Out, typename Real, int kCount>
__device__ void store_vector(Out *target, const Real (&values)[kCount]) {
  Vector<Out, kCount> vector;
#pragma unroll
  for (int i = 0; i < kCount; ++i) vector.values[i] = narrow<Out>(values[i]);
#if __CUDA_ARCH__ >= 800
  if constexpr (std::is_same_v<Out, Half>) {
#pragma unroll
    for (int i = 0; i < kCount; i += 2) {
      asm("cvt.rn.f16x2.f32 %0, %1, %2;"
          : "=r"(reinterpret_cast<uint32_t &>(vector.values[i]))
          : "f"(values[i + 1]), "f"(values[i]));
    }
  }
#endif
  using Bits = typename decltype(vector)::Bits;
  __stcs(reinterpret_cast<Bits *>(target), bits_as<Bits>(vector));
}

}  // namespace dali_norm::gpu
