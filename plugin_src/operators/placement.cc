#include "operators/placement.h"

#include <algorithm>

namespace dali_norm {
namespace {

struct HostValue {
  Operand operand;
  std::span<Sample> users;
  Address source;
  size_t bytes, offset;
};

}  // namespace

void place_arguments(std::span<const Binding> bindings, std::span<const int> indices,
                     std::span<Sample> samples, Settings &settings, gpu::Context *context) {
  std::vector<HostValue> uploads;
  size_t embedded = 0, upload_bytes = 0;
  auto point = [](std::span<Sample> users, Operand operand, Address address) {
    for (Sample &sample : users) sample.start[operand] += address;
  };
  for (auto [operand, argument] : bindings) {
    std::span<const float> constant = argument->floats();
    settings.type[operand] = argument->type();
    settings.embedded[operand] =
        !argument->per_sample() && embedded + constant.size() <= Settings::kMaxEmbedded;
    if (settings.embedded[operand]) {
      std::ranges::copy(constant, settings.constants + embedded);
      if (!constant.empty()) point(samples, operand, embedded * sizeof(float));
      embedded += constant.size();
      continue;
    }
    size_t sharing = argument->per_sample() ? 1 : samples.size();
    for (size_t i = 0; i < samples.size(); i += sharing) {
      std::span<Sample> users = samples.subspan(i, sharing);
      Address source = argument->address(indices[i]);
      if (!context || argument->on_gpu()) {
        point(users, operand, source);
        continue;
      }
      size_t bytes = volume(argument->shape(indices[i])) * size_of(argument->type());
      if (bytes) uploads.push_back({operand, users, source, bytes, upload_bytes});
      upload_bytes += round_up(bytes, sizeof(double));
    }
  }
  if (uploads.empty()) return;
  auto *staged = static_cast<char *>(context->pinned_memory(upload_bytes));
  for (const HostValue &value : uploads) {
    std::memcpy(staged + value.offset, pointer_to<const char>(value.source), value.bytes);
  }
  Address uploaded = address_of(context->upload_pinned(staged, upload_bytes));
  for (const HostValue &value : uploads) point(value.users, value.operand, uploaded + value.offset);
}

}  // namespace dali_norm
