#include "ops/src/conv/fused_conv.h"

#include <reelgrad/ops/reduce.h>

#include "core/src/isa_scope.h"
#include "core/src/op_timer.h"
#include "ops/src/conv/kernels/fingerprint.h"
#include "ops/src/conv/kernels/prepared_weights.h"
#include "ops/src/fusion/lane_ops.h"
#include "ops/src/rule.h"

namespace reelgrad::detail {
namespace {

struct KeptWeights final : DerivedValues {
  KeptWeights(int64_t first, const Shape& sizes, std::uint64_t hash)
      : offset(first), shape(sizes), fingerprint(hash) {}

  int64_t offset;
  Shape shape;
  /// Of the values, if they are in the caller's memory, whose changes nothing counts.
  std::uint64_t fingerprint;
  kernels::PreparedWeights forms;
};

/// A contiguous weight, with the place where its packed forms are kept until it changes.
struct Weight {
  /// A weight in training changes before its next use, and a copy of one is gone by then.
  Weight(const Tensor& weight, bool is_frozen) : values(packed("conv2d", weight)) {
    const TensorImpl& self = impl(values);
    Storage& storage = *self.storage;
    settle(storage);
    if (!is_frozen || !weight.is_contiguous() || storage.changes_unseen || storage.is_lent ||
        !is_fusion_enabled())
      return;
    const std::uint64_t hash =
        storage.blob_bytes > 0 ? kernels::fingerprint(values.data<float>(), values.numel()) : 0;
    const std::lock_guard lock(storage.dependents_mutex);
    kept = std::dynamic_pointer_cast<KeptWeights>(storage.derived);
    if (!kept || kept->offset != self.offset || kept->shape != self.shape || kept->fingerprint != hash)
      storage.derived = kept = std::make_shared<KeptWeights>(self.offset, self.shape, hash);
  }

  kernels::ConvWeights for_kernel() const { return {values.data<float>(), kept ? &kept->forms : nullptr}; }

  Tensor values;
  std::shared_ptr<KeptWeights> kept;
};

/// The profile's row for some passes.
class PassTimer : OpTimer {
 public:
  PassTimer(std::string_view name, const kernels::ConvGeometry& g, int passes = 1)
      : OpTimer(name, conv_x_shape(g), conv_w_shape(g),
                {2 * passes * g.multiply_adds(),
                 1.0 * passes * (g.input_layout().size() + g.weight_count() + g.output_layout().size()) *
                     sizeof(float)}) {}
};

struct ConvKernel final : WaitingKernel {
  ConvKernel(const kernels::ConvPlan& chosen, bool is_transposed, Values images, Weight weight)
      : plan(chosen), transposed(is_transposed), x(std::move(images)), w(std::move(weight)) {}

  void run(const kernels::Output& out) const override {
    kernels::Output biased = out;
    biased.bias = data_or_null<float>(bias);
    if (follows_expansion && x.source.use_count() == 1 &&
        x.source->with_kernel(
            [&](const WaitingKernel& first) { run_with(static_cast<const ConvKernel&>(first), biased); }))
      return;
    const kernels::Input input = x.input();
    const PassTimer timer(transposed ? "conv2d input gradient" : "conv2d", plan.geometry);
    transposed ? kernels::conv_backward(plan, {{}, w.for_kernel(), input, &biased, nullptr})
               : kernels::conv_forward(plan, input, w.for_kernel(), biased);
  }

  void run_with(const ConvKernel& first, const kernels::Output& out) const {
    kernels::Transform transform = x.transform();
    kernels::ChannelMaps shifts(first.bias.defined() ? first.bias.numel() : 0);
    if (first.bias.defined()) {
      std::ranges::fill(shifts.slope, 1.0F);
      std::copy_n(first.bias.data<float>(), first.bias.numel(), shifts.offset.begin());
      transform.maps = &shifts;
    }
    const kernels::Input input = first.x.input();
    const PassTimer timer("conv2d and depthwise conv2d", first.plan.geometry);
    kernels::expand_and_filter({first.plan, input, first.w.for_kernel(), transform}, plan, w.for_kernel(),
                               out);
  }

