#include <reelgrad/autograd/grad.h>

#include <algorithm>
#include <unordered_map>

#include "autograd/src/tape.h"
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

void add_gradient(Tensor& sum, Tensor term) {
  if (!sum.defined()) {
    sum = std::move(term);
    return;
  }
  if (!is_disposable(sum)) std::swap(sum, term);
  if (is_disposable(sum) && !autograd::is_recorded(term)) {
    add_into(sum, term);
  } else {
    sum = fresh_sum({sum, term});
  }
}

void add_to_leaf(const Tensor& leaf, Tensor gradient) {
  Tensor& total = impl(leaf).grad;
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
    }
    if (wanted != nullptr) mark_wanted();
    find_entries();
    mark_useful_entries();
  }

  /// Returns the gradients of the wanted tensors.
  std::vector<Tensor> run(const std::vector<Tensor>& output_gradients) {
    for (std::size_t i = 0; i < outputs_.size(); ++i) {
      Tensor seed = seed_for(outputs_[i], output_gradients.empty() ? Tensor() : output_gradients[i]);
      const Edge edge = edge_of(outputs_[i]);
      if (Tensor* sum = sum_for(edge)) add_gradient(*sum, std::move(seed));
      finish_use(edge);
    }
    for (auto entry = entries_.rbegin(); entry != entries_.rend(); ++entry) replay(**entry);
    std::vector<Tensor> results;
    for (std::size_t i = 0; wanted_ != nullptr && i < wanted_->size(); ++i)
      results.push_back(*sum_for(edge_of((*wanted_)[i])));
    return results;
  }

 private:
  struct EntryState {
    std::vector<Tensor> sums;  // one per output
    bool found = false;
    bool wanted = false;    // the gradient of an output is a result of the pass
    bool replayed = false;  // the pass has a use for the gradient of an input
  };
  struct LeafState {
    Tensor leaf;
    Tensor sum;
    int64_t uses_left = 0;
  };

  EntryState& state_of(const TapeEntry& entry) {
    EntryState& state = entry_states_[&entry];
    state.sums.resize(entry.output_kinds.size());
    return state;
  }

  void mark_wanted() {
    for (const Tensor& tensor : *wanted_) {
      check<AutogradError>(tensor.requires_grad(), "{}: input {} requires no gradient", caller_,
                           tensor.shape());
      if (tensor.is_leaf()) {
        leaf_states_[&impl(tensor)].leaf = tensor;
      } else {
        state_of(*impl(tensor).producer).wanted = true;
      }
    }
  }

  void find_entries() {
    const auto visit = [&](const Edge& edge) {
      if (edge.entry) {
        if (!std::exchange(state_of(*edge.entry).found, true)) entries_.push_back(edge.entry.get());
      } else if (auto leaf = edge.leaf.lock(); leaf && leaf->requires_grad && wanted_ == nullptr) {
        LeafState& state = leaf_states_[leaf.get()];
        state.leaf = TensorAccess::wrap(std::move(leaf));
        ++state.uses_left;
      }
    };
    for (const Tensor& output : outputs_) visit(edge_of(output));
    for (std::size_t next = 0; next < entries_.size();) {
      for (const Edge& edge : entries_[next++]->inputs) visit(edge);
    }
    std::sort(entries_.begin(), entries_.end(), [](auto* a, auto* b) { return a->sequence < b->sequence; });
  }

  void mark_useful_entries() {
    for (const TapeEntry* entry : entries_) {
      const bool useful = std::any_of(entry->inputs.begin(), entry->inputs.end(),
                                      [&](const Edge& edge) { return sum_for(edge) != nullptr; });
      state_of(*entry).replayed = useful;
      check<AutogradError>(
          !useful || entry->rule != nullptr,
          "{}: an earlier backward pass freed what {} saved; give that pass retain_graph = true", caller_,
          entry->name);
    }
  }

  /// Where gradients that follow `edge` are summed, or null if they are of no use.
  Tensor* sum_for(const Edge& edge) {
    if (edge.entry) {
      EntryState& state = state_of(*edge.entry);
      return state.replayed || state.wanted ? &state.sums[edge.output_index] : nullptr;
    }
    const auto leaf = leaf_states_.find(edge.leaf.lock().get());
    return leaf != leaf_states_.end() ? &leaf->second.sum : nullptr;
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
    const auto found = leaf_states_.find(edge.leaf.lock().get());
    if (wanted_ != nullptr || found == leaf_states_.end()) return;
    LeafState& state = found->second;
    if (--state.uses_left > 0 || !state.sum.defined()) return;
    add_to_leaf(state.leaf, std::exchange(state.sum, {}));
    if (options_.on_leaf_ready) options_.on_leaf_ready(state.leaf);
  }

  void replay(TapeEntry& entry) {
    EntryState& state = state_of(entry);
    if (!state.replayed) return;
    if (std::any_of(state.sums.begin(), state.sums.end(), [](const Tensor& sum) { return sum.defined(); })) {
      autograd::Gradients gradients =
          apply_rule(entry, state.wanted ? state.sums : std::exchange(state.sums, {}));
      for (std::size_t i = 0; i < gradients.size(); ++i) {
        if (sum_for(entry.inputs[i]) == nullptr) gradients[i] = {};  // first, as it may alias a useful one
      }
      for (std::size_t i = 0; i < gradients.size(); ++i) {
        if (!gradients[i].defined()) continue;
        check_gradient(entry, i, gradients[i]);
        add_gradient(*sum_for(entry.inputs[i]), std::move(gradients[i]));
      }
    }
    // An entry that saved nothing can serve any number of passes: a view of a weight, made once, is reused.
    if (!options_.retain_graph && !options_.create_graph && !entry.saved.empty()) {
      entry.saved.clear();
      entry.rule = nullptr;
    }
    for (const Edge& edge : entry.inputs) finish_use(edge);
  }

  autograd::Gradients apply_rule(TapeEntry& entry, std::vector<Tensor> output_gradients) {
    BackwardStep step = {entry, std::move(output_gradients), {}};
    for (const Edge& edge : entry.inputs) step.input_sums.push_back(sum_for(edge));
    const autograd::AnomalyGuard unchecked(false);  // an anomaly is this op's, not that of one in its rule
    const OpTimer timer(OpTimer::profiling() ? entry.name + " backward" : "", step.output_gradients[0]);
    autograd::Gradients gradients = entry.rule(step.context());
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
  std::vector<TapeEntry*> entries_;  // in recording order; the outputs keep them alive
  std::unordered_map<const TapeEntry*, EntryState> entry_states_;
  std::unordered_map<const TensorImpl*, LeafState> leaf_states_;
};

}  // namespace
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
