// Prints the GPU plan for a uniform batch of HWC images, normalized per channel. Needs no GPU.
// Arguments: samples, pixels, channels, bytes per value, then the fields of DeviceLimits.
#include <cstdio>
#include <cstdlib>

#include "gpu/slab/plan.h"

using namespace dali_norm;

int main(int, char **arguments) {
  auto next = [&] { return std::atoi(*++arguments); };
  int count = next(), pixels = next(), channels = next(), size = next();
  gpu::DeviceLimits limits{next(), next(), next(), next()};
  Settings settings;
  settings.type[kInput] = size == 1 ? Type::kU8 : size == 2 ? Type::kF16 : Type::kF32;
  settings.type[kOutput] = Type::kF32;
  Sample sample{};
  sample.append({pixels, {channels * size, channels * 4}}, true);
  sample.append({channels, {size, 4}}, false);
  std::vector<Slabs> slabs;
  if (!view_as_slabs(std::vector(count, sample), settings, gpu::kMaxSlabChannels, slabs)) {
    return std::puts("{\"path\": \"general\"}") < 0;
  }
  gpu::SlabPlan plan = *gpu::plan_slabs(slabs, settings, limits);
  const char *path = plan.cluster ? "one_read" : plan.chained ? "chained" : "two_pass";
  std::printf(
      R"({"path": "%s", "cluster": %d, "threads": %d, "tile_bytes": %d, "tile_pixels": %ld, "shared_bytes": %d})",
      path, plan.cluster, plan.threads, plan.tile_bytes, gpu::tile_pixels(slabs[0], plan, settings),
      plan.shared_bytes() + 2048);
}
