#include "operators/common/job_operator.h"
#include "operators/common/schema.h"
#include "operators/jobs/lrn_job.h"

namespace dali_norm {

LrnJob make_lrn(const dali::OpSpec &spec) { return LrnJob(spec); }

}  // namespace dali_norm

namespace dali {

DN_SCHEMA(LRN, R"(Local response normalization: ``x / (k + c * sum(x**2 over the window))**beta``.

Outside the sample counts as zero, and 0 / 0 gives 0.)")
    .inputs(0)
    .axes("The axes of the window. By default C, or the last axis where there is no layout.")
    .defaulted("size", 5, "The window's length along each of its axes.")
    .defaulted("alpha", 1e-4f, "``c`` is this, divided by the window's volume if `scaled`.")
    .defaulted("beta", 0.75f, "The exponent.")
    .defaulted("k", 1.f, "Added to the scaled sum. Not negative.")
    .defaulted("scaled", true, "Whether `alpha` is divided by the window's volume.")
    .defaulted("even_window", "onnx",
               "An even window reaches further ahead (\"onnx\") or back (\"torch\").")
    .dtype();

DALI_REGISTER_OPERATOR(plugin__norm__LRN, dali_norm::OnCpu<dali_norm::make_lrn>, CPU);
DALI_REGISTER_OPERATOR(plugin__norm__LRN, dali_norm::OnGpu<dali_norm::make_lrn>, GPU);

}  // namespace dali
