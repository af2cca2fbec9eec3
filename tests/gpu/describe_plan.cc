// Prints the slab plan for a uniform batch of HWC images, normalized per channel. Needs no GPU.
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
  std::optional<gpu::SlabPlan> plan;
  if (view_as_slabs(std::vector(count, sample), settings, gpu::kMaxSlabChannels, slabs))
    plan = gpu::plan_slabs(slabs, settings, limits);
  if (!plan) return std::puts(R"({"path": "boxes", "cluster": 0})") < 0;
  const char *path = plan->cluster ? "one_read" : plan->chained ? "chained" : "two_pass";
  std::printf(R"({"path": "%s", "cluster": %d, "threads": %d, "tile_pixels": %ld})", path,
              plan->cluster, plan->threads, gpu::tile_pixels(slabs[0], *plan, settings));
}
