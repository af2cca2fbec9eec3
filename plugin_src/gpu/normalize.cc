// Gives a batch to the first family of kernels that takes it.
#include "gpu/families.h"
#include "gpu/kernels.h"

namespace dali_norm::gpu {

void run(std::span<const Sample> samples, const Settings &settings, Context &context) {
  if (context.limits.slabs && run_slabs(samples, settings, context)) return;
  run_groups(samples, settings, context);
}

}  // namespace dali_norm::gpu
