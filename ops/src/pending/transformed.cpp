#include "ops/src/pending/transformed.h"

#include <reelgrad/core/runtime.h>

#include "autograd/src/trace.h"
#include "core/src/op_timer.h"
#include "core/src/parallel.h"

namespace reelgrad::detail {
namespace {

std::shared_ptr<const PendingProduct> pending_product_of(const Tensor& tensor) {
  return std::dynamic_pointer_cast<const PendingProduct>(pending_value_of(tensor));
}

/// Whether `source` is a product that is yet to run, and whose own values nothing else can ask for.
bool is_private_product(const Tensor& source) {
  return impl(source).storage.use_count() == 1 && pending_product_of(source) != nullptr;
}

struct PendingTransform final : PendingValue {
  explicit PendingTransform(Transformed values)
      : PendingValue(values.source.shape()), parts(std::move(values)) {}

  std::vector<Tensor> operands() const override { return {parts.source, parts.addend}; }
  bool is_elementwise() const override { return true; }

  void write(float* to, bool last_use) const override {
    if (last_use && is_private_product(parts.source)) {
      if (const auto product = pending_product_of(parts.source))
        return product->write_through(to, parts.for_kernel(), nullptr);
    }
    const float* source = parts.source.data<float>();
    const OpTimer timer(OpTimer::profiling() ? parts.name() : "", parts.source, {},
                        {.bytes = (parts.addend.defined() ? 3 : 2) * size_in_bytes(parts.source)});
    kernels::apply_transform(parts.layout(), source, parts.for_kernel(), to);
  }

