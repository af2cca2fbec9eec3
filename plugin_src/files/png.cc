#include <bit>
#include <csetjmp>
#include <cstdint>
#include <cstring>

#include "files/codecs.h"

namespace dali_norm::files {
namespace {

struct Png {
  using Report = void(void *, const char *);
  using Setting = void(void *);

  void *library;
  const char *(*version)(void *) = Symbol{library, "png_get_libpng_ver"};
  void *(*create)(const char *, void *, Report *, Report *) = Symbol{library,
                                                                     "png_create_read_struct"};
  void *(*create_info)(void *) = Symbol{library, "png_create_info_struct"};
  void (*destroy)(void **, void **, void **) = Symbol{library, "png_destroy_read_struct"};
  void (*set_reader)(void *, void *, void (*)(void *, char *, size_t)) = Symbol{library,
                                                                                "png_set_read_fn"};
  void (*keep_chunks)(void *, int, const void *, int) = Symbol{library,
                                                               "png_set_keep_unknown_chunks"};
  void (*read_info)(void *, void *) = Symbol{library, "png_read_info"};
  Setting *unpack = Symbol{library, "png_set_packing"};
  Setting *swap = Symbol{library, "png_set_swap"};
  Setting *expand = Symbol{library, "png_set_expand"};
  Setting *strip_alpha = Symbol{library, "png_set_strip_alpha"};
  Setting *grey_to_rgb = Symbol{library, "png_set_gray_to_rgb"};
  int (*count_passes)(void *) = Symbol{library, "png_set_interlace_handling"};
  void (*update_info)(void *, void *) = Symbol{library, "png_read_update_info"};
  size_t (*row_bytes)(void *, void *) = Symbol{library, "png_get_rowbytes"};
  uint32_t (*height)(void *, void *) = Symbol{library, "png_get_image_height"};
  void (*read_row)(void *, char *, char *) = Symbol{library, "png_read_row"};
};

thread_local std::jmp_buf failure;
thread_local Bytes unread;

void fail(void *, const char *) { std::longjmp(failure, 1); }

void read(void *, char *target, size_t count) {
  if (count > unread.size()) fail(nullptr, nullptr);
  std::memcpy(target, unread.data(), count);
  unread = unread.subspan(count);
}

// Nothing here may need a destructor, as an error jumps.
bool read_rows(const Png &png, void *reader, void *info, bool as_rgb, std::span<char> output) {
  if (setjmp(failure)) return false;
  png.set_reader(reader, nullptr, read);
  constexpr int kNever = 1, kAllButThePixels = -1;
  png.keep_chunks(reader, kNever, nullptr, kAllButThePixels);
  png.read_info(reader, info);
  if (as_rgb) png.expand(reader), png.strip_alpha(reader), png.grey_to_rgb(reader);
  png.unpack(reader);
  if (std::endian::native == std::endian::little) png.swap(reader);
  int passes = png.count_passes(reader);
  png.update_info(reader, info);
  size_t stride = png.row_bytes(reader, info);
  if (stride * png.height(reader, info) != output.size()) return false;
  for (int pass = 0; pass < passes; ++pass) {
    for (size_t at = 0; at < output.size(); at += stride)
      png.read_row(reader, &output[at], nullptr);
  }
  return true;
}

}  // namespace

bool decode_png(void *library, Bytes file, bool as_rgb, std::span<char> output) {
  static const Png png{library};
  void *reader = png.create(png.version(nullptr), nullptr, fail, [](void *, const char *) {});
  void *info = png.create_info(reader);
  unread = file;
  bool is_whole = info && read_rows(png, reader, info, as_rgb, output);
  png.destroy(&reader, &info, nullptr);
  return is_whole;
}

}  // namespace dali_norm::files
