#include "operators/common/job_operator.h"
#include "operators/common/schema.h"
#include "operators/jobs/normalize_job.h"

namespace dali_norm {

static unsigned spatial_axes(const std::string &layout) {
  if (unsigned spatial = axes_named("DHW", layout)) return spatial;
  refuse("`x` has layout '", layout, "'; expected one with D, H or W.");
}

NormalizeJob make_instance_norm(const dali::OpSpec &spec) {
  check_input_names(spec, {"gamma", "beta"});
  NormalizeJob job(spec,
                   {Argument(spec, "mean"), Argument(spec, "variance"), Argument(spec, "gamma", 1),
                    Argument(spec, "beta", 0)},
                   spatial_axes);
  job.read_epsilon_and_clip(spec);
  job.settings.spread_is_variance = true;
  return job;
}

}  // namespace dali_norm

namespace dali {

DN_SCHEMA(InstanceNorm, R"(Computes ``gamma * (x - mean) / sqrt(variance + epsilon) + beta``.

The mean and the population variance cover D, H and W: per sample, frame and channel. The input
needs a layout. An activation is given as `clip`.)")
    .inputs(2, "gamma, beta")
    .gamma_and_beta()
    .normalized_output(1e-5f);

DALI_REGISTER_OPERATOR(plugin__norm__InstanceNorm, dali_norm::OnCpu<dali_norm::make_instance_norm>,
                       CPU);
DALI_REGISTER_OPERATOR(plugin__norm__InstanceNorm, dali_norm::OnGpu<dali_norm::make_instance_norm>,
                       GPU);

}  // namespace dali
