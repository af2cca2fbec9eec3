#include "files/file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <stdexcept>
#include <string>
#include <system_error>

namespace dali_norm::files {

File::File(const char *path) { open(path, nullptr); }

File::File(const Request &request) {
  if (request.place != Place::kMemory) {
    std::string path = pointer_to<const char>(request.file);
    if (request.folder && path[0] != '/') path.insert(0, pointer_to<const char>(request.folder));
    open(path.c_str(), &request);
  } else {
    content_ = pointer_to<const char>(request.file), size_ = request.size;
  }
}

File::~File() {
  if (descriptor_ >= 0) close(descriptor_);
}

void File::open(const char *path, const Request *request) {
  // Opening a pipe would otherwise wait.
  descriptor_ = ::open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor_ < 0)
    throw std::system_error(errno, std::generic_category(), "Cannot open a file");
  struct stat status{};
  bool is_regular = fstat(descriptor_, &status) == 0 && S_ISREG(status.st_mode);
  __int128 time = __int128(status.st_mtim.tv_sec) * 1'000'000'000 + status.st_mtim.tv_nsec;
  size_ = status.st_size;
  if (request && request->place == Place::kMember)
    start_ = request->start, size_ = lesser(size_ - start_, request->size);
  if (is_regular && (!request || (request->size == size_ && request->nanoseconds == int64_t(time))))
    return;
  close(descriptor_);
  throw std::runtime_error(is_regular ? "A file has changed since it was scanned."
                                      : "A path is not that of a regular file.");
}

void File::read(int64_t offset, int64_t bytes, void *target) const {
  if (offset < 0 || offset + bytes > size_) throw std::runtime_error("A file is too short.");
  if (content_) {
    std::memcpy(target, content_ + offset, bytes);
    return;
  }
  for (int64_t done = 0; done < bytes;) {
    ssize_t count = pread(descriptor_, static_cast<char *>(target) + done, bytes - done,
                          start_ + offset + done);
    if (count > 0) {
      done += count;
    } else if (count == 0 || errno != EINTR) {
      throw std::runtime_error("A file cannot be read to its end.");
    }
  }
}

}  // namespace dali_norm::files
