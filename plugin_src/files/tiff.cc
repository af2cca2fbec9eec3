#include <algorithm>
#include <cstdarg>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <memory>
#include <vector>

#include "files/codecs.h"

namespace dali_norm::files {
namespace {

enum Tag : uint32_t { kWidth = 256, kHeight = 257, kTileWidth = 322, kTileHeight = 323 };

struct Input {
  Bytes file;
  uint64_t position = 0;
  bool has_failed = false;

  static int64_t read(Input *input, void *target, int64_t count) {
    uint64_t first = std::min<uint64_t>(input->position, input->file.size());
    count = std::min<uint64_t>(count, input->file.size() - first);
    std::memcpy(target, input->file.data() + first, count);
    input->position += count;
    return count;
  }
  static uint64_t seek(Input *input, uint64_t offset, int whence) {
    uint64_t base = whence == SEEK_SET ? 0 : whence == SEEK_CUR ? input->position : size(input);
    return input->position = base + offset;
  }
  static uint64_t size(Input *input) { return input->file.size(); }
  static int map(Input *input, const void **base, uint64_t *bytes) {
    *base = input->file.data(), *bytes = size(input);
    return 1;
  }
  static void unmap(Input *, void *, uint64_t) {}
  static int close(Input *) { return 0; }
  // Returning 1 keeps the message from being printed.
  static int report(void *, Input *input, const char *, const char *, va_list) {
    if (input) input->has_failed = true;
    return 1;
  }
};

struct Tiff {
  using SetHandler = void(void *, decltype(&Input::report), Input *);
  using ReadPart = int64_t(void *, uint32_t, void *, int64_t);

  void *library;
  void *(*new_options)() = Symbol{library, "TIFFOpenOptionsAlloc"};
  void (*free_options)(void *) = Symbol{library, "TIFFOpenOptionsFree"};
  SetHandler *on_error = Symbol{library, "TIFFOpenOptionsSetErrorHandlerExtR"};
  SetHandler *on_warning = Symbol{library, "TIFFOpenOptionsSetWarningHandlerExtR"};
  void *(*open)(const char *, const char *, Input *, decltype(&Input::read), decltype(&Input::read),
                decltype(&Input::seek), decltype(&Input::close), decltype(&Input::size),
                decltype(&Input::map), decltype(&Input::unmap),
                void *) = Symbol{library, "TIFFClientOpenExt"};
  void (*close)(void *) = Symbol{library, "TIFFClose"};
  int (*get)(void *, uint32_t, ...) = Symbol{library, "TIFFGetField"};
  int (*is_tiled)(void *) = Symbol{library, "TIFFIsTiled"};
  uint32_t (*strips)(void *) = Symbol{library, "TIFFNumberOfStrips"};
  uint32_t (*tiles)(void *) = Symbol{library, "TIFFNumberOfTiles"};
  int64_t (*tile_bytes)(void *) = Symbol{library, "TIFFTileSize"};
  ReadPart *read_strip = Symbol{library, "TIFFReadEncodedStrip"};
  ReadPart *read_tile = Symbol{library, "TIFFReadEncodedTile"};
};

bool read_strips(const Tiff &tiff, void *page, std::span<char> output) {
  for (uint32_t strip = 0; strip < tiff.strips(page); ++strip) {
    int64_t bytes =
        output.empty() ? -1 : tiff.read_strip(page, strip, output.data(), output.size());
    if (bytes <= 0) return false;
    output = output.subspan(bytes);
  }
  return output.empty();
}

bool read_tiles(const Tiff &tiff, void *page, std::span<char> output) {
  auto field = [&](Tag tag) -> uint64_t {
    uint32_t value = 0;
    return tiff.get(page, tag, &value), value;
  };
  uint64_t width = field(kWidth), height = field(kHeight);
  uint64_t columns = field(kTileWidth), rows = field(kTileHeight);
  if (width == 0 || height == 0 || columns == 0 || rows == 0) return false;
  uint64_t across = (width + columns - 1) / columns, down = (height + rows - 1) / rows;
  uint64_t pixel = tiff.tile_bytes(page) / (rows * columns),
           planes = tiff.tiles(page) / (across * down);
  if (static_cast<unsigned __int128>(planes * pixel) * height * width != output.size())
    return false;
  if (rows * columns * pixel > std::max<uint64_t>(4 * output.size(), 64 << 20))
    return false;  // damage
  std::vector<char> tile(rows * columns * pixel);
  for (uint64_t index = 0; index < planes * down * across; ++index) {
    if (tiff.read_tile(page, index, tile.data(), tile.size()) != std::ssize(tile)) return false;
    uint64_t plane = index / (down * across);
    uint64_t top = index / across % down * rows, left = index % across * columns;
    for (uint64_t row = 0; row < std::min(rows, height - top); ++row) {
      std::memcpy(&output[((plane * height + top + row) * width + left) * pixel],
                  &tile[row * columns * pixel], std::min(columns, width - left) * pixel);
    }
  }
  return true;
}

}  // namespace

bool decode_tiff(void *library, Bytes file, std::span<char> output) {
  static const Tiff tiff{library};
  Input input{file};
  std::unique_ptr<void, void (*)(void *)> options(tiff.new_options(), tiff.free_options);
  if (!options) return false;
  tiff.on_error(options.get(), Input::report, &input);
  tiff.on_warning(options.get(), Input::report, nullptr);
  std::unique_ptr<void, void (*)(void *)> page(
      tiff.open("", "rc", &input, Input::read, Input::read, Input::seek, Input::close, Input::size,
                Input::map, Input::unmap, options.get()),
      tiff.close);
  input.has_failed = false;  // an odd tag harms no pixel
  return page && (tiff.is_tiled(page.get()) ? read_tiles : read_strips)(tiff, page.get(), output) &&
         !input.has_failed;
}

}  // namespace dali_norm::files
