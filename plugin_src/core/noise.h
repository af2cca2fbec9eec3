// Noise that depends on a seed and an element's index alone, so that any thread can make any of it.
#pragma once

#include "core/types.h"

namespace dali_norm {

// A standard normal value, from SplitMix64's `index`-th output by Box and Muller's method.
DN_SHARED float noise(uint64_t seed, int64_t index) {
  uint64_t bits = seed + (index + 1) * 0x9e3779b97f4a7c15u;
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9u;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111ebu;
  bits ^= bits >> 31;
  float radius = sqrtf(-2 * logf(float((bits >> 40) + 1) * 0x1p-24f));
  return radius * cosf(float(bits & 0xffffff) * (6.2831853f * 0x1p-24f));
}

}  // namespace dali_norm
