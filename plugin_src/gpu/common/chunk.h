// A chunk is the values that a thread loads together. A mask has a bit for each.
#pragma once

#include "core/types.h"

namespace dali_norm::gpu {

constexpr int kChunk = 8;

DN_SHARED unsigned bits_below(int count) { return (1u << count) - 1; }

template <typename Real, int kCount>
DN_SHARED unsigned nonzeros(const Real (&x)[kCount]) {
  unsigned mask = 0;
  for (int i = 0; i < kCount; ++i) mask |= unsigned{x[i] != 0} << i;
  return mask;
}

template <typename Real, int kCount>
DN_SHARED Real first_selected(const Real (&x)[kCount], unsigned selected) {
  Real first = 0;
  for (int i = kCount - 1; i >= 0; --i) first = selected >> i & 1 ? x[i] : first;
  return first;
}

template <typename T>
DN_SHARED void keep_if(unsigned bit, T &value, T filler) {
#ifdef __CUDA_ARCH__
  // Given a filler of 0, the compiler would spend three instructions on masking the bits.
  if constexpr (sizeof(T) == 4) {
    uint32_t bits = bits_as<uint32_t>(value);
    asm("{ .reg .pred kept; setp.ne.u32 kept, %2, 0; selp.b32 %0, %0, %1, kept; }"
        : "+r"(bits)
        : "r"(bits_as<uint32_t>(filler)), "r"(bit));
    value = bits_as<T>(bits);
    return;
  }
#endif
  value = bit ? value : filler;
}

// Puts `filler` in the place of what is not selected.
template <typename Real, int kCount>
DN_SHARED void fill_gaps(Real (&x)[kCount], unsigned selected, Real filler) {
  if (selected == bits_below(kCount)) return;
  for (int i = 0; i < kCount; ++i) keep_if(selected & 1u << i, x[i], filler);
}

}  // namespace dali_norm::gpu
