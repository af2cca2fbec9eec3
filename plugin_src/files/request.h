// What the loader asks for one field of one sample. pipelines/sources/requests.py writes it.
#pragma once

#include "core/types.h"

namespace dali_norm::files {

enum class Codec : int64_t { kNone, kRaw, kGzip, kPng, kPngAsRgb, kTiff, kBaselineJpeg };

enum class Place : int64_t { kMemory, kFile, kMember };

struct Request {
  static constexpr int kAxes = 6;

  Address file;  // its path, or else its content
  Place place;
  Address folder;             // what goes before a relative path, if anything
  int64_t start;              // of a member
  int64_t size, nanoseconds;  // that it must still have. A member has its archive's time
  // The codec gives that many bytes, and the sample is a strided view of them.
  Codec codec;
  int64_t bytes, type, is_swapped, offset;
  int64_t shape[kAxes], strides[kAxes];
  int64_t needs_ids;    // its values are a mask's as stored
  int64_t orientation;  // EXIF's
  int64_t dali_decodes;
  // In a float32 output a value is `slope * stored + intercept`, or NaN if that is `nodata`.
  double slope, intercept, nodata;

  bool changes_values() const { return slope != 1 || intercept != 0 || nodata == nodata; }
};

}  // namespace dali_norm::files
