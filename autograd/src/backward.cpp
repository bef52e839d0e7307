#include <reelgrad/autograd/grad.h>

#include <algorithm>
#include <unordered_map>

#include "autograd/src/hooks.h"
#include "core/src/check.h"
#include "core/src/op_timer.h"

namespace reelgrad {
namespace detail {
namespace {

/// The sum of `terms`, one or two, in new contiguous memory. It is recorded if the pass is.
Tensor fresh_sum(const std::vector<Tensor>& terms) {
  const Tensor sum = raw_copy(terms[0]);
  if (terms.size() > 1) add_into(sum, terms[1]);
  return autograd::record({.name = "accumulate", .inputs = terms}, sum,
                          [count = terms.size()](const autograd::BackwardContext& context) {
                            return autograd::Gradients(count, context.grad());
                          });
}

void add_to_grad(TensorImpl& tensor, Tensor gradient) {
  Tensor& total = tensor.grad;
  if (!total.defined()) {
    total = is_disposable(gradient) ? std::move(gradient) : fresh_sum({gradient});
  } else if (is_grad_enabled() || total.requires_grad() || !total.is_contiguous()) {
    total = fresh_sum({total, gradient});
  } else {
    add_into(total, gradient);
  }
}

/// One backward pass. It finds the entries between the outputs and the wanted gradients, and replays them
/// latest first, so each has the whole gradient of its outputs when its turn comes.
class BackwardPass {
 public:
  /// With no `wanted` tensors, the gradients go to the `grad()` of every leaf.
  BackwardPass(std::string_view caller, const std::vector<Tensor>& outputs, const std::vector<Tensor>* wanted,
               const BackwardOptions& options)
      : caller_(caller), outputs_(outputs), wanted_(wanted), options_(options), mode_(options.create_graph) {
    for (const Tensor& output : outputs) {
      check<AutogradError>(
          output.requires_grad(),
          "{}: output {} requires no gradient: no leaf that it came from does, or recording was off", caller,
          output.shape());
      roots_.push_back(edge_of(output));
    }
    if (wanted != nullptr) mark_wanted();
    find_entries();
    mark_useful_entries();
  }

  /// Returns the gradients of the wanted tensors.
  std::vector<Tensor> run(const std::vector<Tensor>& output_gradients) {
    for (std::size_t i = 0; i < outputs_.size(); ++i) {
      Tensor seed = seed_for(outputs_[i], output_gradients.empty() ? Tensor() : output_gradients[i]);
      if (GradientSlot* slot = slot_for(roots_[i])) add_gradient(slot->sum, std::move(seed));
    }
    for (const Edge& root : roots_) finish_use(root);
    for (auto entry = entries_.rbegin(); entry != entries_.rend(); ++entry) replay(**entry);
    std::vector<Tensor> results;
    results.reserve(wanted_edges_.size());
    for (const Edge& edge : wanted_edges_) results.push_back(slot_for(edge)->sum);
    return results;
  }

 private:
  struct EntryState {
    std::vector<GradientSlot> slots;  // one per output
    bool found = false;
    bool replayed = false;  // the pass has a use for the gradient of an input
  };
  struct LeafState {
    Tensor leaf;  // undefined, or frozen since, if only hooks want the gradient
    GradientSlot slot;
  };

  EntryState& state_of(const TapeEntry& entry) {
    EntryState& state = entry_states_[&entry];
    state.slots.resize(entry.outputs.size());
    return state;
  }

  void mark_wanted() {
    for (const Tensor& tensor : *wanted_) {
      check<AutogradError>(tensor.requires_grad(), "{}: input {} requires no gradient", caller_,
                           tensor.shape());
      const Edge& edge = wanted_edges_.emplace_back(edge_of(tensor));
      if (edge.entry) {
        state_of(*edge.entry).slots[edge.output_index].wanted = true;
      } else {
        leaf_states_[edge.leaf_hooks.get()].leaf = tensor;
      }
    }
  }

  bool takes_gradient(const Edge& edge, const Tensor& leaf) const {
    if (wanted_ != nullptr) return leaf_states_.contains(edge.leaf_hooks.get());
    // A leaf that is gone counts too: module hooks and custom functions on the way to it expect to run.
    return edge.leaf_hooks && (!leaf.defined() || impl(leaf).requires_grad || !edge.leaf_hooks->empty());
  }

