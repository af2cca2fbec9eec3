#pragma once

namespace dali_norm::gpu {

// One instruction, for callers that keep subnormal numbers away.
__device__ inline float inverse_root(float value) {
#ifdef __CUDA_ARCH__
  asm("rsqrt.approx.ftz.f32 %0, %0;" : "+f"(value));
  return value;
#else
  return rsqrtf(value);
#endif
}

__device__ inline double inverse_root(double value) { return rsqrt(value); }

}  // namespace dali_norm::gpu
