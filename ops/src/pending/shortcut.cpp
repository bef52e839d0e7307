#include "ops/src/pending/shortcut.h"

#include "ops/src/norm/batch_norm.h"
#include "ops/src/rule.h"

namespace reelgrad::detail {
namespace {

const TapeEntry* producer_to_fuse(const BackwardContext& context, const Edge& edge) {
  return is_fusing() ? private_producer(context, edge) : nullptr;
}

template <class RuleType>
const RuleType* rule_of(const TapeEntry* entry) {
  return entry != nullptr ? dynamic_cast<const RuleType*>(entry->rule.get()) : nullptr;
}

/// A batch norm that wants sums, and whose whole gradient comes along one edge.
struct SummingNorm {
  const BatchNormRule* rule = nullptr;
  Tensor input = {};
};

SummingNorm summing_norm_at(const BackwardContext& context, const Edge& edge) {
  const TapeEntry* entry = producer_to_fuse(context, edge);
  const auto* rule = rule_of<BatchNormRule>(entry);
  if (rule == nullptr || !rule->float32_maps) return {};
  const Tensor& input = entry->saved_values(BatchNormRule::saved_input);
  return input.defined() && input.is_contiguous() ? SummingNorm{rule, input} : SummingNorm{};
}

/// The activation's input as the slope is taken from it: what a pending value was made of, or else what was
/// saved.
Transformed slope_reference(const Tensor& saved, kernels::Activation activation) {
  Transformed parts = parts_of(saved);
  const bool is_as_recorded =
      !parts.plane_scales && parts.is_activated() == ActivationRule::reads_output(activation);
  if (!is_as_recorded || pending_value_of(parts.source)) parts = {saved};
  parts.activation = activation;
  return parts;
}

}  // namespace

bool ActivationRule::reads_output(kernels::Activation activation) {
  constexpr auto relu = kernels::Activation::relu();
  return activation.kind == relu.kind && activation.p == relu.p && activation.q == relu.q;
}

Gradients ActivationRule::gradients(const BackwardContext& context) const {
  if (is_grad_enabled()) return alone(context);
  GradientShortcut shortcut(context, *this);
  const Transformed& slope = shortcut.slope();
  if (!slope.source.defined() || (shortcut.sums() == nullptr && !pending_value_of(context.saved(0))))
    return alone(context);
  Tensor result = reusable_gradient(context);
  const Tensor incoming = packed("activation", context.grad());
  if (!result.defined()) result = incoming.is_same(context.grad()) ? empty_like(incoming) : incoming;
  kernels::transform_gradient(slope.layout(), slope.source.data<float>(), slope.for_kernel(),
                              incoming.data<float>(), writable<float>(result), shortcut.sums());
  return {shortcut.deliver(std::move(result))};
}

Gradients SumRule::gradients(const BackwardContext& context) const {
  const auto incoming = [&] { return context.grad(); };
  return {gradient_of(context, 0, incoming), gradient_of(context, 1, incoming)};
}

GradientShortcut::GradientShortcut(const BackwardContext& context)
    : context_(context), edge_(BackwardStep::of(context).entry.inputs.data()) {
  const TapeEntry* producer = producer_to_fuse(context, *edge_);
  if (const auto* rule = rule_of<ActivationRule>(producer)) {
    pass_activation(*producer, *rule);
  } else {
    find_batch_norm();
  }
}

GradientShortcut::GradientShortcut(const BackwardContext& context, const ActivationRule& rule)
    : context_(context), edge_(BackwardStep::of(context).entry.inputs.data()) {
  pass_activation(BackwardStep::of(context).entry, rule);
}

void GradientShortcut::pass_activation(const TapeEntry& entry, const ActivationRule& rule) {
  const Tensor& saved = entry.saved_values(0);
  if (saved.dtype() != float32 || !saved.is_contiguous()) return;
  slope_ = slope_reference(saved, rule.activation);
  edge_ = entry.inputs.data();
  find_batch_norm();
}

void GradientShortcut::find_batch_norm() {
  const TapeEntry* producer = producer_to_fuse(context_, *edge_);
  if (rule_of<SumRule>(producer) == nullptr) {
    take_sums_for(*edge_);
    return;
  }
  for (std::size_t i = 0; i < producer->inputs.size(); ++i) {
    const bool is_broadcast = producer->input_kinds[i].shape != producer->outputs[0].kind.shape;
    if (!is_broadcast && take_sums_for(producer->inputs[i])) return;
  }
}

bool GradientShortcut::take_sums_for(const Edge& edge) {
  const SummingNorm norm = summing_norm_at(context_, edge);
  if (norm.rule == nullptr) return false;
  const ChannelMaps& maps = norm.rule->float32_maps;
  if (!slope_.source.defined()) {
    slope_ = {norm.input, maps};
  } else if (slope_.maps || slope_.addend.defined()) {
    if (slope_.maps != maps || slope_.source.data_ptr() != norm.input.data_ptr()) return false;
  } else {
    // The slope comes from a tensor in memory, and the sums from batch norm's input. So the one is the addend
    // of maps that give zero for the other, which is finite wherever the batch's statistics are.
    if (norm.rule->batch_count == 0) return false;
    auto centres = std::make_shared<std::vector<kernels::ChannelMap<float>>>(*maps);
    for (auto& map : *centres) map = {.centre = map.centre};
    slope_ = {norm.input, std::move(centres), slope_.source, slope_.activation};
  }
  norm_edge_ = &edge;
  return true;
}

Tensor GradientShortcut::deliver(Tensor gradient) {
  if (norm_edge_ != nullptr)
    hand_over(context_, *norm_edge_, std::make_unique<GradientSums>(std::move(sums_), gradient));
  if (edge_ == BackwardStep::of(context_).entry.inputs.data()) return gradient;
  send_gradient(context_, *edge_, std::move(gradient));
  return {};
}

bool take_shortcut_through_winners(const BackwardContext& context, const Transformed& winning,
                                   const Tensor& winners,
                                   const std::function<Tensor(const Tensor&)>& scatter) {
  const Edge* edge = BackwardStep::of(context).entry.inputs.data();
  if (winning.is_activated()) {
    const TapeEntry* activation = producer_to_fuse(context, *edge);
    // While what it saved is pending, that is still what the pooling saw.
    if (rule_of<ActivationRule>(activation) == nullptr || !pending_value_of(activation->saved_values(0)))
      return false;
    edge = activation->inputs.data();
  }
  const SummingNorm norm = summing_norm_at(context, *edge);
  const bool has_norm = norm.rule != nullptr && norm.rule->float32_maps == winning.maps;
  if (!has_norm && !winning.is_activated()) return false;

  Tensor gradient = reusable_gradient(context);
  const Tensor incoming = packed("max_pool2d", context.grad());
  if (!gradient.defined()) gradient = empty_like(incoming);
  std::vector<kernels::ChannelSums> sums;
  kernels::transform_gradient(winning.layout(), winning.source.data<float>(), winning.for_kernel(),
                              incoming.data<float>(), writable<float>(gradient), has_norm ? &sums : nullptr);
  if (has_norm) {
    hand_over(context, *edge,
              std::make_unique<PooledGradient>(std::move(sums), std::move(gradient), winners));
  } else {
    send_gradient(context, *edge, scatter(gradient));
  }
  return true;
}

}  // namespace reelgrad::detail
