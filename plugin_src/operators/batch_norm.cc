#include "operators/common/job_operator.h"
#include "operators/common/schema.h"
#include "operators/jobs/normalize_job.h"

namespace dali_norm {

static unsigned all_axes_but_channels(const std::string &layout) {
  return all_axes(layout.size()) & ~axes_named("C", layout);
}

NormalizeJob make_batch_norm(const dali::OpSpec &spec) {
  check_input_names(spec, {"mean", "variance", "gamma", "beta"});
  NormalizeJob job(spec,
                   {Argument(spec, "mean"), Argument(spec, "variance"), Argument(spec, "gamma", 1),
                    Argument(spec, "beta", 0)},
                   all_axes_but_channels);
  if (job.settings.computes_mean != job.settings.computes_spread)
    refuse("Only one of `mean` and `variance` was given; expected both or neither.");
  job.read_epsilon_and_clip(spec);
  job.settings.spread_is_variance = true;
  job.settings.pooled = job.settings.reduces();
  return job;
}

}  // namespace dali_norm

namespace dali {

DN_SCHEMA(BatchNorm, R"(Computes ``gamma * (x - mean) / sqrt(variance + epsilon) + beta``.

Uses the supplied `mean` and `variance`, or with neither pools all axes but C over the batch. The
input needs a layout. An activation is given as `clip`.)")
    .inputs(4, "mean, variance, gamma, beta")
    .parameter("mean", "Subtracted from the input.")
    .parameter("variance", "The variance that goes with `mean`. Not negative.")
    .gamma_and_beta()
    .normalized_output(1e-5f);

DALI_REGISTER_OPERATOR(plugin__norm__BatchNorm, dali_norm::OnCpu<dali_norm::make_batch_norm>, CPU);
DALI_REGISTER_OPERATOR(plugin__norm__BatchNorm, dali_norm::OnGpu<dali_norm::make_batch_norm>, GPU);

}  // namespace dali
