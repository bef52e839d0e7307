#include "onnx/src/import/program.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "onnx/src/import/patterns.h"

namespace reelgrad::detail::onnx {
namespace {

/// Shows planes [N, C, H, W] as [N, H, W, C].
bool is_channels_last(const Dims& order) { return order.size() == 4 && order == Dims{0, 2, 3, 1}; }

/// The operand of a channels-last node, for the same node on planes.
Tensor as_channels_first(Tensor operand) {
  if (!operand.defined() || operand.dim() == 0) return operand;
  while (operand.dim() < 4) operand = operand.unsqueeze(0);
  return operand.permute({0, 3, 1, 2});
}

}  // namespace

Tensor Program::Value::permuted() && { return order.empty() ? std::move(tensor) : tensor.permute(order); }

Program::Program(const PreparedGraph& prepared, const Names& wanted) : opset_(prepared.graph.opset) {
  choose_steps(prepared, wanted);
  assign_places(prepared, wanted);
  mark_last_uses();
}

void Program::choose_steps(const PreparedGraph& prepared, const Names& wanted) {
  const PatternFinder patterns(prepared.graph, prepared.constants);
  std::unordered_set<Name> needed(wanted.begin(), wanted.end());
  const auto is_needed = [&](const Name& name) {
    return !name.empty() && needed.contains(name) && !prepared.constants.contains(name);
  };
  for (auto node = prepared.graph.nodes.rbegin(); node != prepared.graph.nodes.rend(); ++node) {
    if (std::none_of(node->outputs.begin(), node->outputs.end(), is_needed)) continue;
    std::optional<Shortcut> shortcut = patterns.find(*node);
    Step& step = steps_.emplace_back(shortcut ? Step{shortcut->op, std::move(shortcut->node)}
                                              : Step{&operator_for(node->type), *node});
    std::replace_if(step.node.outputs.begin() + 1, step.node.outputs.end(), std::not_fn(is_needed), "");
    needed.insert(step.node.inputs.begin(), step.node.inputs.end());
  }
  std::reverse(steps_.begin(), steps_.end());
}

void Program::assign_places(const PreparedGraph& prepared, const Names& wanted) {
  std::unordered_map<Name, std::size_t> places;
  std::vector<bool> follows_input;
  const auto add = [&](const Name& name, const Tensor& values, bool from_input) {
    initial_values_.push_back({values});
    follows_input.push_back(from_input);
    return places[name] = initial_values_.size() - 1;
  };
  const auto place_of = [&](const Name& name) {
    if (const auto found = places.find(name); found != places.end()) return found->second;
    check(prepared.constants.contains(name), "the ONNX model has no value named \"{}\"", name);
    return add(name, prepared.constants.at(name), false);
  };
  add("", {}, false);
  for (const StateEntry& entry : prepared.state) add(entry.name, {}, false);
  for (const ValueInfo& input : prepared.graph.inputs) add(input.name, {}, true);

  for (Step& step : steps_) {
    const Node& node = step.node;
    bool from_input = false;
    for (const Name& input : node.inputs) {
      step.sources.push_back({place_of(input)});
      from_input |= follows_input[step.sources.back().place];
    }
    const auto is_state = [&](const Source& source) {
      return source.place > 0 && source.place <= prepared.state.size();
    };
    step.is_transposition = node.type == "Transpose" && node.inputs.size() == 1 && node.outputs.size() == 1 &&
                            !node.inputs[0].empty();
    step.has_fixed_sizes_for_batch =
        from_input && (node.type == "Resize" || !follows_input[step.sources.back().place]);
    step.owns_statistics = node.type == "BatchNormalization" && node.inputs.size() == 5 &&
                           is_state(step.sources[3]) && is_state(step.sources[4]);
    for (const Name& output : node.outputs)
      step.targets.push_back(output.empty() ? 0 : add(output, {}, from_input));
  }
  for (const Name& name : wanted) {
    check(!name.empty(), "the ONNX model has no value with an empty name");
    results_.push_back(place_of(name));
  }
}

void Program::mark_last_uses() {
  std::vector<bool> is_read_later(initial_values_.size());
  for (const std::size_t place : results_) is_read_later[place] = true;
  for (auto step = steps_.rbegin(); step != steps_.rend(); ++step) {
    for (auto source = step->sources.rbegin(); source != step->sources.rend(); ++source) {
      source->is_last_use = !is_read_later[source->place];
      is_read_later[source->place] = true;
    }
  }
}

bool Program::is_training(const Step& step, const OnnxState& state) const {
  if (!step.owns_statistics) return state.is_training && step.node.type == "Dropout";
  bool has_parameter = false, is_trained = false;
  for (const std::size_t i : {1, 2}) {
    const std::size_t index = step.sources[i].place - 1;
    if (index >= state.tensors.size()) continue;
    has_parameter = true;
    is_trained |= state.tensors[index].requires_grad();
  }
  return state.holder_is_training[step.sources[3].place - 1] && (is_trained || !has_parameter);
}

bool Program::uses_batch_statistics(const OnnxState& state) const {
  return std::any_of(steps_.begin(), steps_.end(),
                     [&](const Step& step) { return step.owns_statistics && is_training(step, state); });
}

Program::Value Program::read(std::vector<Value>& values, const Source& source) {
  return source.is_last_use ? std::exchange(values[source.place], {}) : values[source.place];
}

/// The order that the step can work in with no copy, if there is one.
Dims Program::shared_order(const Step& step, const std::vector<Value>& values) {
  const std::size_t count = step.op->reordered == Reordered::all
                                ? step.sources.size()
                                : std::min<std::size_t>(step.sources.size(), 1);
  Dims order;
  for (std::size_t i = 0; i < count && step.op->reordered != Reordered::none; ++i) {
    const Value& value = values[step.sources[i].place];
    if (is_channels_last(value.order)) {
      order = value.order;
    } else if (value.tensor.defined() &&
               (value.tensor.dim() > 4 || (step.node.type == "Concat" && value.tensor.dim() < 4))) {
      return {};
    }
  }
  return order;
}

std::vector<Tensor> Program::run(const OnnxState& state, const std::vector<Tensor>& inputs,
                                 BatchChange batch) const {
  std::vector<Value> values = initial_values_;
  std::size_t place = 1;
  for (const Tensor& tensor : state.tensors) values[place++].tensor = tensor;
  for (const Tensor& tensor : inputs) values[place++].tensor = tensor;

  std::vector<Tensor> operands;
  for (const Step& step : steps_) {
    if (step.is_transposition) {
      Value value = read(values, step.sources[0]);
      Dims order = transposition(step.node, value.tensor.dim());
      for (int64_t& dim : order) dim = value.order.empty() ? dim : value.order[dim];
      values[step.targets[0]] = {std::move(value.tensor),
                                 std::is_sorted(order.begin(), order.end()) ? Dims() : order};
      continue;
    }
    Call call = {step.node,
                 opset_,
                 operands,
                 is_training(step, state),
                 step.has_fixed_sizes_for_batch ? batch : BatchChange(),
                 shared_order(step, values)};
    for (const Source& source : step.sources) {
      Value value = read(values, source);
      if (call.order.empty() || (step.op->reordered == Reordered::first && !operands.empty())) {
        operands.push_back(std::move(value).permuted());
      } else {
        operands.push_back(value.order == call.order ? std::move(value.tensor)
                                                     : as_channels_first(std::move(value).permuted()));
      }
    }
    Tensor result = run_operator(*step.op, call);
    operands.clear();
    values[step.targets[0]] = {std::move(result), call.order};
    for (std::size_t i = 1; i < step.targets.size(); ++i) {
      if (call.wants(i)) values[step.targets[i]] = {std::move(call.further[i - 1]), call.order};
    }
  }

  std::vector<Tensor> results;
  results.reserve(results_.size());
  for (const std::size_t result : results_) results.push_back(Value(values[result]).permuted());
  return results;
}

}  // namespace reelgrad::detail::onnx