  Transformed parts;
};

/// Whether an op should leave its work on `input` to a later reader, or to the in-place op that it is a part
/// of.
bool is_worth_extending(const Tensor& input) {
  return impl(input).storage->is_lent || pending_value_of(input) != nullptr;
}

/// Calls `body(image, channels, write)` for pieces of each image, where `write(to)` gives the values of the
/// piece.
template <class Body>
void for_each_piece(const Transformed& values, const Body& body) {
  const kernels::ChannelLayout layout = planes_of(values.source.shape());
  const kernels::ChannelTransform transform = values.for_kernel();
  const float* source = values.source.data<float>();
  // Kernels that put channels in the lanes want whole vectors of planes, where those fit in L2.
  constexpr int64_t widest_vector = 16, largest_block = 1 << 16;
  int64_t most = rows_per_task(layout.plane);
  if (widest_vector * layout.plane <= largest_block) most = round_up(most, widest_vector);
  const int64_t pieces = ceil_div(layout.channels, most);
  parallel_for(layout.batch * pieces, [&](int64_t task) {
    const int64_t image = task / pieces, first = task % pieces * most;
    const int64_t count = std::min(most, layout.channels - first);
    body(image, Range{first, first + count}, [&](float* to) {
      kernels::apply_transform({1, count, layout.plane}, {{0, 1}, {0, count}, {0, layout.plane}},
                               source + (image * layout.channels + first) * layout.plane,
                               transform.from(layout, image, first), to);
    });
  });
}

}  // namespace

kernels::ChannelLayout planes_of(const Shape& shape) {
  return {shape[0], shape[1], Shape(std::span(shape.begin() + 2, shape.end())).numel()};
}

kernels::ChannelLayout Transformed::layout() const {
  return maps || plane_scales ? planes_of(source.shape()) : kernels::ChannelLayout{1, 1, source.numel()};
}

kernels::ChannelTransform Transformed::for_kernel() const {
  return {maps ? maps->data() : nullptr, data_or_null<float>(addend), activation,
          plane_scales ? plane_scales->data() : nullptr, addend_has_gain};
}

std::string Transformed::name() const {
  if (addend_has_gain) return "batch_norm input gradient";
  std::string text;
  for (const auto& [is_present, part] : {std::pair{maps != nullptr, "batch_norm"},
                                         {addend.defined(), "add"},
                                         {is_activated(), "activation"},
                                         {plane_scales != nullptr, "mul"}}) {
    if (is_present) text.append(text.empty() ? "" : "+").append(part);
  }
  return text;
}

bool is_fusing() {
  return is_fusion_enabled() && Trace::current() == nullptr && !autograd::is_anomaly_enabled();
}

bool can_read_later(const Tensor& tensor) {
  if (!tensor.defined()) return false;
  const TensorImpl& self = impl(tensor);
  return self.dtype == float32 && self.contiguous && self.numel > 0 && !self.storage->changes_unseen &&
         is_fusing();
}

Tensor deferred(Transformed values) {
  // Only a product stays pending underneath, so settling never recurses far.
  if (!pending_product_of(values.source)) settle(*impl(values.source).storage);
  values.source = without_history(values.source);
  if (values.addend.defined()) {
    settle(*impl(values.addend).storage);
    values.addend = without_history(values.addend);
  }
  return pending_tensor(std::make_shared<PendingTransform>(std::move(values)));
}

Transformed parts_of(const Tensor& tensor) {
  const auto value = pending_value_of(tensor);
  const auto* transform = dynamic_cast<const PendingTransform*>(value.get());
  return transform != nullptr ? transform->parts : Transformed{tensor};
}

Transformed readable_parts_of(const Tensor& tensor) {
  Transformed parts = parts_of(tensor);
  if (is_private_product(parts.source)) parts = {tensor};
  settle(*impl(parts.source).storage);
  return parts;
}

std::vector<kernels::ChannelSums> settle_with_moments(const Tensor& tensor) {
  std::vector<kernels::ChannelSums> moments;
  if (!pending_product_of(tensor)) return moments;
  settle_with(*impl(tensor).storage, [&](const PendingValue& value, float* to) {
    static_cast<const PendingProduct&>(value).write_through(to, {}, &moments);
  });
  return moments;
}

Tensor deferred_sum(const Tensor& a, const Tensor& b) {
  if (!is_worth_extending(a) && !is_worth_extending(b)) return {};
  if (a.shape() != b.shape() || !can_read_later(a) || !can_read_later(b)) return {};
  // The addend is written out. A product that can take it along is the better one to leave pending, and after
  // that a value which others hold, as its memory would outlast this op.
  const auto merit = [](const Tensor& tensor) {
    const Transformed parts = parts_of(tensor);
    const bool has_room = !parts.addend.defined() && !parts.is_activated() && !parts.plane_scales;
    return std::tuple(has_room, pending_product_of(parts.source) != nullptr, is_worth_extending(tensor),
                      impl(tensor).storage.use_count());
  };
  const auto of_a = merit(a), of_b = merit(b);
  const Tensor &kept = of_a >= of_b ? a : b, &addend = of_a >= of_b ? b : a;
  settle(*impl(addend).storage);
  Transformed parts = std::get<0>(std::max(of_a, of_b)) ? parts_of(kept) : Transformed{kept};
  parts.addend = addend;
  return deferred(std::move(parts));
}

Tensor deferred_activation(const Tensor& input, kernels::Activation activation) {
  if (!can_read_later(input) || !is_worth_extending(input)) return {};
  Transformed parts = parts_of(input);
  if (parts.is_activated() || parts.plane_scales) parts = {input};
  parts.activation = activation;
  return deferred(std::move(parts));
}

void for_each_block(const Transformed& values,
                    const std::function<void(Range planes, const float* values)>& body) {
  const kernels::ChannelLayout layout = planes_of(values.source.shape());
  const float* source = values.source.data<float>();
  for_each_piece(values, [&](int64_t image, Range channels, const auto& write) {
    const Range planes = {image * layout.channels + channels.begin, image * layout.channels + channels.end};
    if (values.is_identity()) return body(planes, source + planes.begin * layout.plane);
    const Scratch<float> block(channels.size() * layout.plane);
    write(block.data());
    body(planes, block.data());
  });
}

void write_images(const Transformed& values, float* to, int64_t image_stride) {
  const int64_t plane = planes_of(values.source.shape()).plane;
  for_each_piece(values, [&](int64_t image, Range channels, const auto& write) {
    write(to + image * image_stride + channels.begin * plane);
  });
}

}  // namespace reelgrad::detail
