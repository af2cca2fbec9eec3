// The threads that the CPU kernels run on.
#pragma once

#include <cstdint>
#include <functional>

namespace dali_norm::cpu {

// A smaller task would cost too much to hand out.
constexpr int64_t kMinTaskElements = 1 << 16;

class Workers {
 public:
  virtual ~Workers() = default;
  virtual int count() const = 0;
  // Queues a task. Costlier tasks start first.
  virtual void add(std::function<void()> task, int64_t cost) = 0;
  // Runs what is queued and waits for it.
  virtual void finish() = 0;
};

}  // namespace dali_norm::cpu