  void find_entries() {
    const auto visit = [&](const Edge& edge) {
      if (edge.entry) {
        EntryState& state = state_of(*edge.entry);
        ++state.slots[edge.output_index].uses_left;
        if (!std::exchange(state.found, true)) entries_.push_back(edge.entry.get());
      } else if (const Tensor leaf = TensorAccess::wrap(edge.leaf.lock()); takes_gradient(edge, leaf)) {
        LeafState& state = leaf_states_[edge.leaf_hooks.get()];
        state.leaf = leaf;
        ++state.slot.uses_left;
      }
    };
    for (const Edge& root : roots_) visit(root);
    for (std::size_t next = 0; next < entries_.size();) {
      for (const Edge& edge : entries_[next++]->inputs) visit(edge);
    }
    std::sort(entries_.begin(), entries_.end(), [](auto* a, auto* b) { return a->sequence < b->sequence; });
  }

  void mark_useful_entries() {
    for (const TapeEntry* entry : entries_) {
      const bool useful = std::any_of(entry->inputs.begin(), entry->inputs.end(),
                                      [&](const Edge& edge) { return slot_for(edge) != nullptr; });
      state_of(*entry).replayed = useful || (wanted_ == nullptr && is_watched(*entry));
      if (useful) check_not_freed(*entry);
    }
  }

  static bool is_watched(const TapeEntry& entry) {
    return std::any_of(entry.outputs.begin(), entry.outputs.end(),
                       [](const EntryOutput& output) { return output.hooks && !output.hooks->empty(); });
  }

  void check_not_freed(const TapeEntry& entry) const {
    check<AutogradError>(
        entry.rule != nullptr,
        "{}: an earlier backward pass freed what {} saved; give that pass retain_graph = true", caller_,
        entry.name);
  }

  /// Where gradients that follow `edge` are summed, or null if they are of no use.
  GradientSlot* slot_for(const Edge& edge) {
    if (edge.entry) {
      EntryState& state = state_of(*edge.entry);
      GradientSlot& slot = state.slots[edge.output_index];
      return state.replayed || slot.wanted ? &slot : nullptr;
    }
    const auto leaf = leaf_states_.find(edge.leaf_hooks.get());
    return leaf != leaf_states_.end() ? &leaf->second.slot : nullptr;
  }

  Tensor seed_for(const Tensor& output, const Tensor& given) const {
    if (!given.defined()) {
      check(output.numel() == 1, "{}: output {} has {} elements, so it needs a gradient of that shape",
            caller_, output.shape(), output.numel());
      return ones_like(output);
    }
    check(given.shape() == output.shape() && given.dtype() == output.dtype(),
          "{}: the gradient is {} {}, but the output is {} {}", caller_, given.dtype(), given.shape(),
          output.dtype(), output.shape());
    return given;
  }

  void finish_use(const Edge& edge) {
    GradientSlot* slot = slot_for(edge);
    if (slot == nullptr || --slot->uses_left > 0 || edge.entry || !slot->sum.defined()) return;
    slot->sum = edge.leaf_hooks->run(std::move(slot->sum));
    const Tensor& leaf = leaf_states_.at(edge.leaf_hooks.get()).leaf;
    if (wanted_ != nullptr || !leaf.defined() || !impl(leaf).requires_grad) return;
    check<AutogradError>(leaf.is_leaf(), "{}: leaf {} has since become the result of an in-place op", caller_,
                         leaf.shape());
    add_to_grad(impl(leaf), std::exchange(slot->sum, {}));
    if (options_.on_leaf_ready) options_.on_leaf_ready(leaf);
  }

  void replay(TapeEntry& entry) {
    EntryState& state = state_of(entry);
    BackwardStep step = {
        entry, {}, [this](const Edge& edge) { return slot_for(edge); }, autograd::is_anomaly_enabled()};
    bool has_gradient = false;
    for (std::size_t i = 0; i < state.slots.size(); ++i) {
      GradientSlot& slot = state.slots[i];
      if (const auto hooks = entry.outputs[i].hooks; hooks && slot.sum.defined()) {
        slot.sum = hooks->run(std::move(slot.sum));
        if (const auto retainer = hooks->retainer.lock()) add_to_grad(*retainer, slot.sum);
      }
      has_gradient |= slot.sum.defined();
      step.output_gradients.push_back(slot.wanted ? slot.sum : std::exchange(slot.sum, {}));
    }
    if (!state.replayed) return;
    if (has_gradient && std::any_of(entry.inputs.begin(), entry.inputs.end(), step.slot_for)) {
      autograd::Gradients gradients = apply_rule(std::move(step));
      for (std::size_t i = 0; i < gradients.size(); ++i) {
        if (slot_for(entry.inputs[i]) == nullptr) gradients[i] = {};  // first, as it may alias a useful one
      }
      for (std::size_t i = 0; i < gradients.size(); ++i) {
        if (!gradients[i].defined()) continue;
        check_gradient(entry, i, gradients[i]);
        add_gradient(slot_for(entry.inputs[i])->sum, std::move(gradients[i]));
      }
    }
    // An entry that saved nothing can serve any number of passes: a view of a weight, made once, is reused.
    if (!options_.retain_graph && !options_.create_graph && !entry.saved.empty()) {
      entry.saved.clear();
      entry.rule = nullptr;
    }
    for (const Edge& edge : entry.inputs) finish_use(edge);
  }