  kernels::ConvPlan plan;
  bool transposed;
  bool follows_expansion = false;  // x waits, and may never have to be written
  int64_t size_held = 0;
  Values x;
  Weight w;
  Tensor bias;
};

/// If `x` is the waiting result of a kernel that can run together with `plan`, the memory that that one
/// holds.
std::optional<int64_t> held_by_expansion(const Values& x, const kernels::ConvPlan& plan) {
  std::optional<int64_t> held;
  if (!x.source || x.addend || x.scales) return held;
  x.source->with_kernel([&](const WaitingKernel& kernel) {
    const auto* first = dynamic_cast<const ConvKernel*>(&kernel);
    if (first != nullptr && !first->transposed && !(first->bias.defined() && x.maps) &&
        kernels::can_run_together(first->plan, plan))
      held = first->size_held;
  });
  return held;
}

/// The values to keep for later: a copy, if they are a small part of the memory that they would keep alive.
Tensor operand_to_keep(const Tensor& tensor) {
  constexpr int64_t slack = 4096;  // bytes
  const int64_t bytes = tensor.numel() * element_size(tensor.dtype());
  const bool is_small_part = impl(tensor).storage->buffer.capacity() > 2 * bytes + slack;
  return is_small_part ? raw_copy(tensor) : without_history(tensor);
}

/// The kernel's results. It waits for their first reader unless it would hold much more memory than they
/// take.
Tensor results_of(std::unique_ptr<ConvKernel> kernel, const FusedConv& conv) {
  if (!is_fusing() ||
      (kernel->plan.prefers_planes && !kernel->transposed && kernel->x.input().source.is_planar())) {
    const Destination y(conv.result_shape, conv.axis, false);
    kernel->run({.to = y.images()});
    return y.tensor();
  }
  kernel->takes_moments = is_grad_enabled() && conv.axis == ChannelAxis::second;
  std::vector<std::shared_ptr<Storage>> operands;
  bool waits = may_wait(kernel->size_held, conv.result_shape.numel());
  for (Tensor* operand : {&kernel->x.plain, &kernel->w.values, &kernel->bias}) {
    if (!operand->defined()) continue;
    waits = waits && can_read_later(*operand);
    if (!waits) break;
    *operand = operand_to_keep(*operand);
    operands.push_back(impl(*operand).storage);
  }
  auto blocks = std::make_shared<Blocks>(layout_of(conv.result_shape, conv.axis), std::move(kernel));
  if (!waits) blocks->images();
  for (std::size_t i = 0; waits && i < operands.size(); ++i) add_reader(*operands[i], blocks);
  return pending({std::move(blocks)}, conv.result_shape, conv.axis);
}

struct ConvRule final : SummingRule {
  ConvRule(const kernels::ConvPlan& chosen, Placement input) : plan(chosen), placement(input) {}

  Gradients gradients(const BackwardContext& context) const override {
    if (is_grad_enabled()) return unfused(context);
    const IsaScope as_at_the_call(isa);
    const ChannelAxis axis = placement.axis;
    Gradients results(BackwardStep::of(context).entry.inputs.size());
    const bool for_input = context.needs_grad(0), for_weight = context.needs_grad(1);
    const bool for_bias = !transposed && context.needs_grad(2);
    const bool reads_twice = for_input && for_weight && (transposed || !kernels::joins_gradients(plan));
    const Values g = incoming_values(context, reads_twice, for_bias ? &results[2] : nullptr);
    if (!for_input && !for_weight) return results;

    const Values saved = for_weight ? readable(context.saved(0), axis) : Values();
    if (for_weight) results[1] = empty(input_shape(context, 1));
    float* const dw = mutable_data_or_null<float>(results[1]);
    std::optional<Weight> weight;
    std::optional<GradientPlan> input_gradient;
    if (for_input) weight.emplace(context.saved(1), is_frozen), input_gradient.emplace(context, 0, placement);
    const kernels::ConvWeights w = for_input ? weight->for_kernel() : kernels::ConvWeights{nullptr};
    const kernels::Input gradient = g.input(), x = saved.input();
    {
      const PassTimer timer(!for_input   ? "conv2d weight gradient"
                            : for_weight ? "conv2d gradients"
                                         : "conv2d input gradient",
                            plan.geometry, for_input && for_weight ? 2 : 1);
      if (!transposed)
        kernels::conv_backward(plan, {x, w, gradient, for_input ? &input_gradient->output() : nullptr, dw});
      if (transposed && for_weight) kernels::conv_backward(plan, {gradient, w, x, nullptr, dw});
      if (transposed && for_input) kernels::conv_forward(plan, gradient, w, input_gradient->output());
    }
    if (for_input) results[0] = input_gradient->deliver();
    return results;
  }

