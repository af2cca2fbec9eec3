#include "operators/common/job_operator.h"
#include "operators/common/schema.h"
#include "operators/jobs/normalize_job.h"

namespace dali_norm {

NormalizeJob make_min_max(const dali::OpSpec &spec) {
  check_input_names(spec, {"mask"});
  float low = finite_argument(spec, "low", Sign::kAny);
  float high = finite_argument(spec, "high", Sign::kAny);
  if (!is_finite(high - low))
    refuse("`low` is ", low, " and `high` is ", high,
           "; expected a difference that float32 holds.");
  NormalizeJob job(spec, {Argument(spec, "mean"), Argument(spec, "stddev"),
                          Argument(spec, "scale", high - low), Argument(spec, "shift", low)});
  job.read_batch_and_nonzero(spec);
  job.settings.statistic = Statistic::kExtrema;
  if (spec.HasArgument("percentiles")) {
    read_percentiles(spec, "percentiles", job.settings);
    const Percentiles &pair = job.settings.percentiles;
    if (pair.count != 2 || pair.fraction[0] > pair.fraction[1])
      refuse("`percentiles` is not an ascending pair; expected (lower, upper).");
    if (!spec.GetArgument<bool>("clip_tails")) return job;
  }
  // Neither a tail nor rounding may take an output past either end.
  job.settings.low = std::min(low, high), job.settings.high = std::max(low, high);
  return job;
}

}  // namespace dali_norm

namespace dali {

DN_SCHEMA(MinMax, R"(Maps each group's minimum to `low` and its maximum to `high`.

A flat group, and whatever is masked out, gives `low`.)")
    .inputs(1, "mask")
    .reduced_axes("all")
    .defaulted("low", 0.f, "What the minimum becomes.")
    .defaulted("high", 1.f, "What the maximum becomes.")
    .percentiles("percentiles", "Two percentiles that stand in for the minimum and the maximum.")
    .defaulted("clip_tails", true, "Keeps what lies beyond `percentiles` within `low` and `high`.")
    .nonzero()
    .output();

DALI_REGISTER_OPERATOR(plugin__norm__MinMax, dali_norm::OnCpu<dali_norm::make_min_max>, CPU);
DALI_REGISTER_OPERATOR(plugin__norm__MinMax, dali_norm::OnGpu<dali_norm::make_min_max>, GPU);

}  // namespace dali
