// Declares a schema under fn.plugin.norm. Serialized pipelines store them, so they may only grow.
#pragma once

#include "dali/pipeline/operator/op_schema.h"

namespace dali {

// Adds sets of arguments that several schemas share.
struct NormSchema {
  OpSchema &schema;

  NormSchema(OpSchema &schema, std::string doc, int outputs = 1) : schema(schema) {
    schema.DocStr(std::move(doc)).NumOutput(outputs).AllowSequences().SupportVolumetric();
  }

  NormSchema &inputs(int optional, const std::string &names = "") {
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

  NormSchema &optional(const std::string &name, DALIDataType type, std::string doc) {
    schema.AddOptionalArg(name, std::move(doc), type, nullptr);
    return *this;
  }

  template <typename T>
  NormSchema &defaulted(const std::string &name, T value, std::string doc) {
    schema.AddOptionalArg(name, std::move(doc), value);
    return *this;
  }

  NormSchema &parameter(const std::string &name, const std::string &doc) {
    optional(name, DALI_FLOAT_VEC, doc + R"(

One element, one per channel, or an array of the sample's rank with each extent 1 or full. This
constant is shared by the batch; pass per-sample values through `inputs`.)");
    return optional(name + "_shape", DALI_INT_VEC,
                    "The shape of `" + name + "`, if it has several axes.");
  }

  NormSchema &axes(const std::string &doc) {
    optional("axes", DALI_INT_VEC, doc + " Negative indices count from the end.");
    return optional("axis_names", DALI_STRING, "The same as `axes`, by their names in the layout.");
  }

  NormSchema &reduced_axes(const std::string &fallback) {
    axes("The axes to reduce. By default, " + fallback + ".");
    optional("axis_mask", DALI_INT32,
             "The same as `axes`: bit i is axis i, and bit 0 the outermost.");
    return defaulted("batch", false,
                     "Pools every element of the batch, so larger samples weigh more.");
  }

  NormSchema &dtype() {
    schema.AddOptionalTypeArg(
        "dtype", "Output type. Integers round to even and saturate; NaN becomes 0.", DALI_FLOAT);
    schema.UseDefaultMetadataPolicy();
    schema.OutputDType(0,
                       [](const OpSpec &spec) { return spec.GetArgument<DALIDataType>("dtype"); });
    return *this;
  }

  NormSchema &ddof() {
    return defaulted("ddof", 0, "The variance is divided by the count less this.");
  }

  NormSchema &nonzero() {
    return defaulted("nonzero", false,
                     "Masks out zeros, as a `mask` input masks out where it is zero. Statistics "
                     "cover the rest.");
  }

  NormSchema &unit_scale_warning() {
    return defaulted("unit_scale_warning", true,
                     "Warns once if a constant `mean` and `stddev` lie between 0 and 1, and `x` is "
                     "uint8 or uint16.");
  }

  NormSchema &percentiles(const std::string &name, const std::string &doc) {
    return optional(name, DALI_STRING_VEC, doc + R"(

Each is a number from 0 to 100 as decimal text, such as ``"99.8"``. DALI would round a float
argument to float32, which picks other ranks in a large group.)");
  }

  // With no strings in the list there is one output, and the operator refuses the call.
  NormSchema &output_for_each(const std::string &name) {
    schema.OutputFn([name](const OpSpec &spec) {
      if (!spec.HasArgument(name)) return 1;
      return std::max<int>(spec.GetRepeatedArgument<std::string>(name).size(), 1);
    });
    return *this;
  }

  NormSchema &output() {
    optional("output_layout", DALI_TENSOR_LAYOUT, "A permutation of the input's layout.");
    return dtype();
  }

  NormSchema &normalized_output(float epsilon) {
    defaulted("epsilon", epsilon, "Added to the variance. Not negative.");
    optional("clip", DALI_FLOAT_VEC,
             "(low, high): clamps every output last. Bounds may be infinite.");
    return output();
  }

  NormSchema &gamma_and_beta() {
    parameter("gamma", "Multiplies the normalized value; 1 by default.");
    return parameter("beta", "Added after `gamma`; 0 by default.");
  }
};

#define DN_SCHEMA(Name, ...)                                                 \
  int DALI_OPERATOR_SCHEMA_REQUIRED_FOR_plugin__norm__##Name() { return 0; } \
  [[maybe_unused]] static NormSchema k##Name##Schema = NormSchema(           \
      SchemaRegistry::RegisterSchema("plugin__norm__" #Name).MakeDefined(), __VA_ARGS__)

}  // namespace dali
