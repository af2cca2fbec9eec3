// Serves the pipelines' Read. DALI's own operator waits on a pipe, and cannot see a file change.
#include "files/file.h"
#include "operators/stages/requests.h"

namespace dali_norm {

class ReadFiles : public dali::StatelessOperator<dali::CPUBackend> {
 public:
  explicit ReadFiles(const dali::OpSpec &spec)
      : StatelessOperator(spec), few_threads_(spec.GetArgument<int>("few_threads")) {
    if (few_threads_ < 1) refuse("`few_threads` is ", few_threads_, "; expected 1 or more.");
  }

  bool SetupImpl(std::vector<dali::OutputDesc> &outputs,
                 const dali::Workspace &workspace) override {
    Batch names = Batch::input(workspace, 0);
    outputs.assign(1, {dali::TensorListShape<>(names.size(), 1), DALI_UINT8});
    bool are_paths = names.type() == DALI_UINT8;
    share_out(workspace.GetThreadPool(), are_paths ? few_threads_ : 1, names.size(),
              [&](int sample) {
                outputs[0].shape.tensor_shape_span(sample)[0] =
                    are_paths ? opened(names, sample).size() : request_of(names, sample).size;
              });
    return true;
  }

  using StatelessOperator::RunImpl;
  void RunImpl(dali::Workspace &workspace) override {
    Batch names = Batch::input(workspace, 0), outputs(workspace.Output<dali::CPUBackend>(0));
    // All the threads, to hide a network's latency.
    dali::ThreadPool &pool = workspace.GetThreadPool();
    share_out(pool, pool.NumThreads(), names.size(), [&](int sample) {
      opened(names, sample)
          .read(0, outputs.shape(sample)[0], pointer_to<char>(outputs.address(sample)));
    });
  }

 private:
  static files::File opened(const Batch &names, int sample) {
    if (names.type() != DALI_UINT8) return files::File(request_of(names, sample));
    const char *path = pointer_to<const char>(names.address(sample));
    return files::File(std::string(path, volume(names.shape(sample))).c_str());
  }

  int few_threads_;
};

}  // namespace dali_norm

namespace dali {

DALI_SCHEMA(plugin__norm_stages__ReadFiles)
    .DocStr("The bytes of the files at the given paths, or of those in the loader's requests.")
    .NumInput(1)
    .NumOutput(1)
    .AddArg("few_threads", "How many threads find the sizes of files given by path.", DALI_INT32);

DALI_REGISTER_OPERATOR(plugin__norm_stages__ReadFiles, dali_norm::ReadFiles, CPU);

}  // namespace dali
