// What the GPU kernels need from their caller: a stream, and memory that lives until it has run.
#pragma once

#include <cuda_runtime_api.h>

#include <cstring>
#include <stdexcept>
#include <string>

#include "core/types.h"
#include "gpu/limits.h"

namespace dali_norm::gpu {

inline void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  if (int driver = 0;
      status == cudaErrorInsufficientDriver && cudaDriverGetVersion(&driver) == cudaSuccess) {
    throw std::runtime_error("The plugin needs a driver for CUDA " +
                             std::to_string(CUDART_VERSION / 1000) +
                             ", but this one supports CUDA " + std::to_string(driver / 1000) +
                             ". Update it, or see docs/install.md.");
  }
  throw std::runtime_error(std::string("CUDA error: ") + cudaGetErrorString(status));
}

class Context {
 public:
  Context(cudaStream_t stream, const DeviceLimits &limits) : stream(stream), limits(limits) {}
  virtual ~Context() = default;

  virtual void *device_memory(size_t bytes) = 0;
  virtual void *pinned_memory(size_t bytes) = 0;

  template <typename T>
  T *allocate(int64_t count) {
    return static_cast<T *>(device_memory(count * sizeof(T)));
  }

  const void *upload_pinned(const void *staged, size_t bytes) {
    void *uploaded = device_memory(bytes);
    check(cudaMemcpyAsync(uploaded, staged, bytes, cudaMemcpyHostToDevice, stream));
    return uploaded;
  }

  // Through pinned memory, because a copy from pageable memory may wait for the stream.
  template <typename T>
  const T *upload(const T *items, size_t count) {
    size_t bytes = count * sizeof(T);
    void *staged = std::memcpy(pinned_memory(bytes), items, bytes);
    return static_cast<const T *>(upload_pinned(staged, bytes));
  }

  template <typename T>
  T *allocate_zeros(int64_t count) {
    T *zeros = allocate<T>(count);
    check(cudaMemsetAsync(zeros, 0, count * sizeof(T), stream));
    return zeros;
  }

  const cudaStream_t stream;
  const DeviceLimits limits;
};

}  // namespace dali_norm::gpu