  /// A pending gradient that is read twice is written first. `bias_gradient`, unless it is null, gets its
  /// sums.
  Values incoming_values(const BackwardContext& context, bool reads_twice, Tensor* bias_gradient) const {
    const Shape shape = context.grad().shape();
    Values g = values_of(take_incoming(context), placement.axis);
    if (bias_gradient != nullptr && !g.has_transform() && g.plain.defined() && plan.prefers_planes) {
      *bias_gradient = sum(g.plain, {0, 2, 3});
      return g;
    }
    std::vector<kernels::ChannelSums> own_sums;
    const std::vector<kernels::ChannelSums>* sums = sums_with(g);
    const bool takes_sums = bias_gradient != nullptr && sums == nullptr,
               writes = reads_twice && g.has_transform();
    if (takes_sums || writes) {
      std::optional<Destination> whole;
      if (writes) whole.emplace(shape, placement.axis, true, g.spare());
      const OpTimer timer(writes ? "batch_norm input gradient" : "bias gradient", shape, {},
                          {.bytes = (writes ? 3.0 : 1.0) * shape.numel() * sizeof(float)});
      kernels::transfer(g.input(), {.sums = takes_sums ? &own_sums : nullptr,
                                    .to = writes ? whole->images() : kernels::Images()});
      if (takes_sums) sums = &own_sums;
      if (writes) g = {whole->blocks()};
    }
    if (bias_gradient != nullptr) {
      *bias_gradient = empty({std::ssize(*sums)});
      std::ranges::transform(*sums, writable<float>(*bias_gradient),
                             [](const auto& sum) { return static_cast<float>(sum.values); });
    }
    return g;
  }

  kernels::ConvPlan plan;
  Isa isa = active_isa();
  Placement placement;
  bool transposed = false, is_frozen = false;
  autograd::GradientRule unfused;
};

}  // namespace

Tensor fused_conv(const FusedConv& conv, const autograd::Op& op, autograd::GradientRule unfused) {
  const Tensor &x = op.inputs[0], &w = op.inputs[1], bias = conv.transposed ? Tensor() : op.inputs[2];
  const kernels::ConvPlan plan(conv.geometry);
  const Placement placement(x, conv.axis);
  // What the kernel reads is computed now, so that nothing waits in a chain. An expansion is the one
  // exception.
  const bool may_follow = plan.algorithm == kernels::ConvAlgorithm::depthwise && !conv.transposed &&
                          !autograd::is_recorded(w) && placement.in_lanes;
  const std::optional<int64_t> held = may_follow ? held_by_expansion(values_of(x), plan) : std::nullopt;
  auto kernel =
      std::make_unique<ConvKernel>(plan, conv.transposed, held ? values_of(x) : readable(x, conv.axis),
                                   Weight(w, !autograd::is_recorded(w)));
  kernel->follows_expansion = held.has_value();
  kernel->size_held = held.value_or(kernel->x.size_held()) + w.numel();
  kernel->bias = packed("conv2d", bias);
  data_or_null<float>(kernel->bias);
  const Tensor y = results_of(std::move(kernel), conv);

  if (std::ranges::none_of(op.inputs, autograd::is_recorded)) return record_typed(op, y, nullptr);
  const auto rule = std::make_shared<ConvRule>(plan, placement);
  rule->transposed = conv.transposed, rule->is_frozen = !w.requires_grad();
  rule->wants_sums = autograd::is_recorded(bias) && conv.axis == ChannelAxis::second;
  rule->unfused = std::move(unfused);
  return record_typed(op, y, rule);
}

Tensor fused_weight_gradient(const kernels::ConvGeometry& geometry, const Tensor& x, const Tensor& dy) {
  const Values images = readable(x), gradient = readable(dy);
  Tensor dw = empty(conv_w_shape(geometry));
  const PassTimer timer("conv2d weight gradient", geometry);
  kernels::conv_backward(kernels::ConvPlan(geometry),
                         {images.input(), {nullptr}, gradient.input(), nullptr, writable<float>(dw)});
  return dw;
}

}  // namespace reelgrad::detail
