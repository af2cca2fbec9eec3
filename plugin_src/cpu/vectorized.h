// Chooses vector instructions at run time, and has those that a compiler does not choose itself.
#pragma once

#include <cstring>
#include <type_traits>

#include "core/types.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace dali_norm::cpu {

// `stream` writes past the cache, which spares reading the lines first. It takes whole, aligned
// vectors, and other threads see them only after `finish_streaming`.
struct Baseline {
  static void stream(void *target, const void *source, size_t bytes) {
    std::memcpy(target, source, bytes);
  }
  static void finish_streaming() {}

  static void convert(const Half *source, float *target, int count) {
    for (int i = 0; i < count; ++i) target[i] = half_to_float(source[i]);
  }
  static void convert(const float *source, Half *target, int count) {
    for (int i = 0; i < count; ++i) target[i] = float_to_half(source[i]);
  }
};

#ifdef __x86_64__
struct Avx2 {
  __attribute__((target("avx2"))) static void stream(void *target, const void *source,
                                                     size_t bytes) {
    for (size_t i = 0; i < bytes / sizeof(__m256i); ++i) {
      _mm256_stream_si256(static_cast<__m256i *>(target) + i,
                          _mm256_loadu_si256(static_cast<const __m256i *>(source) + i));
    }
  }
  static void finish_streaming() { _mm_sfence(); }

  __attribute__((target("avx2,f16c"))) static void convert(const Half *source, float *target,
                                                           int count) {
    for (; count >= 8; count -= 8, source += 8, target += 8)
      _mm256_storeu_ps(target,
                       _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i *>(source))));
    for (int i = 0; i < count; ++i) target[i] = _cvtsh_ss(source[i].bits);
  }
  __attribute__((target("avx2,f16c"))) static void convert(const float *source, Half *target,
                                                           int count) {
    for (; count >= 8; count -= 8, source += 8, target += 8)
      _mm_storeu_si128(reinterpret_cast<__m128i *>(target),
                       _mm256_cvtps_ph(_mm256_loadu_ps(source), _MM_FROUND_TO_NEAREST_INT));
    for (int i = 0; i < count; ++i) target[i] = {_cvtss_sh(source[i], _MM_FROUND_TO_NEAREST_INT)};
  }
};
#endif

template <typename Instructions, typename Loop>
void call_with(const Loop &loop) {
  if constexpr (std::is_invocable_v<Loop>) {
    loop();
  } else {
    loop(Instructions{});
  }
}

#ifdef __x86_64__
// `flatten` inlines the whole call tree, so all of it is compiled again for the wider target.
template <typename Loop>
__attribute__((target("avx2,fma,f16c"), flatten)) void with_avx2(const Loop &loop) {
  call_with<Avx2>(loop);
}
#endif

// `loop` may take the instruction set as an argument.
template <typename Loop>
void vectorized(const Loop &loop) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
      __builtin_cpu_supports("f16c"))
    return with_avx2(loop);
#endif
  call_with<Baseline>(loop);
}

}  // namespace dali_norm::cpu
