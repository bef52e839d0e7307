#include "ops/src/conv/fused_conv.h"

#include "core/src/op_timer.h"
#include "ops/src/conv/kernels/prepared_weights.h"
#include "ops/src/pending/shortcut.h"

namespace reelgrad::detail {
namespace {

struct KeptWeights final : DerivedValues {
  KeptWeights(int64_t first, const Shape& sizes) : offset(first), shape(sizes) {}

  int64_t offset;
  Shape shape;
  kernels::PreparedWeights forms;
};

/// Where the forms of the contiguous `w` are kept until it changes. Null if a change could go unseen.
std::shared_ptr<kernels::PreparedWeights> prepared_forms_of(const Tensor& w) {
  const TensorImpl& self = impl(w);
  Storage& storage = *self.storage;
  if (storage.changes_unseen || storage.is_lent || !is_fusion_enabled()) return nullptr;
  const std::lock_guard lock(storage.dependents_mutex);
  auto kept = std::dynamic_pointer_cast<KeptWeights>(storage.derived);
  if (!kept || kept->offset != self.offset || kept->shape != self.shape)
    storage.derived = kept = std::make_shared<KeptWeights>(self.offset, self.shape);
  return {kept, &kept->forms};
}

/// The input as the kernels load it. They take no addend, so a sum is written out.
Transformed loadable(const Tensor& x) {
  Transformed parts = readable_parts_of(x);
  if (parts.addend.defined()) parts = {x};
  settle(*impl(parts.source).storage);
  return parts;
}

OpTimer::Work conv_work(const kernels::ConvGeometry& g, int passes = 1) {
  const auto floats =
      static_cast<double>(conv_x_shape(g).numel() + g.weight_count() + conv_y_shape(g).numel());
  return {2 * passes * g.multiply_adds(), passes * floats * sizeof(float)};
}

struct PendingConv final : PendingProduct {
  explicit PendingConv(const kernels::ConvGeometry& g) : PendingProduct(conv_y_shape(g)), geometry(g) {}

  std::vector<Tensor> operands() const override { return {x, w, bias}; }

  void write_through(float* to, const kernels::ChannelTransform& transform,
                     std::vector<kernels::ChannelSums>* moments) const override {
    const Transformed input = loadable(x);
    const auto prepared = keeps_weights ? prepared_forms_of(w) : nullptr;
    const OpTimer timer("conv2d", x, w, conv_work(geometry));
    kernels::conv_forward<float>(
        geometry, {input.source.data<float>(), input.for_kernel()}, {w.data<float>(), prepared.get()},
        {.data = to, .bias = data_or_null<float>(bias), .transform = transform, .sums = moments});
  }

  kernels::ConvGeometry geometry;
  Tensor x, w, bias;  // contiguous
  bool keeps_weights = false;
};

/// Makes `operand` safe to read later, if need be as a copy, unless that would cost more than waiting saves.
bool hold_for_later(Tensor& operand, int64_t result_size) {
  if (!operand.defined() || can_read_later(operand)) return true;
  if (4 * operand.numel() > result_size) return false;
  operand = raw_copy(operand);
  return true;
}

}  // namespace

Tensor fused_conv_forward(const kernels::ConvGeometry& geometry, const Tensor& x, const Tensor& w,
                          const Tensor& bias) {
  const auto conv = std::make_shared<PendingConv>(geometry);
  conv->x = without_history(packed("conv2d", x));
  conv->w = without_history(packed("conv2d", w));
  if (bias.defined()) conv->bias = without_history(packed("conv2d", bias));
  // A weight in training changes before its next use. A copy of one is gone by then.
  conv->keeps_weights = !autograd::is_recorded(w) && w.is_contiguous() && can_read_later(w);
  loadable(conv->x);  // the ops before this one run now, so that nothing waits in a long chain
  settle(*impl(conv->w).storage);

  const int64_t size = conv->shape.numel();
  if (is_fusing() && hold_for_later(conv->x, size) && hold_for_later(conv->w, size) &&
      hold_for_later(conv->bias, size))
    return pending_tensor(conv);
  Tensor y = empty(conv->shape);
  conv->write_through(writable<float>(y), {}, nullptr);
  return y;
}

std::pair<Tensor, Tensor> fused_conv_backward(const ConvRule& rule, const autograd::BackwardContext& context,
                                              const Tensor& dy) {
  const kernels::ConvGeometry& geometry = rule.geometry;
  Tensor dw;
  Transformed x;
  kernels::ConvInput<float> input = {nullptr};
  if (context.needs_grad(1)) {
    x = loadable(packed("conv2d", context.saved(0)));
    input = {x.source.data<float>(), x.for_kernel()};
    dw = empty(conv_w_shape(geometry));
  }
  if (!context.needs_grad(0)) {
    if (!dw.defined()) return {};
    const OpTimer timer("conv2d weight gradient", x.source, dy, conv_work(geometry));
    kernels::conv_weight_gradient(geometry, input, dy.data<float>(), writable<float>(dw));
    return {{}, dw};
  }

  const Tensor w = packed("conv2d", context.saved(1));
  const auto prepared = rule.is_frozen ? prepared_forms_of(w) : nullptr;
  const kernels::ConvWeights<float> weights = {w.data<float>(), prepared.get()};
  Tensor dx = take_gradient_sum(context, 0);
  const bool accumulate = dx.defined();
  if (!accumulate) dx = empty(conv_x_shape(geometry));
  GradientShortcut shortcut(context);
  const kernels::ConvOutput<float> output = {.data = writable<float>(dx),
                                             .accumulate = accumulate,
                                             .transform = shortcut.slope().for_kernel(),
                                             .source = data_or_null<float>(shortcut.slope().source),
                                             .sums = shortcut.sums()};
  if (dw.defined()) {
    Transformed gradient = parts_of(dy);
    if (!gradient.addend_has_gain || !kernels::joins_gradients(geometry)) gradient = {dy};
    const kernels::ConvInput<float> incoming = {gradient.source.data<float>(), gradient.for_kernel()};
    const OpTimer timer("conv2d gradients", dx, w, conv_work(geometry, 2));
    kernels::conv_backward(geometry, input, incoming, weights, output, writable<float>(dw));
  } else {
    const OpTimer timer("conv2d input gradient", dy, w, conv_work(geometry));
    kernels::conv_input_gradient(geometry, dy.data<float>(), weights, output);
  }
  return {shortcut.deliver(std::move(dx)), dw};
}

bool loads_pending_gradient(const autograd::BackwardContext& context, const Edge& edge) {
  const TapeEntry* entry = private_producer(context, edge);
  const auto* rule = entry != nullptr ? dynamic_cast<const ConvRule*>(entry->rule.get()) : nullptr;
  const auto is_needed = [&](int input) {
    return BackwardStep::of(context).slot_for(entry->inputs[input]) != nullptr;
  };
  return rule != nullptr && rule->is_fused && is_needed(0) && is_needed(1) && !is_needed(2) &&
         kernels::joins_gradients(rule->geometry);
}

}  // namespace reelgrad::detail
