// Serves RandomAffine, and DecodeArray's orientation and spacing.
#include "operators/stages/warp.h"

#include "operators/stages/stage_operator.h"

namespace dali_norm::warp {

template <typename Backend>
class WarpOperator : public StageOperator<Backend> {
 public:
  explicit WarpOperator(const dali::OpSpec &spec)
      : StageOperator<Backend>(spec),
        filter_(filter_named(spec.GetArgument<std::string>("interpolation"))),
        to_float_(spec.GetArgument<bool>("to_float")),
        has_border_(spec.GetArgument<bool>("has_border")),
        fills_(spec.GetRepeatedArgument<float>("fill")),
        paddings_(spec.GetRepeatedArgument<float>("padding")),
        sides_(spec.GetRepeatedArgument<int>("window")) {
    if (!sides_.empty() && spec.NumRegularInput() != 3) refuse("A `window` needs its start.");
  }

 private:
  static constexpr double kFarthest = 1 << 30;

  static Filter filter_named(const std::string &name) {
    if (name != "nearest" && name != "bilinear" && name != "bicubic")
      refuse("`interpolation` is '", name, "'; expected 'nearest', 'bilinear' or 'bicubic'.");
    return name == "nearest" ? Filter::kNearest
                             : (name == "bilinear" ? Filter::kBilinear : Filter::kBicubic);
  }

  dali::OutputDesc describe(const dali::Workspace &workspace, const Batch &samples) const override {
    dali::OutputDesc output{samples.shapes(), to_float_ ? DALI_FLOAT : samples.type()};
    for (int sample = 0; workspace.NumInput() == 3 && sample < samples.size(); ++sample) {
      SpatialAxes axes(samples.layout());
      if (!sides_.empty() && std::ssize(sides_) != axes.count)
        refuse("Expected ", axes.count, " sides in `window`.");
      const int64_t *given = values_in<int64_t>(workspace, 2, sample, axes.count);
      for (int axis = 0; axis < axes.count; ++axis) {
        int64_t side = sides_.empty() ? given[axis] : sides_[axis];
        if (side < 0 || side > kFarthest) refuse("A side is ", side, "; expected 0 to 2^30.");
        output.shape.tensor_shape_span(sample)[axes.first + axis] = side;
      }
    }
    return output;
  }

  Warp warp_of(const dali::Workspace &workspace, const Batch &samples, const Batch &outputs,
               int sample) const {
    SpatialAxes axes(samples.layout());
    Warp warp{samples.address(sample), outputs.address(sample), axes.of(samples.shape(sample)),
              axes.of(outputs.shape(sample))};
    if (volume(outputs.shape(sample)) == 0) return {};
    int64_t channels = warp.source.outer * warp.source.inner, start[3] = {};
    for (int64_t count : {fills_.size(), paddings_.size()}) {
      if (count != 1 && count != channels)
        refuse("`fill` has ", count, " numbers; expected 1, or ", channels, " channels'.");
    }
    if (has_border_ && warp.source.volume_size() == 0) refuse("An empty sample has no border.");
    if (!sides_.empty())
      std::copy_n(values_in<int64_t>(workspace, 2, sample, axes.count), axes.count,
                  start + 3 - axes.count);
    if (axes.count == 2 && sides_.empty() && Batch::input(workspace, 1).type() == DALI_FLOAT) {
      std::copy_n(values_in<float>(workspace, 1, sample, 8), 8, warp.homography);
      std::copy_n(warp.target.sides, 3, warp.end);
      warp.is_projective = true, warp.selects = filter_ == Filter::kNearest;
      return warp;
    }
    const double *matrix = values_in<double>(workspace, 1, sample, 12);
    int64_t fractions = 0;
    for (int axis = 0; axis < 3; ++axis) {
      const double *row = matrix + 4 * axis;
      double reach = fabs(row[3]);
      for (int other = 0; other < 3; ++other)
        reach += fabs(row[other]) * (fabs(double(start[other])) + warp.target.sides[other]);
      if (!(reach < kFarthest)) refuse("The warp reaches ", reach, " pixels; expected under 2^30.");
      int64_t *fixed = warp.matrix[axis], side = warp.target.sides[axis];
      for (int other = 0; other < 4; ++other) fractions |= fixed[other] = llrint(row[other] * kOne);
      for (int other = 0; other < 3; ++other) fixed[3] += fixed[other] * start[other];
      warp.first[axis] = clamp<int64_t>(-start[axis], 0, side);
      warp.end[axis] =
          sides_.empty() ? side : clamp<int64_t>(warp.source.sides[axis] - start[axis], 0, side);
    }
    warp.selects = filter_ == Filter::kNearest || fractions % kOne == 0;
    return warp;
  }

