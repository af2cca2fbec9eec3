// Gives a batch to the first family of kernels that takes it.
#include "gpu/families.h"
#include "gpu/kernels.h"

namespace dali_norm::gpu {

void run(std::span<const Sample> samples, const Settings &settings, Context &context) {
  Address totals = 0;
  if (settings.statistic == Statistic::kPercentiles) {
    totals = select_percentiles(samples, settings, context);
    if (!settings.normalizes) return;
  }
  if (context.limits.slabs && run_slabs(samples, settings, totals, context)) return;
  std::vector<Boxes> views = view_as_boxes(samples, settings);
  if (context.limits.teams && !totals && run_teams(samples, views, settings, context)) return;
  if (context.limits.tuned_kernels &&
      run_boxes(samples, std::move(views), settings, totals, context))
    return;
  run_groups(samples, settings, totals, context);
}

}  // namespace dali_norm::gpu
