#pragma once

#include "core/types.h"

namespace dali_norm::gpu {

// The `part` of the thread whose number differs by the bit `distance`.
template <typename T>
__device__ T exchange_across(int distance, const T &part) {
  struct Bits {
    uint32_t words[sizeof(T) / 4];
  };
  Bits other = bits_as<Bits>(part);
#pragma unroll
  for (uint32_t &word : other.words) word = __shfl_xor_sync(~0u, word, distance);
  return bits_as<T>(other);
}

// Combines the values of `count` neighbouring threads, a power of two, for each of them.
template <typename T, typename Combine>
__device__ T combine_across(int count, T value, const Combine &combine) {
#pragma unroll 1
  for (int distance = 1; distance < count; distance *= 2)
    value = combine(value, exchange_across(distance, value));
  return value;
}

}  // namespace dali_norm::gpu
