#include "ops/src/fusion/gradient_plan.h"

#include "core/src/op_timer.h"
#include "ops/src/rule.h"

namespace reelgrad::detail {
namespace {

template <class RuleType>
const RuleType* rule_of(const TapeEntry* entry) {
  return entry != nullptr ? dynamic_cast<const RuleType*>(entry->rule.get()) : nullptr;
}

}  // namespace

Gradients ActivationRule::gradients(const BackwardContext& context) const {
  if (!runs_fused()) return alone(context);
  Tensor incoming = take_incoming(context);
  if (!is_in_lanes(incoming, axis)) {
    GradientPlan plan(context, *this, nullptr);
    write_tensor("activation gradient", incoming, axis, plan.output());
    return {plan.deliver()};
  }
  const Shape shape = incoming.shape();
  const Values gradient = values_of(std::exchange(incoming, {}), axis);
  GradientPlan plan(context, *this, gradient.spare());
  const OpTimer timer("activation gradient", shape, {}, {.bytes = 3.0 * shape.numel() * sizeof(float)});
  kernels::transfer(gradient.input(), plan.output());
  return {plan.deliver()};
}

Gradients SumRule::gradients(const BackwardContext& context) const {
  const auto incoming = [&] { return context.grad(); };
  return {gradient_of(context, 0, incoming), gradient_of(context, 1, incoming)};
}

const std::vector<kernels::ChannelSums>* SummingRule::sums_with(const Values& gradient,
                                                                const Values& against) const {
  if (!gradient.source || gradient.has_transform() || against.has_transform()) return nullptr;
  const Blocks::GradientSums& kept = gradient.source->gradient_sums;
  const bool are_ours =
      kept.rule.lock().get() == this && (!maps || (against.source && kept.against.lock() == against.source));
  return are_ours ? &kept.sums : nullptr;
}

Tensor take_incoming(const BackwardContext& context) {
  context.grad();  // zeros, if there is none
  return std::exchange(BackwardStep::of(context).output_gradients[0], {});
}

GradientPlan::GradientPlan(const BackwardContext& context, std::size_t input, Placement placement)
    : context_(context),
      axis_(placement.axis),
      own_edge_(&BackwardStep::of(context).entry.inputs[input]),
      edge_(own_edge_) {
  const bool in_lanes = placement.in_lanes && is_fusing();
  if (Tensor sum = take_gradient(context, input); sum.defined())
    earlier_ = values_of(std::exchange(sum, {}), axis_);
  if (in_lanes) {
    const TapeEntry* producer = private_producer(context, *edge_);
    if (const auto* rule = rule_of<ActivationRule>(producer)) pass_activation(*producer, *rule);
    find_summing_rule();
  }
  finish(input_shape(context, input), in_lanes, earlier_.source ? earlier_.spare() : nullptr);
}

GradientPlan::GradientPlan(const BackwardContext& context, const ActivationRule& rule,
                           std::shared_ptr<Blocks> spare)
    : context_(context),
      axis_(rule.axis),
      own_edge_(BackwardStep::of(context).entry.inputs.data()),
      edge_(own_edge_) {
  pass_activation(BackwardStep::of(context).entry, rule);
  find_summing_rule();
  finish(input_shape(context, 0), true, std::move(spare));
}

void GradientPlan::pass_activation(const TapeEntry& entry, const ActivationRule& rule) {
  const Tensor& saved = entry.saved_values(0);
  slope_ = values_of(saved, axis_);
  // ReLU has the same slope at its input as at its output.
  const bool is_before = !slope_.activation || (ActivationRule::reads_output(rule.activation) &&
                                                slope_.activation == rule.activation);
  if (!is_before || slope_.addend || slope_.scales) slope_ = {}, slope_ = written(saved, axis_);
  slope_.activation = rule.activation;
  edge_ = entry.inputs.data();
}

void GradientPlan::find_summing_rule() {
  const TapeEntry* producer = private_producer(context_, *edge_);
  if (axis_ != ChannelAxis::second) return;
  if (rule_of<SumRule>(producer) == nullptr) return void(take_sums_for(*edge_));
  for (std::size_t i = 0; i < producer->inputs.size(); ++i) {
    const bool is_broadcast = producer->input_kinds[i].shape != producer->outputs[0].kind.shape;
    if (!is_broadcast && take_sums_for(producer->inputs[i])) return;
  }
}

bool GradientPlan::take_sums_for(const Edge& edge) {
  const TapeEntry* entry = private_producer(context_, edge);
  const auto* rule = rule_of<SummingRule>(entry);
  if (rule == nullptr || !rule->wants_sums) return false;
  if (rule->maps) {
    Values saved = is_in_lanes(entry->saved_values(0)) ? values_of(entry->saved_values(0)) : Values();
    if (!saved.source || saved.has_transform()) return false;
    against_ = std::move(saved);
    output_.centres = rule->maps->centre.data();
  }
  summing_rule_ = entry->rule;
  return true;
}

void GradientPlan::finish(const Shape& shape, bool in_lanes, std::shared_ptr<Blocks> spare) {
  const Destination& destination = destination_.emplace(shape, axis_, in_lanes, std::move(spare));
  output_.earlier = earlier_.input();
  output_.slope = slope_.input();
  output_.against = against_.input().source;
  output_.to = destination.images();
  if (summing_rule_) output_.sums = &destination.blocks()->gradient_sums.sums;
}

Tensor GradientPlan::deliver() {
  if (summing_rule_) {
    Blocks::GradientSums& kept = destination_->blocks()->gradient_sums;
    kept.rule = summing_rule_, kept.against = against_.source;
  }
  Tensor gradient = destination_->tensor();
  earlier_ = {}, destination_.reset();  // or they would count as users
  if (edge_ == own_edge_) return gradient;
  send_gradient(context_, *edge_, std::move(gradient));
  return {};
}

Tensor hand_on(const BackwardContext& context, std::size_t input, Placement placement,
               const Tensor& gradient) {
  if (!placement.in_lanes || !runs_fused()) return gradient;
  const TapeEntry* producer = BackwardStep::of(context).entry.inputs[input].entry.get();
  const bool has_work =
      rule_of<ActivationRule>(producer) != nullptr || rule_of<SummingRule>(producer) != nullptr;
  if (!has_work && !gradient_so_far(context, input).defined() && is_in_lanes(gradient, placement.axis))
    return gradient;
  GradientPlan plan(context, input, placement);
  write_tensor(OpTimer::profiling() ? BackwardStep::of(context).entry.name + " gradient" : "", gradient,
               placement.axis, plan.output());
  return plan.deliver();
}

}  // namespace reelgrad::detail
