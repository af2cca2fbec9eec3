// DALI's random operators give the thread pool a task for each sample, and waking its threads costs
// far more than the draws. These make the same values, from the same state, on the calling thread.
// They bear the same names too, by which a checkpoint of either restores the other.
#include "dali/operators/random/beta_distribution.h"
#include "dali/operators/random/random_dist.h"
#include "dali/operators/random/rng_base.h"
#include "operators/common/batch.h"

namespace dali_norm::draws {

class Drawing : public dali::rng::OperatorWithRng<dali::Operator<dali::CPUBackend>> {
 public:
  bool SetupImpl(std::vector<dali::OutputDesc> &outputs,
                 const dali::Workspace &workspace) override {
    auto shapes = dali::uniform_list_shape(workspace.GetRequestedBatchSize(0), shape_);
    outputs.assign(1, {shapes, type_});
    return true;
  }

 protected:
  // Without a `count` in the schema, a sample is a scalar.
  Drawing(const dali::OpSpec &spec, dali::DALIDataType type) : OperatorWithRng(spec), type_(type) {
    if (!spec.HasArgument("count")) return;
    shape_ = {spec.GetArgument<int>("count")};
    if (shape_[0] < 1) refuse("`count` is ", shape_[0], "; expected at least 1.");
  }

  // Sets each value of the output to `draw(generator)`, with that value's own generator.
  template <typename T, typename Draw>
  void fill(dali::Workspace &workspace, Draw draw) const {
    auto &output = workspace.Output<dali::CPUBackend>(0);
    for (int sample = 0; sample < output.num_samples(); ++sample) {
      dali::Philox4x32_10 start = GetSampleRNG(sample);
      T *values = output.mutable_tensor<T>(sample);
      for (int64_t index = 0; index < shape_.num_elements(); ++index) {
        dali::Philox4x32_10 generator = start;
        generator.skipahead(index * dali::rng::kSkipaheadPerElement);
        values[index] = draw(generator);
      }
    }
  }

 private:
  dali::TensorShape<> shape_;
  dali::DALIDataType type_;
};

class Uniform : public Drawing {
 public:
  explicit Uniform(const dali::OpSpec &spec) : Drawing(spec, type_of(spec)) {
    if (spec.TryGetRepeatedArgument(values_, "values") && values_.empty())
      refuse("Expected at least one of `values`.");
  }

  void RunImpl(dali::Workspace &workspace) override {
    using namespace dali::random;
    if (type_of(spec_) == DALI_FLOAT64)
      return fill<double>(workspace, uniform_real_dist<double>(0, 1));
    if (values_.empty()) return fill<float>(workspace, uniform_real_dist<float>(0, 1));
    fill<int32_t>(workspace, uniform_discrete_dist<int32_t>(values_.data(), values_.size()));
  }

 private:
  static dali::DALIDataType type_of(const dali::OpSpec &spec) {
    if (spec.HasArgument("values")) return DALI_INT32;
    return spec.GetArgument<bool>("in_double") ? DALI_FLOAT64 : DALI_FLOAT;
  }

  std::vector<int32_t> values_;
};

class CoinFlip : public Drawing {
 public:
  explicit CoinFlip(const dali::OpSpec &spec)
      : Drawing(spec, DALI_INT32), probability_(spec.GetArgument<float>("probability")) {
    if (!(probability_ >= 0 && probability_ <= 1))
      refuse("`probability` is ", probability_, "; expected 0 to 1.");
  }

  void RunImpl(dali::Workspace &workspace) override {
    fill<int32_t>(workspace, dali::random::bernoulli_dist(probability_));
  }

 private:
  float probability_;
};

class Beta : public Drawing {
 public:
  explicit Beta(const dali::OpSpec &spec)
      : Drawing(spec, DALI_FLOAT), alpha_(spec.GetArgument<float>("alpha")) {
    if (!(alpha_ > 0 && is_finite(alpha_)))
      refuse("`alpha` is ", alpha_, "; expected a positive float32.");
  }

  void RunImpl(dali::Workspace &workspace) override {
    dali::Philox4x32_10 generator = GetSampleRNG(0);
    float share = dali::BetaDistributionImpl<float>(alpha_, alpha_).Generate(generator);
    auto &output = workspace.Output<dali::CPUBackend>(0);
    for (int sample = 0; sample < output.num_samples(); ++sample)
      *output.mutable_tensor<float>(sample) = share;
  }

 private:
  float alpha_;
};

}  // namespace dali_norm::draws

namespace dali {

DALI_SCHEMA(plugin__norm_stages__Uniform)
    .DocStr("Float32 values from 0 to below 1, or else some of `values`.")
    .NumInput(0)
    .NumOutput(1)
    .AddRandomSeedArg()
    .AddArg("count", "How many for each sample.", DALI_INT32)
    .AddOptionalArg("in_double", "Gives float64 in place of float32.", false)
    .AddOptionalArg<std::vector<int>>("values", "All equally likely, in int32.", nullptr);

DALI_SCHEMA(plugin__norm_stages__CoinFlip)
    .DocStr("0 or 1 for each sample, in int32.")
    .NumInput(0)
    .NumOutput(1)
    .AddRandomSeedArg()
    .AddArg("probability", "Of a 1.", DALI_FLOAT);

DALI_SCHEMA(plugin__norm_stages__Beta)
    .DocStr("One value from Beta(alpha, alpha), which all samples of the batch get.")
    .NumInput(0)
    .NumOutput(1)
    .AddRandomSeedArg()
    .AddArg("alpha", "Both parameters of the distribution.", DALI_FLOAT);

DALI_REGISTER_OPERATOR(plugin__norm_stages__Uniform, dali_norm::draws::Uniform, CPU);
DALI_REGISTER_OPERATOR(plugin__norm_stages__CoinFlip, dali_norm::draws::CoinFlip, CPU);
DALI_REGISTER_OPERATOR(plugin__norm_stages__Beta, dali_norm::draws::Beta, CPU);

}  // namespace dali
