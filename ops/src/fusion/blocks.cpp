#include "ops/src/fusion/blocks.h"

#include "core/src/isa_scope.h"
#include "core/src/op_timer.h"

namespace reelgrad::detail {
namespace {

kernels::ChannelLayout joined_layout(const std::vector<std::shared_ptr<Blocks>>& parts) {
  kernels::ChannelLayout layout = {parts[0]->layout.batch, 0, parts[0]->layout.plane};
  for (const auto& part : parts) layout.channels += part->layout.channels;
  return layout;
}

}  // namespace

Blocks::Blocks(const kernels::ChannelLayout& sizes) : layout(sizes) { allocate(); }

Blocks::Blocks(const kernels::ChannelLayout& sizes, std::unique_ptr<const WaitingKernel> kernel)
    : layout(sizes), is_waiting_(true), kernel_(std::move(kernel)) {}

Blocks::Blocks(const std::vector<std::shared_ptr<Blocks>>& parts) : layout(joined_layout(parts)) {
  for (const auto& part : parts) {
    part->images();
    blocks_.insert(blocks_.end(), part->blocks_.begin(), part->blocks_.end());
    parts_.insert(parts_.end(), part->parts_.begin(), part->parts_.end());
    if (part->parts_.empty()) parts_.push_back(part);
  }
}

void Blocks::allocate() {
  const int64_t lanes = kernels::lanes_on(isa), count = ceil_div(layout.channels, lanes),
                size = layout.pixels() * lanes;
  buffer_ = Buffer((layout.size() + (layout.channels % lanes != 0 ? lanes : 0)) * element_size(float32));
  blocks_.resize(count);
  for (int64_t block = 0; block < count; ++block)
    blocks_[block] = static_cast<float*>(buffer_.data()) + block * size;
}

void Blocks::run_kernel(bool take_moments) {
  if (!is_waiting_) return;
  const IsaScope as_at_the_call(isa);
  allocate();
  kernel_->run(
      {.sums = take_moments || kernel_->takes_moments ? &moments_ : nullptr, .to = {layout, blocks_.data()}});
  kernel_ = nullptr;
  is_waiting_ = false;
}

kernels::Images Blocks::images() {
  if (is_waiting_) {
    const std::lock_guard lock(mutex_);
    run_kernel(false);
  }
  return {layout, blocks_.data()};
}

const std::vector<kernels::ChannelSums>& Blocks::moments() {
  const std::lock_guard lock(mutex_);
  run_kernel(true);
  if (!moments_.empty()) return moments_;
  std::vector<kernels::ChannelSums> sums;
  for (const auto& part : parts_) sums.insert(sums.end(), part->moments().begin(), part->moments().end());
  if (parts_.empty()) {
    const OpTimer timer("batch_norm statistics", Shape{layout.batch, layout.channels, layout.plane}, {},
                        {.bytes = 1.0 * layout.size() * sizeof(float)});
    kernels::transfer({{layout, blocks_.data()}}, {.sums = &sums});
  }
  return moments_ = std::move(sums);
}

bool Blocks::with_kernel(const std::function<void(const WaitingKernel&)>& use) {
  const std::lock_guard lock(mutex_);
  if (is_waiting_) use(*kernel_);
  return is_waiting_;
}

std::span<float> Blocks::memory() {
  images();
  return {static_cast<float*>(buffer_.data()), parts_.empty() ? static_cast<std::size_t>(layout.size()) : 0};
}

}  // namespace reelgrad::detail