  autograd::Gradients apply_rule(BackwardStep step) {
    const TapeEntry& entry = step.entry;
    check_not_freed(entry);  // by a pass that a hook has run meanwhile
    const std::shared_ptr<const Rule> rule = entry.rule;
    const autograd::AnomalyGuard unchecked(false);  // an anomaly is this op's, not that of one in its rule
    const OpTimer timer(OpTimer::profiling() ? entry.name + " backward" : "", step.output_gradients[0]);
    autograd::Gradients gradients = rule->gradients(step.context());
    check<AutogradError>(gradients.size() == entry.inputs.size(),
                         "{}: the rule of {} returned {} gradients for {} inputs", caller_, entry.name,
                         gradients.size(), entry.inputs.size());
    return gradients;
  }

  void check_gradient(const TapeEntry& entry, std::size_t input, const Tensor& gradient) const {
    const TensorKind& kind = entry.input_kinds[input];
    check<AutogradError>(gradient.shape() == kind.shape && gradient.dtype() == kind.dtype,
                         "{}: the rule of {} returned a {} {} gradient for input {}, which is {} {}", caller_,
                         entry.name, gradient.dtype(), gradient.shape(), input, kind.dtype, kind.shape);
    if (autograd::is_anomaly_enabled() && has_nan_or_infinity(gradient)) {
      fail<AutogradError>(
          "the backward pass of {} produced a NaN or infinity in the gradient of its input {}, of shape {}",
          describe_op(entry.name, entry.attributes), input, kind.shape);
    }
  }

  std::string_view caller_;
  const std::vector<Tensor>& outputs_;
  const std::vector<Tensor>* wanted_;
  const BackwardOptions& options_;
  GradModeGuard mode_;
  std::vector<Edge> roots_, wanted_edges_;  // taken at the start, as a hook may change those tensors
  std::vector<TapeEntry*> entries_;         // in recording order; the roots keep them alive
  std::unordered_map<const TapeEntry*, EntryState> entry_states_;
  std::unordered_map<const GradientHooks*, LeafState> leaf_states_;
};

}  // namespace

void add_gradient(Tensor& sum, Tensor term) {
  if (!sum.defined()) {
    sum = std::move(term);
    return;
  }
  const auto adder_of = [](const Tensor& tensor) {
    const auto value = is_grad_enabled() ? nullptr : pending_value(*impl(tensor).storage);
    return value && tensor.dim() >= 2 && tensor.numel() > 0 ? value->gradient_adder() : nullptr;
  };
  if (const auto add = adder_of(sum) != nullptr ? adder_of(sum) : adder_of(term))
    return add(sum, std::move(term));
  if (!is_disposable(sum)) std::swap(sum, term);
  if (is_disposable(sum) && !autograd::is_recorded(term)) {
    add_into(sum, term);
  } else {
    sum = fresh_sum({sum, term});
  }
}

}  // namespace detail

void Tensor::backward(const Tensor& gradient, const BackwardOptions& options) const {
  const std::vector<Tensor> outputs = {*this};
  detail::BackwardPass("backward", outputs, nullptr, options).run({gradient});
}

std::vector<Tensor> autograd::grad(const std::vector<Tensor>& outputs, const std::vector<Tensor>& inputs,
                                   const GradOptions& options) {
  detail::check(options.grad_outputs.empty() || options.grad_outputs.size() == outputs.size(),
                "grad: there are {} grad_outputs for {} outputs", options.grad_outputs.size(),
                outputs.size());
  const BackwardOptions pass_options = {.retain_graph = options.retain_graph,
                                        .create_graph = options.create_graph};
  std::vector<Tensor> gradients =
      detail::BackwardPass("grad", outputs, &inputs, pass_options).run(options.grad_outputs);
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    detail::check<AutogradError>(
        gradients[i].defined() || options.allow_unused,
        "grad: the outputs do not depend on input {}, of shape {}; set allow_unused if that is expected", i,
        inputs[i].shape());
  }
  return gradients;
}

}  // namespace reelgrad
