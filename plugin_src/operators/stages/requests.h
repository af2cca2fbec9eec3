// What the operators of the loader's input step share.
#pragma once

#include <atomic>

#include "dali/pipeline/operator/checkpointing/stateless_operator.h"
#include "files/request.h"
#include "operators/common/batch.h"

namespace dali_norm {

inline const files::Request &request_of(const Batch &requests, int sample) {
  if (requests.type() != DALI_INT64 ||
      volume(requests.shape(sample)) * sizeof(int64_t) != sizeof(files::Request))
    refuse("Expected the loader's request for each sample.");
  return *pointer_to<const files::Request>(requests.address(sample));
}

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

}  // namespace dali_norm
