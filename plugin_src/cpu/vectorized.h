// Vector instructions: chosen at run time for loops, and explicit for streaming stores.
#pragma once

#include <cstring>
#ifdef __x86_64__
#include <emmintrin.h>
#endif

namespace dali_norm::cpu {

#ifdef __x86_64__
// `flatten` inlines the whole call tree, so all of it is compiled again for the wider target.
template <typename Loop>
__attribute__((target("avx2,fma"), flatten)) void with_avx2(const Loop &loop) {
  loop();
}
#endif

template <typename Loop>
void vectorized(const Loop &loop) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) return with_avx2(loop);
#endif
  loop();
}

constexpr int kStreamBytes = 16;

// Copies without first reading the target into the cache. The target and the size are multiples of
// kStreamBytes. Other threads see the data after `finish_streaming`.
inline void stream(void *target, const void *source, size_t bytes) {
#ifdef __x86_64__
  for (size_t i = 0; i < bytes / kStreamBytes; ++i) {
    _mm_stream_si128(static_cast<__m128i *>(target) + i,
                     _mm_loadu_si128(static_cast<const __m128i *>(source) + i));
  }
#else
  std::memcpy(target, source, bytes);
#endif
}

inline void finish_streaming() {
#ifdef __x86_64__
  _mm_sfence();
#endif
}

}  // namespace dali_norm::cpu
