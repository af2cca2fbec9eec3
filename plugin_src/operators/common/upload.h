// Takes values from the host to the GPU in one copy.
#pragma once

#include <vector>

#include "gpu/context.h"
#include "operators/common/argument.h"

namespace dali_norm {

class Upload {
 public:
  // Without a `context`, the kernels run on the host.
  explicit Upload(gpu::Context *context) : context_(context) {}

  // Sets `addresses` to where the kernels find each sample's value, once `send` has been called.
  void add(const Argument &argument, int samples, std::vector<Address> &addresses) {
    addresses.assign(samples, 0);
    int sharing = argument.per_sample() ? 1 : samples;
    for (int sample = 0; sample < samples; sample += sharing) {
      std::span users = std::span(addresses).subspan(sample, sharing);
      std::ranges::fill(users, argument.address(sample));
      size_t bytes = volume(argument.shape(sample)) * size_of(argument.type());
      if (!context_ || argument.on_gpu() || bytes == 0) continue;
      values_.push_back({users, bytes, bytes_});
      bytes_ += round_up(bytes, sizeof(double));
    }
  }

  void send() const {
    if (values_.empty()) return;
    auto *staged = static_cast<char *>(context_->pinned_memory(bytes_));
    for (const Value &value : values_)
      std::memcpy(staged + value.offset, pointer_to<const char>(value.users[0]), value.bytes);
    Address uploaded = address_of(context_->upload_pinned(staged, bytes_));
    for (const Value &value : values_) std::ranges::fill(value.users, uploaded + value.offset);
  }

 private:
  struct Value {
    std::span<Address> users;
    size_t bytes, offset;
  };

  gpu::Context *context_;
  std::vector<Value> values_;
  size_t bytes_ = 0;
};

}  // namespace dali_norm
