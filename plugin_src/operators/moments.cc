#include "operators/common/job_operator.h"
#include "operators/common/schema.h"
#include "operators/jobs/statistics_job.h"

namespace dali_norm {

StatisticsJob make_moments(const dali::OpSpec &spec) {
  check_input_names(spec, {"weights"});
  StatisticsJob job(spec, "weights", /*keeps_axes=*/true);
  job.settings.ddof = spec.GetArgument<int64_t>("ddof");
  return job;
}

}  // namespace dali_norm

namespace dali {

DN_SCHEMA(Moments, R"(Returns the weighted mean and standard deviation, as float32.

The reduced axes are kept with extent 1, so both outputs can feed Normalize.)",
          2)
    .inputs(1, "weights")
    .reduced_axes("all")
    .ddof();

DALI_REGISTER_OPERATOR(plugin__norm__Moments, dali_norm::OnCpu<dali_norm::make_moments>, CPU);
DALI_REGISTER_OPERATOR(plugin__norm__Moments, dali_norm::OnGpu<dali_norm::make_moments>, GPU);

}  // namespace dali
