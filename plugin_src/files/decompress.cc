// Called by the loader's threads, which hold no GIL meanwhile and run ahead of the graph.
#include <atomic>
#include <memory>

#include "files/codecs.h"
#include "files/file.h"

namespace dali_norm::files {
namespace {

bool decompress(const Request &request, void *library, std::span<char> output) try {
  File file(request);
  auto content = std::make_unique_for_overwrite<char[]>(file.size());
  file.read(0, file.size(), content.get());
  Bytes bytes(content.get(), file.size());
  switch (request.codec) {
    case Codec::kGzip: return decode_gzip(library, bytes, output);
    case Codec::kTiff: return decode_tiff(library, bytes, output);
    default: return decode_png(library, bytes, request.codec == Codec::kPngAsRgb, output);
  }
} catch (const std::exception &) {
  return false;  // the caller looks at the file, and finds the reason
}

}  // namespace

struct Task {
  Request *request;
  char *output;
  void *library;
};

// Threads take tasks by counting `taken` up. A request that succeeds becomes one for its raw bytes.
DN_EXPORT void dali_norm_decompress(const Task *tasks, int64_t count, int64_t *taken) {
  for (int64_t index; (index = std::atomic_ref(*taken)++) < count;) {
    auto [request, output, library] = tasks[index];
    if (!decompress(*request, library, {output, size_t(request->bytes)})) continue;
    request->file = address_of(output), request->place = Place::kMemory;
    request->size = request->bytes, request->codec = Codec::kRaw;
  }
}

}  // namespace dali_norm::files
