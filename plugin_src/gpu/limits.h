// What the launch planners know of a GPU.
#pragma once

namespace dali_norm::gpu {

struct DeviceLimits {
  int multiprocessors;
  int shared_bytes;  // per multiprocessor
  int l2_bytes;
  int max_cluster;  // 1 without clusters; 0 rules out a single block too
  bool fast_in_double = true;
  // Paths that tests turn off, to reach the others.
  bool chains = true, slabs = true, teams = true, tuned_kernels = true;

  // The dynamic shared memory that each of so many blocks on a multiprocessor may ask for.
  int shared_bytes_for_each(int blocks) const {
    constexpr int kReserved = 2048;  // the driver's, and a kernel's static variables
    return shared_bytes / blocks - kReserved;
  }
};

}  // namespace dali_norm::gpu
