#include "operators/common/job_operator.h"
#include "operators/common/schema.h"
#include "operators/jobs/resample_job.h"

namespace dali_norm {

ResampleJob make_resample(const dali::OpSpec &spec) {
  check_input_names(spec, {"mean", "stddev", "size", "roi_start", "roi_shape", "window_start",
                           "window_shape", "mirror"});
  return ResampleJob(spec);
}

}  // namespace dali_norm

namespace dali {

DN_SCHEMA(Resample, R"(Crops, resizes as Pillow does, keeps a window, flips and normalizes.

Takes HWC, CHW or HW. On uint8 the resized pixels equal Pillow's bit for bit. Regions, windows and
sizes are (y, x) pairs.)")
    .inputs(8,
            "mean, stddev, size, roi_start, roi_shape, window_start, window_shape, mirror. The "
            "last six must be on the CPU")
    .optional("size", DALI_INT_VEC, "The height and width to resize the region to.")
    .defaulted("interpolation", "bilinear", "One of nearest, bilinear, bicubic and lanczos.")
    .optional("roi_start", DALI_INT_VEC, "Where the region starts; at 0 by default.")
    .optional("roi_shape", DALI_INT_VEC, "The region's sides; to the end by default.")
    .optional("window_start", DALI_INT_VEC,
              "Where the window starts in the resized image; at 0 by default. Outside that image "
              "it holds `fill`.")
    .optional("window_shape", DALI_INT_VEC, "The window's sides; to the end by default.")
    .defaulted("fill", 0.f, "The window's pixels outside the resized image, in the input's type.")
    .defaulted("mirror", false, "Flips the window's W axis.")
    .parameter("mean", "Subtracted from the resized, rounded and flipped pixels.")
    .parameter("stddev", "Divides them. Not negative; 0 gives 0.")
    .unit_scale_warning()
    .optional("first_pass", DALI_STRING,
              "Which axis is resized first: horizontal (Pillow up to 12.1), "
              "horizontal_unless_tall (12.2 and 12.3) or, by default, cheaper (from 13).")
    .optional("output_layout", DALI_TENSOR_LAYOUT, "A permutation of the input's layout.")
    .optional("dtype", DALI_DATA_TYPE,
              "Output type: the input's by default, or float32 with `mean` or `stddev`.");

DALI_REGISTER_OPERATOR(plugin__norm__Resample, dali_norm::OnCpu<dali_norm::make_resample>, CPU);
DALI_REGISTER_OPERATOR(plugin__norm__Resample, dali_norm::OnGpu<dali_norm::make_resample>, GPU);

}  // namespace dali
