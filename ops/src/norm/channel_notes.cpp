#include "ops/src/norm/channel_notes.h"

#include "autograd/src/tape.h"
#include "ops/src/norm/batch_norm.h"

namespace reelgrad::detail {
namespace {

struct ChannelNote {
  std::vector<kernels::ChannelSums> sums;
  std::uint64_t reader;
  Shape shape;
  std::uint64_t version;
};

/// A note can outlive its reader, whose address a later entry may then have. Its number is never used again.
std::uint64_t number_of(const TapeEntry* reader) { return reader != nullptr ? reader->sequence : 0; }

/// Each piece of a plane ends in a sum across lanes, which short planes do not pay for.
std::optional<kernels::ChannelLayout> summable_layout(const Tensor& tensor) {
  const kernels::ChannelLayout layout = ChannelPlanes(tensor.shape(), false).layout();
  if (tensor.dtype() != float32 || layout.batch == 0 || layout.plane < 48) return {};
  return layout;
}

}  // namespace

void leave_channel_sums(const Tensor& tensor, const kernels::ChannelSummer& summer, const TapeEntry* reader) {
  Storage& storage = *impl(tensor).storage;
  storage.note = ChannelNote{summer.totals(), number_of(reader), tensor.shape(), storage.version};
}

const std::vector<kernels::ChannelSums>* noted_channel_sums(const Tensor& tensor, const TapeEntry* reader) {
  const Storage& storage = *impl(tensor).storage;
  const auto* note = std::any_cast<ChannelNote>(&storage.note);
  const bool holds = note != nullptr && note->reader == number_of(reader) &&
                     note->version == storage.version && note->shape == tensor.shape() &&
                     tensor.is_contiguous();
  return holds ? &note->sums : nullptr;
}

std::optional<kernels::ChannelSummer> moments_summer(const Tensor& tensor) {
  const auto layout = summable_layout(tensor);
  return layout ? std::optional(kernels::ChannelSummer(*layout)) : std::nullopt;
}

std::optional<kernels::ChannelSummer> gradient_summer(const Tensor& gradient, const TapeEntry* producer) {
  const auto* rule =
      producer != nullptr && !is_grad_enabled() ? producer->rule.target<BatchNormRule>() : nullptr;
  const auto layout = summable_layout(gradient);
  if (rule == nullptr || !layout || rule->batch_count == 0) return {};
  const Tensor& x =
      producer->saved[rule->pooling ? BatchNormRule::saved_winning_inputs : BatchNormRule::saved_input]
          .values;
  if (!x.is_contiguous()) return {};
  return kernels::ChannelSummer(*layout, x.data<float>(), rule->float32_maps,
                                producer->saved[BatchNormRule::saved_mask].values.defined());
}

}  // namespace reelgrad::detail
