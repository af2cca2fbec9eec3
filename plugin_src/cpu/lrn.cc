// LRN in double, on chunks that fit in the cache. Windows are summed directly, one axis at a time:
// a running sum would cancel after a large value.
#include <algorithm>
#include <vector>

#include "cpu/kernels.h"
#include "cpu/vectorized.h"

namespace dali_norm::cpu {
namespace {

constexpr int64_t kChunkElements = 4096;
constexpr int64_t kChunksPerTask = 16;

// A chunk has one index along each axis outside the split axis, a range along it, and everything
// inside it. So it is contiguous.
struct Chunking {
  int axis;
  int64_t extent, stride;  // of the split axis
  int64_t length, per_line;

  explicit Chunking(const LrnSample &sample) : axis(0) {
    while (sample.volume(axis + 1) > kChunkElements) ++axis;
    extent = sample.extent[axis];
    stride = sample.volume(axis + 1);
    length = kChunkElements / stride;
    per_line = divide_up(extent, length);
  }
};

class ChunkRunner {
 public:
  ChunkRunner(const LrnSample &sample, const LrnSettings &settings)
      : sample_(sample), settings_(settings), split_(sample) {}

  void run(int64_t chunk) {
    int64_t line = chunk / split_.per_line, first = chunk % split_.per_line * split_.length;
    int64_t end = std::min(first + split_.length, split_.extent);
    sum_outer_windows(line, first, end);
    for (int axis = split_.axis + 1; axis < sample_.rank; ++axis) {
      if (sample_.has_window(axis)) sum_inner_window(axis);
    }
    raise_to_beta();
    divide((line * split_.extent + first) * split_.stride);
  }

 private:
  // target[i] += input[position + i]^2
  void add_squares(int64_t position, double *target, int64_t count) const {
    visit_type(settings_.input_type, [&](auto tag) {
      const auto *input = pointer_to<const decltype(tag)>(sample_.input) + position;
      vectorized([=] {
        for (int64_t i = 0; i < count; ++i) {
          target[i] += widen<double>(input[i]) * widen<double>(input[i]);
        }
      });
    });
  }

  // Leaves in `sums_` the chunk's sums along the split axis and the axes outside it.
  void sum_outer_windows(int64_t line, int64_t first, int64_t end) {
    bool window = sample_.has_window(split_.axis);
    int64_t back = window ? std::min(settings_.back, end - 1) : 0;
    int64_t ahead = window ? std::min(settings_.ahead, split_.extent - 1 - first) : 0;
    int64_t from = std::max<int64_t>(first - back, 0), to = std::min(end + ahead, split_.extent);
    int64_t stride = split_.stride;
    bool has_outer_window = sample_.window_axes & ((1u << split_.axis) - 1);
    if (has_outer_window) {
      other_.assign((to - from) * stride, 0);
      for_each_in_window(sample_, split_.axis, line, settings_, [&](int64_t neighbour) {
        add_squares((neighbour * split_.extent + from) * stride, other_.data(), other_.size());
      });
    }
    sums_.assign((end - first) * stride, 0);
    for (int64_t shift = -back; shift <= ahead; ++shift) {
      int64_t low = std::max(first + shift, from), high = std::min(end + shift, to);
      double *target = &sums_[(low - shift - first) * stride];
      int64_t count = (high - low) * stride;
      if (has_outer_window) {
        const double *source = &other_[(low - from) * stride];
        vectorized([=] {
          for (int64_t i = 0; i < count; ++i) target[i] += source[i];
        });
      } else {
        add_squares((line * split_.extent + low) * stride, target, count);
      }
    }
  }

  // Shifts the flat chunk and masks what crosses a border, which vectorizes for short axes too.
  void sum_inner_window(int axis) {
    int extent = int(sample_.extent[axis]), stride = int(sample_.volume(axis + 1));
    int count = int(sums_.size());
    std::vector<double> &index = index_along_[axis];
    while (std::ssize(index) < count) index.push_back(int(index.size()) / stride % extent);
    other_.assign(count, 0);
    int back = int(std::min<int64_t>(settings_.back, extent - 1));
    int ahead = int(std::min<int64_t>(settings_.ahead, extent - 1));
    vectorized([=, at = index.data(), source = sums_.data(), target = other_.data()] {
      for (int shift = -back; shift <= ahead; ++shift) {
        int offset = shift * stride, end = count - std::max(offset, 0);
        double low = -shift, high = extent - shift;
        for (int i = std::max(-offset, 0); i < end; ++i) {
          double value = source[i + offset];
          target[i] += (at[i] >= low) & (at[i] < high) ? value : 0;
        }
      }
    });
    sums_.swap(other_);
  }

  void raise_to_beta() {
    vectorized([sums = sums_.data(), count = sums_.size(), k = settings_.k, c = settings_.c,
                beta = settings_.beta] {
      auto each = [&](auto power) {
        for (size_t i = 0; i < count; ++i) sums[i] = power(k + c * sums[i]);
      };
      if (beta == 0.75) return each([](double v) { return std::sqrt(v * std::sqrt(v)); });
      if (beta == 0.5) return each([](double v) { return std::sqrt(v); });
      if (beta == 1) return each([](double v) { return v; });
      each([=](double v) { return std::pow(v, beta); });
    });
  }

  void divide(int64_t position) {
    double *values = sums_.data();
    size_t count = sums_.size();
    visit_type(settings_.input_type, [&](auto tag) {
      const auto *input = pointer_to<const decltype(tag)>(sample_.input) + position;
      vectorized([=] {
        for (size_t i = 0; i < count; ++i)
          values[i] = lrn_quotient(widen<double>(input[i]), values[i]);
      });
    });
    visit_type(settings_.output_type, [&](auto tag) {
      auto *output = pointer_to<decltype(tag)>(sample_.output) + position;
      vectorized([=] {
        for (size_t i = 0; i < count; ++i) output[i] = narrow<decltype(tag)>(values[i]);
      });
    });
  }

  const LrnSample &sample_;
  const LrnSettings &settings_;
  Chunking split_;
  std::vector<double> sums_, other_, index_along_[kMaxRank];
};

}  // namespace

void run(std::span<const LrnSample> samples, const LrnSettings &settings, Workers &workers) {
  for (const LrnSample &sample : samples) {
    Chunking split(sample);
    int64_t chunks = sample.volume() / sample.volume(split.axis) * split.per_line;
    int64_t per_task = std::max(kChunksPerTask, chunks / (4 * workers.count()));
    for (int64_t first = 0; first < chunks; first += per_task) {
      int64_t end = std::min(first + per_task, chunks);
      auto task = [&sample, &settings, first, end] {
        ChunkRunner runner(sample, settings);
        for (int64_t chunk = first; chunk < end; ++chunk) runner.run(chunk);
      };
      workers.add(task, end - first);
    }
  }
  workers.finish();
}

}  // namespace dali_norm::cpu
