// Serves the pipelines' Read. DALI's own operator cannot tell that a file has changed.
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <system_error>

#include "dali/pipeline/operator/checkpointing/stateless_operator.h"
#include "operators/common/batch.h"

namespace dali_norm {

namespace {

// What a file must still be. With a size of 0, any file will do.
struct Stamp {
  int64_t size, nanoseconds;

  bool fits(const struct stat &status) const {
    __int128 time = __int128(status.st_mtim.tv_sec) * 1'000'000'000 + status.st_mtim.tv_nsec;
    return size == 0 || (size == status.st_size && nanoseconds == int64_t(time));
  }
};

Stamp stamp_of(const dali::Workspace &workspace, int sample) {
  if (workspace.NumInput() < 2) return {};
  Batch stamps = Batch::input(workspace, 1);
  if (stamps.type() != DALI_INT64 || volume(stamps.shape(sample)) != 2)
    refuse("Expected each file's size and time, as two int64.");
  const int64_t *values = pointer_to<const int64_t>(stamps.address(sample));
  return {values[0], values[1]};
}

void read_whole(const std::string &path, Stamp stamp, std::vector<uint8_t> &bytes) {
  // Opening a pipe would otherwise wait.
  int file = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (file < 0) throw std::system_error(errno, std::generic_category(), "Cannot open a file");
  std::unique_ptr<int, void (*)(int *)> closer(&file, [](int *file) { close(*file); });
  struct stat status;
  if (fstat(file, &status) != 0 || !S_ISREG(status.st_mode))
    throw std::runtime_error("A path is not that of a regular file.");
  if (!stamp.fits(status)) throw std::runtime_error("A file has changed since it was scanned.");
  bytes.resize(status.st_size);
  for (size_t done = 0; done < bytes.size();) {
    ssize_t count = read(file, bytes.data() + done, bytes.size() - done);
    if (count > 0) {
      done += count;
    } else if (count == 0 || errno != EINTR) {
      throw std::runtime_error("A file cannot be read to its end.");
    }
  }
}

}  // namespace

class ReadFiles : public dali::StatelessOperator<dali::CPUBackend> {
 public:
  explicit ReadFiles(const dali::OpSpec &spec)
      : StatelessOperator(spec), few_threads_(spec.GetArgument<int>("few_threads")) {
    if (few_threads_ < 1) refuse("`few_threads` is ", few_threads_, "; expected 1 or more.");
  }

  bool SetupImpl(std::vector<dali::OutputDesc> &outputs,
                 const dali::Workspace &workspace) override {
    Batch paths = Batch::input(workspace, 0);
    files_.resize(paths.size());
    // All the threads, to hide a network's latency.
    for_each_file(workspace, workspace.GetThreadPool().NumThreads(), [&](int sample) {
      const char *path = pointer_to<const char>(paths.address(sample));
      read_whole({path, path + volume(paths.shape(sample))}, stamp_of(workspace, sample),
                 files_[sample]);
    });
    outputs.assign(1, {dali::TensorListShape<>(paths.size(), 1), DALI_UINT8});
    for (int sample = 0; sample < paths.size(); ++sample)
      outputs[0].shape.tensor_shape_span(sample)[0] = files_[sample].size();
    return true;
  }

  using StatelessOperator::RunImpl;
  void RunImpl(dali::Workspace &workspace) override {
    auto &output = workspace.Output<dali::CPUBackend>(0);
    for_each_file(workspace, few_threads_, [&](int sample) {
      std::ranges::copy(files_[sample], output.mutable_tensor<uint8_t>(sample));
      if (files_[sample].capacity() > kKeptBytes) files_[sample] = std::vector<uint8_t>();
    });
  }

 private:
  static constexpr size_t kKeptBytes = 1 << 20;

  template <typename Work>
  void for_each_file(const dali::Workspace &workspace, int threads, Work work) {
    std::atomic<int> next = 0;
    for (int thread = 0; thread < threads; ++thread) {
      workspace.GetThreadPool().AddWork([&](int) {
        for (int sample = next++; sample < std::ssize(files_); sample = next++) work(sample);
      });
    }
    workspace.GetThreadPool().RunAll();
  }

  int few_threads_;
  std::vector<std::vector<uint8_t>> files_;
};

}  // namespace dali_norm

namespace dali {

DALI_SCHEMA(plugin__norm_stages__ReadFiles)
    .DocStr(
        "The bytes of the files at the given paths. A second input has the size and the time, in "
        "nanoseconds, that each must have.")
    .NumInput(1, 2)
    .NumOutput(1)
    .AddArg("few_threads", "How many threads copy what was read into the output.", DALI_INT32);

DALI_REGISTER_OPERATOR(plugin__norm_stages__ReadFiles, dali_norm::ReadFiles, CPU);

}  // namespace dali
