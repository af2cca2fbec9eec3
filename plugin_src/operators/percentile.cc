#include "operators/common/job_operator.h"
#include "operators/common/schema.h"
#include "operators/jobs/statistics_job.h"

namespace dali_norm {

StatisticsJob make_percentile(const dali::OpSpec &spec) {
  check_input_names(spec, {"mask"});
  StatisticsJob job(spec, "mask", /*keeps_axes=*/true);
  read_nonzero(spec, job.settings);
  read_percentiles(spec, "q", job.settings);
  std::string method = spec.GetArgument<std::string>("method");
  if (method != "linear" && method != "inverted_cdf")
    refuse("`method` is '", method, "'; expected 'linear' or 'inverted_cdf'.");
  job.settings.percentiles.interpolates = method == "linear";
  return job;
}

}  // namespace dali_norm

namespace dali {

DN_SCHEMA(Percentile, R"(Returns each group's exact percentiles, as float32: an output for each.

The reduced axes are kept with extent 1. A NaN among the selected elements, or no selected
element, gives NaN.)")
    .inputs(1, "mask")
    .reduced_axes("all")
    .percentiles("q", "Up to 8 percentiles. Required.")
    .output_for_each("q")
    .defaulted("method", std::string("linear"), "NumPy's 'linear' or 'inverted_cdf'.")
    .nonzero();

DALI_REGISTER_OPERATOR(plugin__norm__Percentile, dali_norm::OnCpu<dali_norm::make_percentile>, CPU);
DALI_REGISTER_OPERATOR(plugin__norm__Percentile, dali_norm::OnGpu<dali_norm::make_percentile>, GPU);

}  // namespace dali
