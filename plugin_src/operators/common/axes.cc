#include "operators/common/axes.h"

namespace dali_norm {

unsigned axes_named(std::string_view names, std::string_view layout) {
  unsigned axes = 0;
  for (size_t axis = 0; axis < layout.size(); ++axis) {
    if (names.find(layout[axis]) != names.npos) axes |= 1u << axis;
  }
  return axes;
}

int channel_axis(std::string_view layout, int rank) {
  if (layout.empty()) return rank - 1;
  size_t axis = layout.find('C');
  return axis == layout.npos ? kNoAxis : int(axis);
}

AxesArgument::AxesArgument(const dali::OpSpec &spec) {
  for (const char *name : {"axes", "axis_names", "axis_mask"}) {
    if (!spec.HasArgument(name)) continue;
    if (!name_.empty())
      refuse("`", name_, "` and `", name, "` were both given; expected only one.");
    name_ = name;
  }
  if (name_ == "axes") {
    indices_ = spec.GetRepeatedArgument<int64_t>("axes");
  } else if (name_ == "axis_names") {
    names_ = spec.GetArgument<std::string>("axis_names");
  } else if (name_ == "axis_mask") {
    int64_t mask = spec.GetArgument<int64_t>("axis_mask");
    if (mask < 0) refuse("`axis_mask` is ", mask, "; expected a positive number.");
    for (int axis = 0; mask; ++axis, mask >>= 1) {
      if (mask & 1) indices_.push_back(axis);
    }
  }
  if (!name_.empty() && indices_.empty() && names_.empty()) {
    refuse("`", name_, "` selects no axis; expected at least one.");
  }
}

std::optional<unsigned> AxesArgument::resolve(const std::string &layout, int rank) const {
  if (name_.empty()) return {};
  unsigned axes = 0;
  auto add = [&](int64_t axis) {
    if (axes >> axis & 1) refuse("`", name_, "` selects axis ", axis, " twice; expected it once.");
    axes |= 1u << axis;
  };
  for (int64_t axis : indices_) {
    if (axis < -rank || axis >= rank) {
      refuse("`", name_, "` selects axis ", axis,
             "; expected an axis of the input, which has rank ", rank, ".");
    }
    add(axis < 0 ? axis + rank : axis);
  }
  for (char name : names_) {
    if (layout.find(name) == layout.npos) {
      // One byte of a longer character is not text.
      std::string shown = name & 0x80 ? names_ : std::string(1, name);
      refuse("`axis_names` has '", shown, "'; expected an axis of the input's layout, which is '",
             layout, "'.");
    }
    add(layout.find(name));
  }
  return axes;
}

void check_poolable(Shape first, int first_sample, Shape shape, int sample, unsigned reduced) {
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (reduced >> axis & 1 || shape[axis] == first[axis]) continue;
    refuse("Cannot pool the `batch`: sample ", sample, " has shape ", to_text(shape),
           " and sample ", first_sample, " has ", to_text(first),
           "; expected equal extents along axis ", axis, ", which is not reduced.");
  }
}

}  // namespace dali_norm
