// Chooses vector instructions at run time.
#pragma once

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

}  // namespace dali_norm::cpu