  void run(dali::Workspace &workspace, const Batch &samples, const Batch &outputs) const override {
    std::vector<Warp> warps;
    for (int sample = 0; sample < samples.size(); ++sample)
      warps.push_back(warp_of(workspace, samples, outputs, sample));
    Style style{filter_,
                data_type(samples.type(), "x"),
                SpatialAxes(samples.layout()).count,
                to_float_,
                has_border_,
                address_of(fills_.data()),
                address_of(paddings_.data()),
                int(fills_.size()),
                int(paddings_.size())};
    if constexpr (StageOperator<Backend>::kOnGpu) {
      ScratchpadContext context(workspace.stream(), {});
      std::vector<float> both = fills_;
      both.insert(both.end(), paddings_.begin(), paddings_.end());
      style.fills = address_of(context.upload(both.data(), both.size()));
      style.paddings = style.fills + fills_.size() * sizeof(float);
      gpu::check(launch(warps, context.upload(warps.data(), warps.size()), style, context.stream));
    } else {
      auto rows = [&](int sample) {
        return warps[sample].target.sides[0] * warps[sample].target.sides[1];
      };
      in_runs(workspace, samples.size(), rows, [&](int sample, int first, int end) {
        visit_style(style, [&](auto taps, auto rank) {
          visit_type(style.type, [&]<typename T>(T) {
            warps[sample].selects ? write_rows<T, 1, rank>(warps[sample], style, first, end)
                                  : write_rows<T, taps, rank>(warps[sample], style, first, end);
          });
        });
      });
    }
  }

  template <typename T, int kTaps, int kRank>
  static void write_rows(const Warp warp, const Style style, int first, int end) {
    const int *sides = warp.target.sides;
    for (int row = first; row < end; ++row) {
      for (int x = 0, z = row / sides[1], y = row % sides[1]; x < sides[2]; ++x)
        write_voxel<T, kTaps, kRank>(warp, style, z, y, x);
    }
  }

  Filter filter_;
  bool to_float_, has_border_;
  std::vector<float> fills_, paddings_;
  std::vector<int> sides_;
};

}  // namespace dali_norm::warp

namespace dali {

DALI_SCHEMA(plugin__norm_stages__Warp)
    .DocStr(
        "An affine warp of images or volumes. The second input is a float64 matrix of 3 x 4, from "
        "an output's indices along D, H and W to the source's, or else Pillow's 8 coefficients of "
        "a perspective in float32. A third has the output's sides in "
        "int64, or else the start of `window`.")
    .NumInput(2, 3)
    .InputDevice(1, 3, InputDevice::CPU)
    .NumOutput(1)
    .AddArg("interpolation", "nearest, bilinear or bicubic.", DALI_STRING)
    .AddOptionalArg("to_float", "Gives float32, and not the input's type.", false)
    .AddOptionalArg("has_border", "Repeats the edge in place of `fill`. Ties go to even.", false)
    .AddOptionalArg("fill", "Outside the source: one value, or one for each channel.",
                    std::vector<float>{0})
    .AddOptionalArg("window", "The sides of the part to compute.", std::vector<int>{})
    .AddOptionalArg("padding", "As `fill`, where that part overhangs.", std::vector<float>{0});

DALI_REGISTER_OPERATOR(plugin__norm_stages__Warp, dali_norm::warp::WarpOperator<CPUBackend>, CPU);
DALI_REGISTER_OPERATOR(plugin__norm_stages__Warp, dali_norm::warp::WarpOperator<GPUBackend>, GPU);

}  // namespace dali
