// torchvision's statistics on undivided pixels give values near 1000, and nothing else complains.
#pragma once

#include "operators/common/argument.h"

namespace dali_norm {

class UnitScaleWarning {
 public:
  void warn_once(Type input_type, const Argument &mean, const Argument &stddev) {
    if (has_warned_ || input_type != Type::kU8 || !is_unit_rgb(mean) || !is_unit_rgb(stddev))
      return;
    has_warned_ = true;
    DALI_WARN(
        "`mean` and `stddev` seem to be on the 0-1 scale, but `x` is uint8, on the 0-255 scale. "
        "Multiply both by 255.");
  }

 private:
  static bool is_unit_rgb(const Argument &parameter) {
    return parameter.floats().size() == 3 &&
           std::ranges::all_of(parameter.floats(),
                               [](float value) { return value > 0 && value < 1; });
  }

  bool has_warned_ = false;
};

}  // namespace dali_norm
