// DALI's operator of this name, for the few drawn values of a sample: without the thread pool.
#include "dali/pipeline/operator/checkpointing/stateless_operator.h"
#include "operators/common/batch.h"

namespace dali_norm::draws {

class LookupTable : public dali::StatelessOperator<dali::CPUBackend> {
 public:
  explicit LookupTable(const dali::OpSpec &spec)
      : StatelessOperator(spec),
        values_(spec.GetRepeatedArgument<float>("values")),
        type_(spec.GetArgument<dali::DALIDataType>("dtype")) {}

  bool SetupImpl(std::vector<dali::OutputDesc> &outputs,
                 const dali::Workspace &workspace) override {
    outputs.assign(1, {workspace.GetInputShape(0), type_});
    return true;
  }

  using StatelessOperator::RunImpl;
  void RunImpl(dali::Workspace &workspace) override {
    const auto &places = workspace.Input<dali::CPUBackend>(0);
    Batch outputs(workspace.Output<dali::CPUBackend>(0));
    Type type = data_type(type_, "dtype");
    for (int sample = 0; sample < outputs.size(); ++sample) {
      const int32_t *own = places.tensor<int32_t>(sample);
      for (int64_t index = 0; index < volume(outputs.shape(sample)); ++index) {
        if (size_t(own[index]) >= values_.size())
          refuse("The table has no place ", own[index], ".");
        store(outputs.address(sample) + index * size_of(type), type, values_[own[index]]);
      }
    }
  }

 private:
  std::vector<float> values_;
  dali::DALIDataType type_;
};

}  // namespace dali_norm::draws

namespace dali {

DALI_SCHEMA(plugin__norm_stages__LookupTable)
    .DocStr("The items of a table at the given int32 places.")
    .NumInput(1)
    .NumOutput(1)
    .AddArg("values", "The table.", DALI_FLOAT_VEC)
    .AddArg("dtype", "Output type.", DALI_DATA_TYPE);

DALI_REGISTER_OPERATOR(plugin__norm_stages__LookupTable, dali_norm::draws::LookupTable, CPU);

}  // namespace dali
