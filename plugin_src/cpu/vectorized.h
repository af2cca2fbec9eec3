// Chooses vector instructions at run time, and has those that a compiler does not choose itself.
#pragma once

#include <cstring>
#include <type_traits>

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
__attribute__((target("avx2,fma"), flatten)) void with_avx2(const Loop &loop) {
  call_with<Avx2>(loop);
}
#endif

// `loop` may take the instruction set as an argument.
template <typename Loop>
void vectorized(const Loop &loop) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) return with_avx2(loop);
#endif
  call_with<Baseline>(loop);
}

}  // namespace dali_norm::cpu
