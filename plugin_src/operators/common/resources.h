// DALI's thread pool and memory pools, behind the interfaces that the kernels know.
#pragma once

#include <atomic>
#include <cstdlib>

#include "cpu/workers.h"
#include "dali/kernels/dynamic_scratchpad.h"
#include "gpu/kernels.h"
#include "operators/common/batch.h"

namespace dali_norm {

class PoolWorkers : public cpu::Workers {
 public:
  explicit PoolWorkers(dali::ThreadPool &pool) : pool_(pool) {}

  int count() const override { return pool_.NumThreads(); }
  void add(std::function<void()> task, int64_t cost) override {
    pool_.AddWork(std::move(task), cost);
  }
  void finish() override { pool_.RunAll(); }

 private:
  dali::ThreadPool &pool_;
};

// Calls `work(index)` for `count` items, with one task a thread: the pool is slow for small ones.
template <typename Work>
void share_out(dali::ThreadPool &pool, int threads, int64_t count, Work work) {
  std::atomic<int64_t> next = 0;
  auto task = [&](int) {
    for (int64_t index = next++; index < count; index = next++) work(index);
  };
  if (lesser<int64_t>(threads, count) <= 1) return task(0);
  for (int thread = 0; thread < lesser<int64_t>(threads, count); ++thread) pool.AddWork(task);
  pool.RunAll();
}

// Lives for one run. Its memory returns to DALI's pools in stream order.
class ScratchpadContext : public gpu::Context {
 public:
  ScratchpadContext(cudaStream_t stream, const gpu::DeviceLimits &limits)
      : Context(stream, limits), scratchpad_(dali::AccessOrder(stream)) {}

  void *device_memory(size_t bytes) override {
    return scratchpad_.AllocateGPU<char>(bytes, kAlignment);
  }
  void *pinned_memory(size_t bytes) override {
    return scratchpad_.AllocatePinned<char>(bytes, kAlignment);
  }

 private:
  static constexpr size_t kAlignment = 64;
  dali::kernels::DynamicScratchpad scratchpad_;
};

// DALI_NORM_GPU_PATH narrows the device's limits, so that one GPU can test every path.
inline gpu::DeviceLimits narrowed_device_limits() {
  gpu::DeviceLimits limits = gpu::current_device_limits();
  const char *setting = std::getenv("DALI_NORM_GPU_PATH");
  std::string_view path = setting ? setting : "";
  if (path == "no_clusters") {
    limits.max_cluster = 1;
    limits.fast_in_double = false;
    limits.shared_bytes = 64 << 10;
  } else if (path == "two_pass") {
    limits.max_cluster = 0;
    limits.chains = false;
  } else if (path == "chained") {
    limits.max_cluster = 0;
    limits.multiprocessors *= 16;  // so that chains are planned with more blocks than fit
  } else if (path == "teams") {
    limits.slabs = false;
    limits.multiprocessors = 1;  // so that blocks take several rounds
  } else if (path == "boxes") {
    limits.slabs = limits.teams = false;
  } else if (path == "small_boxes") {
    limits.slabs = limits.teams = false;
    limits.shared_bytes = 64 << 10;
    limits.multiprocessors = 2;  // so that small samples fill them, and blocks take several boxes
  } else if (path == "general") {
    limits.slabs = limits.teams = limits.tuned_kernels = false;
  } else if (!path.empty()) {
    refuse("DALI_NORM_GPU_PATH is '", path,
           "'; expected 'no_clusters', 'two_pass', 'chained', 'teams', 'boxes', "
           "'small_boxes' or 'general'.");
  }
  return limits;
}

}  // namespace dali_norm
