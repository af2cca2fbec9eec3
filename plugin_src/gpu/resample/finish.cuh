#pragma once

#include "gpu/resample/work.h"

namespace dali_norm::gpu {

// Rounds, normalizes and stores one element of some rows: one channel of a column.
template <typename In>
struct Finish {
  using Arithmetic = ArithmeticFor<In>;

  const ResampleSample &sample;
  const ResampleSettings &settings;
  Arithmetic arithmetic;
  Standardizer common;
  Address address;  // in the first row
  int64_t row_stride;
  int top, column, channel;
  bool is_simple;  // all of it is inside the image, and has the common standardizer

  __device__ void operator()(int row, typename Arithmetic::Weight sum) const {
    In pixel = arithmetic.as_input(sum);
    Address target = address + row * row_stride;
    if (!is_simple)
      return finish_slowly(sample, settings, target, top + row, column, channel, pixel);
    if (settings.keeps_values) {
      *pointer_to<In>(target) = pixel;
    } else {
      store(target, settings.output_type, common(widen<double>(pixel)));
    }
  }

  __device__ __noinline__ static void finish_slowly(const ResampleSample &sample,
                                                    const ResampleSettings &settings,
                                                    Address target, int row, int column,
                                                    int channel, In pixel) {
    double value = sample.is_inside(row, column) ? widen<double>(pixel) : settings.fill;
    if (!settings.keeps_values) value = sample.standardizer(settings, row, column, channel)(value);
    store(target, settings.output_type, value);
  }
};

}  // namespace dali_norm::gpu
