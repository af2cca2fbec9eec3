#include "operators/common/job_operator.h"
#include "operators/common/schema.h"
#include "operators/jobs/statistics_job.h"

namespace dali_norm {

StatisticsJob make_mean(const dali::OpSpec &spec) {
  check_input_names(spec, {"weights"});
  return StatisticsJob(spec, "weights", spec.GetArgument<bool>("keep_dims"));
}

}  // namespace dali_norm

namespace dali {

DN_SCHEMA(Mean, R"(Computes ``sum(weights * x) / sum(weights)`` in double, and returns float32.

No elements, or zero total weight, gives NaN.)")
    .inputs(1, "weights")
    .reduced_axes("all")
    .defaulted("keep_dims", false, "Keeps the reduced axes, with extent 1.");

DALI_REGISTER_OPERATOR(plugin__norm__Mean, dali_norm::OnCpu<dali_norm::make_mean>, CPU);
DALI_REGISTER_OPERATOR(plugin__norm__Mean, dali_norm::OnGpu<dali_norm::make_mean>, GPU);

}  // namespace dali
