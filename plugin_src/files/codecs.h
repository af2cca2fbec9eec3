// Decoding by libpng, libtiff and libdeflate. Each call fills `output` exactly, or returns false.
#pragma once

#include <span>

#include "core/library.h"

namespace dali_norm::files {

using Bytes = std::span<const char>;

// Rows of the file's own channels, with a byte for each value of fewer bits; or else rows of RGB.
bool decode_png(void *library, Bytes file, bool as_rgb, std::span<char> output);
// The first page: its rows, plane after plane.
bool decode_tiff(void *library, Bytes file, std::span<char> output);
bool decode_gzip(void *library, Bytes file, std::span<char> output);

}  // namespace dali_norm::files
