#include "gpu/select/plan.h"

#include <algorithm>
#include <bit>

namespace dali_norm::gpu {

// Wide digits save rounds, but their histograms leave a box room for few groups. Short groups need
// many to fill a box, and groups that lie side by side need enough to fill a row.
SelectPlan plan_selection(std::span<const Boxes> batch, const Settings &settings,
                          const DeviceLimits &limits) {
  constexpr int kWantedElements = 8192, kWantedRowBytes = 32;
  int size = size_of(settings.type[kInput]);
  int64_t elements = 0, groups = 0, side_by_side = 1;
  for (const Boxes &view : batch) {
    elements += view.groups() * view.group_size(), groups += view.groups();
    if (view.rank > 0 && !view.axes[0].is_reduced())
      side_by_side = std::max(side_by_side, view.axes[0].extent);
  }
  int64_t wanted = std::max(kWantedElements * groups / std::max<int64_t>(elements, 1),
                            std::min<int64_t>(side_by_side, kWantedRowBytes / size));
  int targets = settings.percentiles.count * (settings.percentiles.interpolates ? 2 : 1);
  int room = std::min(36 << 10, limits.shared_bytes_for_each(2));
  SelectPlan plan{8 * size, 0, targets, 0, int(std::clamp<int64_t>(wanted, 1, kBoxThreads))};
  for (;; plan.most_groups /= 2) {
    for (int digit_bits : {11, 8, 6, 4, 3}) {
      int rounds = divide_up(plan.key_bits, digit_bits);
      plan.digit_bits = divide_up(plan.key_bits, rounds);
      plan.histograms = rounds == 1 ? 1 : targets;
      // Clearing and searching the bins must not cost more than counting does.
      bool pays = digit_bits == 3 || 4 * plan.bins() * groups <= elements;
      if (pays && plan.shared_bytes() <= room) return plan;
    }
  }
}

}  // namespace dali_norm::gpu
