#include "files/codecs.h"

namespace dali_norm::files {
namespace {

struct Deflate {
  void *library;
  void *(*create)() = Symbol{library, "libdeflate_alloc_decompressor"};
  void (*destroy)(void *) = Symbol{library, "libdeflate_free_decompressor"};
  int (*decompress)(void *, const void *, size_t, void *, size_t, size_t *) = Symbol{
      library, "libdeflate_gzip_decompress"};
};

}  // namespace

bool decode_gzip(void *library, Bytes file, std::span<char> output) {
  static const Deflate deflate{library};
  void *state = deflate.create();
  bool is_whole = state && deflate.decompress(state, file.data(), file.size(), output.data(),
                                              output.size(), nullptr) == 0;
  deflate.destroy(state);
  return is_whole;
}

}  // namespace dali_norm::files
