// Gives the loader's graph the values of uncompressed files, and of those that its threads decoded.
#include "files/blocks.h"
#include "operators/stages/requests.h"

namespace dali_norm {

class ReadValues : public dali::StatelessOperator<dali::CPUBackend> {
 public:
  explicit ReadValues(const dali::OpSpec &spec)
      : StatelessOperator(spec),
        type_(spec.GetArgument<dali::DALIDataType>("dtype")),
        layout_(spec.GetArgument<dali::TensorLayout>("layout")),
        axes_(spec.GetRepeatedArgument<int>("axes")),
        sides_(spec.GetRepeatedArgument<int>("sides")),
        fill_(spec.GetArgument<int>("fill")),
        conversion_{data_type(type_, "dtype")} {
    for (int key : spec.GetRepeatedArgument<int>("keys")) conversion_.keys.push_back(key);
    for (int id : spec.GetRepeatedArgument<int>("ids")) conversion_.ids.push_back(id);
    bool are_axes =
        std::ranges::all_of(axes_, [&](int axis) { return axis >= 0 && axis < layout_.size(); });
    if (layout_.size() > files::Request::kAxes || !are_axes || axes_.size() != sides_.size() ||
        axes_.empty() != (spec.NumRegularInput() == 1) ||
        conversion_.keys.size() != conversion_.ids.size())
      refuse("Expected a side and a start for each of `axes`, and an id for each key.");
  }

  bool SetupImpl(std::vector<dali::OutputDesc> &outputs,
                 const dali::Workspace &workspace) override {
    Batch requests = Batch::input(workspace, 0);
    outputs.assign(1, {dali::TensorListShape<>(requests.size(), layout_.size()), type_});
    for (int sample = 0; sample < requests.size(); ++sample) {
      int64_t *shape = outputs[0].shape.tensor_shape_span(sample).data();
      std::copy_n(request_of(requests, sample).shape, layout_.size(), shape);
      for (size_t index = 0; index < axes_.size(); ++index) shape[axes_[index]] = sides_[index];
    }
    return true;
  }

  using StatelessOperator::RunImpl;
  void RunImpl(dali::Workspace &workspace) override {
    workspace.Output<dali::CPUBackend>(0).SetLayout(layout_);
    Batch requests = Batch::input(workspace, 0), outputs(workspace.Output<dali::CPUBackend>(0));
    std::vector<files::Block> blocks;
    std::vector<int> overhanging;
    int64_t filled_bytes = 0;
    for (int sample = 0; sample < requests.size(); ++sample) {
      Shape shape = outputs.shape(sample);
      if (add_blocks(request_of(requests, sample), start_of(workspace, sample), shape,
                     outputs.address(sample), conversion_.type, blocks))
        continue;
      overhanging.push_back(sample), filled_bytes += volume(shape) * size_of(conversion_.type);
    }
    dali::ThreadPool &pool = workspace.GetThreadPool();
    share_out(pool, threads_for(pool, filled_bytes), overhanging.size(), [&](int index) {
      visit_type(conversion_.type, [&]<typename T>(T) {
        std::fill_n(pointer_to<T>(outputs.address(overhanging[index])),
                    volume(outputs.shape(overhanging[index])), narrow<T>(double(fill_)));
      });
    });
    bool reads = std::ranges::any_of(
        blocks, [](auto &block) { return block.request->place != files::Place::kMemory; });
    int64_t bytes = outputs.shapes().num_elements() * size_of(conversion_.type);
    share_out(pool, reads ? pool.NumThreads() : threads_for(pool, bytes), blocks.size(),
              [&](int64_t index) { copy_block(blocks[index], conversion_); });
  }

 private:
  // Waking a thread costs as much as copying this.
  static int threads_for(dali::ThreadPool &pool, int64_t bytes) {
    return lesser<int64_t>(pool.NumThreads(), bytes / (512 << 10));
  }

  std::array<int64_t, files::Request::kAxes> start_of(const dali::Workspace &workspace,
                                                      int sample) const {
    std::array<int64_t, files::Request::kAxes> start{};
    if (axes_.empty()) return start;
    Batch starts = Batch::input(workspace, 1);
    if (starts.type() != DALI_INT64 || volume(starts.shape(sample)) != std::ssize(axes_))
      refuse("Expected an int64 start for each of `axes`.");
    for (size_t index = 0; index < axes_.size(); ++index)
      start[axes_[index]] = pointer_to<const int64_t>(starts.address(sample))[index];
    return start;
  }

  dali::DALIDataType type_;
  dali::TensorLayout layout_;
  std::vector<int> axes_, sides_;
  int fill_;
  files::Conversion conversion_;
};

}  // namespace dali_norm

namespace dali {

DALI_SCHEMA(plugin__norm_stages__ReadValues)
    .DocStr(
        "The samples in the loader's requests, or windows of them, whose starts are the second "
        "input. For internal use.")
    .NumInput(1, 2)
    .NumOutput(1)
    .Unserializable()
    .AddArg("dtype", "Output type.", DALI_DATA_TYPE)
    .AddArg("layout", "Output layout.", DALI_TENSOR_LAYOUT)
    .AddOptionalArg("axes", "Those of the window.", std::vector<int>{})
    .AddOptionalArg("sides", "The window's.", std::vector<int>{})
    .AddOptionalArg("fill", "Of the window outside the sample.", 0)
    .AddOptionalArg("keys", "A mask's stored values that have other ids, in ascending order.",
                    std::vector<int>{})
    .AddOptionalArg("ids", "Their ids.", std::vector<int>{});

DALI_REGISTER_OPERATOR(plugin__norm_stages__ReadValues, dali_norm::ReadValues, CPU);

}  // namespace dali
