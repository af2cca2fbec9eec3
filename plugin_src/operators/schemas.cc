// The schemas under fn.plugin.norm. Serialized pipelines store them, so they may only grow.
#include "dali/pipeline/operator/op_schema.h"

namespace dali {
namespace {

// Adds sets of arguments that several schemas share.
struct Schema {
  OpSchema &schema;

  Schema(OpSchema &schema, std::string doc, int outputs = 1) : schema(schema) {
    schema.DocStr(std::move(doc)).NumOutput(outputs).AllowSequences().SupportVolumetric();
  }

  Schema &inputs(int optional, const std::string &names = "") {
    schema.NumInput(1, 1 + optional)
        .InputDox(0, "x", "TensorList",
                  "Rank 1 to 6: uint8, int8, uint16, int16, uint32, int32, float16 or float32.");
    if (optional == 0) return *this;
    for (int index = 1; index <= optional; ++index) {
      schema.InputDox(index, "input" + std::to_string(index), "TensorList",
                      "Per-sample values of the argument that `inputs` names at this place.");
    }
    schema.InputDevice(1, 1 + optional, InputDevice::Any)
        .AddOptionalArg("inputs", "Names the inputs after `x`, in order, from: " + names + ".",
                        DALI_STRING_VEC, nullptr);
    return *this;
  }

  Schema &optional(const std::string &name, DALIDataType type, std::string doc) {
    schema.AddOptionalArg(name, std::move(doc), type, nullptr);
    return *this;
  }

  template <typename T>
  Schema &defaulted(const std::string &name, T value, std::string doc) {
    schema.AddOptionalArg(name, std::move(doc), value);
    return *this;
  }

  Schema &parameter(const std::string &name, const std::string &doc) {
    optional(name, DALI_FLOAT_VEC, doc + R"(

One element, one per channel, or an array of the sample's rank with each extent 1 or full. This
constant is shared by the batch; pass per-sample values through `inputs`.)");
    return optional(name + "_shape", DALI_INT_VEC,
                    "The shape of `" + name + "`, if it has several axes.");
  }

  Schema &axes(const std::string &doc) {
    optional("axes", DALI_INT_VEC, doc + " Negative indices count from the end.");
    return optional("axis_names", DALI_STRING, "The same as `axes`, by their names in the layout.");
  }

  Schema &reduced_axes(const std::string &fallback) {
    axes("The axes to reduce. By default, " + fallback + ".");
    optional("axis_mask", DALI_INT32,
             "The same as `axes`: bit i is axis i, and bit 0 the outermost.");
    return defaulted("batch", false,
                     "Pools every element of the batch, so larger samples weigh more.");
  }

  Schema &dtype() {
    schema.AddOptionalTypeArg(
        "dtype", "Output type. Integers round to even and saturate; NaN becomes 0.", DALI_FLOAT);
    schema.UseDefaultMetadataPolicy();
    schema.OutputDType(0,
                       [](const OpSpec &spec) { return spec.GetArgument<DALIDataType>("dtype"); });
    return *this;
  }

  Schema &ddof() { return defaulted("ddof", 0, "The variance is divided by the count less this."); }

  Schema &nonzero() {
    return defaulted("nonzero", false,
                     "Masks out zeros, as a `mask` input masks out where it is zero. Statistics "
                     "cover the rest.");
  }

  Schema &output() {
    optional("output_layout", DALI_TENSOR_LAYOUT, "A permutation of the input's layout.");
    return dtype();
  }

  Schema &normalized_output(float epsilon) {
    defaulted("epsilon", epsilon, "Added to the variance. Not negative.");
    optional("clip", DALI_FLOAT_VEC,
             "(low, high): clamps every output last. Bounds may be infinite.");
    return output();
  }

  Schema &gamma_and_beta() {
    parameter("gamma", "Multiplies the normalized value; 1 by default.");
    return parameter("beta", "Added after `gamma`; 0 by default.");
  }
};

}  // namespace

#define DN_SCHEMA(Name, ...)                                                 \
  int DALI_OPERATOR_SCHEMA_REQUIRED_FOR_plugin__norm__##Name() { return 0; } \
  [[maybe_unused]] static Schema k##Name##Schema =                           \
      Schema(SchemaRegistry::RegisterSchema("plugin__norm__" #Name).MakeDefined(), __VA_ARGS__)

DN_SCHEMA(Normalize, R"(Computes ``scale * (x - mean) / sqrt(variance + epsilon) + shift``.

The mean and the standard deviation are each computed over the reduced axes unless supplied. With
only `mean` supplied, the variance is measured about it. A zero divisor gives `shift`, as does
whatever is masked out. Cropping,
mirroring, the change of layout, clamping and the conversion of type happen in the same pass.)")
    .inputs(
        8,
        "mean, stddev, scale, shift, mask, roi_start, roi_shape, mirror. The last three must be on "
        "the CPU")
    .reduced_axes("those along which a supplied `mean` or `stddev` is broadcast, else all")
    .parameter("mean", "Subtracted from the input; computed by default.")
    .parameter("stddev", "Divides the input; computed by default. Not negative.")
    .parameter("scale", "Multiplies the normalized value; 1 by default.")
    .parameter("shift", "Added after `scale`; 0 by default.")
    .ddof()
    .nonzero()
    .defaulted("min_stddev", 0.f, "The least that the divisor may be.")
    .optional("roi_start", DALI_INT_VEC, "Where the crop starts along each axis; at 0 by default.")
    .optional("roi_shape", DALI_INT_VEC,
              "The crop's extent along each axis; to the end by default.")
    .defaulted("mirror", false, "Flips the W axis.")
    .normalized_output(0);

DN_SCHEMA(InstanceNorm, R"(Computes ``gamma * (x - mean) / sqrt(variance + epsilon) + beta``.

The mean and the population variance cover D, H and W: per sample, frame and channel. The input
needs a layout. An activation is given as `clip`.)")
    .inputs(2, "gamma, beta")
    .gamma_and_beta()
    .normalized_output(1e-5f);

DN_SCHEMA(BatchNorm, R"(Computes ``gamma * (x - mean) / sqrt(variance + epsilon) + beta``.

Uses the supplied `mean` and `variance`, or with neither pools all axes but C over the batch. The
input needs a layout. An activation is given as `clip`.)")
    .inputs(4, "mean, variance, gamma, beta")
    .parameter("mean", "Subtracted from the input.")
    .parameter("variance", "The variance that goes with `mean`. Not negative.")
    .gamma_and_beta()
    .normalized_output(1e-5f);

DN_SCHEMA(MinMax, R"(Maps each group's minimum to `low` and its maximum to `high`.

A flat group, and whatever is masked out, gives `low`.)")
    .inputs(1, "mask")
    .reduced_axes("all")
    .defaulted("low", 0.f, "What the minimum becomes.")
    .defaulted("high", 1.f, "What the maximum becomes.")
    .nonzero()
    .output();

DN_SCHEMA(Mean, R"(Computes ``sum(weights * x) / sum(weights)`` in double, and returns float32.

No elements, or zero total weight, gives NaN.)")
    .inputs(1, "weights")
    .reduced_axes("all")
    .defaulted("keep_dims", false, "Keeps the reduced axes, with extent 1.");

DN_SCHEMA(Moments, R"(Returns the weighted mean and standard deviation, as float32.

The reduced axes are kept with extent 1, so both outputs can feed Normalize.)",
          2)
    .inputs(1, "weights")
    .reduced_axes("all")
    .ddof();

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

}  // namespace dali
