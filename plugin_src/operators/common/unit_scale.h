// torchvision's statistics on undivided pixels give values near 1000, and nothing else complains.
#pragma once

#include "operators/common/argument.h"

namespace dali_norm {

class UnitScaleWarning {
 public:
  explicit UnitScaleWarning(const dali::OpSpec &spec)
      : may_warn_(spec.GetSchema().HasArgument(kName) && spec.GetArgument<bool>(kName)) {}

  void warn_once(Type input_type, const Argument &mean, const Argument &stddev) {
    if (!may_warn_ || (input_type != Type::kU8 && input_type != Type::kU16)) return;
    may_warn_ = false;
    if (!is_unit(mean) || !is_unit(stddev)) return;
    int bits = 8 * size_of(input_type), largest = (1 << bits) - 1;
    DALI_WARN("`mean` and `stddev` seem to be on the 0-1 scale, but `x` is uint", bits,
              ", on the 0-", largest, " scale. Multiply both by ", largest,
              ", or pass unit_scale_warning=False.");
  }

 private:
  static constexpr const char *kName = "unit_scale_warning";

  static bool is_unit(const Argument &parameter) {
    return !parameter.floats().empty() && std::ranges::all_of(parameter.floats(), [](float value) {
      return value > 0 && value < 1;
    });
  }

  bool may_warn_;
};

}  // namespace dali_norm
