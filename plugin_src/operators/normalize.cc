#include "operators/common/job_operator.h"
#include "operators/common/schema.h"
#include "operators/jobs/normalize_job.h"

namespace dali_norm {

NormalizeJob make_normalize(const dali::OpSpec &spec) {
  check_input_names(
      spec, {"mean", "stddev", "mask", "scale", "shift", "roi_start", "roi_shape", "mirror"});
  NormalizeJob job(spec, {Argument(spec, "mean"), Argument(spec, "stddev"),
                          Argument(spec, "scale", 1), Argument(spec, "shift", 0)});
  job.read_batch_and_nonzero(spec);
  job.read_epsilon_and_clip(spec);
  job.settings.ddof = spec.GetArgument<int64_t>("ddof");
  job.settings.min_stddev = finite_argument(spec, "min_stddev", Sign::kNotNegative);
  return job;
}

}  // namespace dali_norm

namespace dali {

DN_SCHEMA(Normalize, R"(Computes ``scale * (x - mean) / sqrt(variance + epsilon) + shift``.

The mean and the standard deviation are each computed over the reduced axes unless supplied. With
only `mean` supplied, the variance is measured about it. A zero divisor gives `shift`, as does
whatever is masked out. Cropping, mirroring, the change of layout, clamping and the conversion of
type happen in the same pass.)")
    .inputs(
        8,
        "mean, stddev, scale, shift, mask, roi_start, roi_shape, mirror. The last three must be on "
        "the CPU")
    .reduced_axes("those along which a supplied `mean` or `stddev` is broadcast, else all")
    .parameter("mean", "Subtracted from the input; computed by default.")
    .parameter("stddev", "Divides the input; computed by default. Not negative.")
    .parameter("scale", "Multiplies the normalized value; 1 by default.")
    .parameter("shift", "Added after `scale`; 0 by default.")
    .unit_scale_warning()
    .ddof()
    .nonzero()
    .defaulted("min_stddev", 0.f, "The least that the divisor may be.")
    .optional("roi_start", DALI_INT_VEC, "Where the crop starts along each axis; at 0 by default.")
    .optional("roi_shape", DALI_INT_VEC,
              "The crop's extent along each axis; to the end by default.")
    .defaulted("mirror", false, "Flips the W axis.")
    .normalized_output(0);

DALI_REGISTER_OPERATOR(plugin__norm__Normalize, dali_norm::OnCpu<dali_norm::make_normalize>, CPU);
DALI_REGISTER_OPERATOR(plugin__norm__Normalize, dali_norm::OnGpu<dali_norm::make_normalize>, GPU);

}  // namespace dali
