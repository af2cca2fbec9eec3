// A file, a member of one, or content in memory. None is mapped: one that shrank would end the
// process.
#pragma once

#include "files/request.h"

namespace dali_norm::files {

class File {
 public:
  explicit File(const char *path);
  // Refuses a file that has changed.
  explicit File(const Request &request);
  File(const File &) = delete;
  ~File();

  int64_t size() const { return size_; }
  // Null for a file on disk.
  const char *content() const { return content_; }
  void read(int64_t offset, int64_t bytes, void *target) const;

 private:
  void open(const char *path, const Request *request);

  int descriptor_ = -1;
  const char *content_ = nullptr;
  int64_t start_ = 0, size_ = 0;
};

}  // namespace dali_norm::files
