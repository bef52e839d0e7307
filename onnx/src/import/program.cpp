#include "onnx/src/import/program.h"

#include <reelgrad/ops/join.h>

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

void transpose_value(const Node& node, Value& value) {
  Dims order = transposition(node, value.tensor.dim());
  if (value.axis != same_for_all_parts)
    value.axis = std::find(order.begin(), order.end(), value.axis) - order.begin();
  for (int64_t& dim : order) dim = value.order.empty() ? dim : value.order[dim];
  value.order = std::is_sorted(order.begin(), order.end()) ? Dims() : order;
}

/// Joins the parts along the first axis in place of another, where they have rows.
void rejoin_by_rows(std::vector<Value>& operands, BatchChange batch) {
  for (Value& value : operands) {
    if (value.axis > 0 && value.size(0) == batch.declared && batch.actual % batch.declared == 0)
      value = joined(parts_of(value, batch), batch);
  }
}

}  // namespace

Program::Program(const PreparedGraph& prepared, const Names& wanted)
    : opset_(prepared.graph.opset),
      takes_float32_(std::ranges::none_of(prepared.graph.inputs,
                                          [](const ValueInfo& input) { return input.dtype == float64; })) {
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
  const auto add = [&](const Name& name, const Tensor& values) {
    initial_values_.push_back({values});
    return places[name] = initial_values_.size() - 1;
  };
  const auto place_of = [&](const Name& name) {
    if (const auto found = places.find(name); found != places.end()) return found->second;
    check(prepared.constants.contains(name), "the ONNX model has no value named \"{}\"", name);
    return add(name, prepared.constants.at(name));
  };
  add("", {});
  for (const StateEntry& entry : prepared.state) add(entry.name, {});
  for (const ValueInfo& input : prepared.graph.inputs) add(input.name, {});

  for (Step& step : steps_) {
    const Node& node = step.node;
    for (const Name& input : node.inputs) step.sources.push_back({place_of(input)});
    const auto is_state = [&](const Source& source) {
      return source.place > 0 && source.place <= prepared.state.size();
    };
    step.is_transposition = node.type == "Transpose" && node.inputs.size() == 1 && node.outputs.size() == 1 &&
                            !node.inputs[0].empty();
    step.owns_statistics = node.type == "BatchNormalization" && node.inputs.size() == 5 &&
                           is_state(step.sources[3]) && is_state(step.sources[4]);
    for (const Name& output : node.outputs) step.targets.push_back(output.empty() ? 0 : add(output, {}));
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
  if (!step.owns_statistics)
    return state.is_training && (step.node.type == "Dropout" ||
                                 (step.node.type == "BatchNormalization" && step.sources.size() == 3));
  bool has_parameter = false, is_trained = false;
  for (const std::size_t i : {1, 2}) {
    const std::size_t index = step.sources[i].place - 1;
    if (index >= state.tensors.size()) continue;
    has_parameter = true;
    is_trained |= state.tensors[index].requires_grad();
  }
  return state.holder_is_training[step.sources[3].place - 1] && (is_trained || !has_parameter);
}

/// The order that the step can work in with no copy, if there is one.
Dims Program::shared_order(const Step& step, const std::vector<Value>& operands) {
  const std::size_t count = step.op->reordered == Reordered::all
                                ? step.sources.size()
                                : std::min<std::size_t>(step.sources.size(), 1);
  Dims order;
  for (std::size_t i = 0; i < count && step.op->reordered != Reordered::none; ++i) {
    const Value& value = operands[i];
    if (is_channels_last(value.order)) {
      order = value.order;
    } else if (value.tensor.defined() &&
               (value.tensor.dim() > 4 || (step.node.type == "Concat" && value.tensor.dim() < 4))) {
      return {};
    }
  }
  return order;
}

void Program::run_whole(const Step& step, bool training, int64_t axis, std::vector<Value>& operands) const {
  std::vector<Tensor> tensors;
  tensors.reserve(operands.size());
  Call call = {step.node, opset_, tensors, training, shared_order(step, operands)};
  for (Value& value : operands) {
    if (call.order.empty() || (step.op->reordered == Reordered::first && !tensors.empty())) {
      tensors.push_back(std::move(value).permuted());
    } else {
      tensors.push_back(value.order == call.order ? std::move(value.tensor)
                                                  : as_channels_first(std::move(value).permuted()));
    }
  }
  operands.clear();
  Tensor first = run_operator(*step.op, call);
  operands.push_back({std::move(first), call.order, axis});
  for (Tensor& further : call.further) operands.push_back({std::move(further), call.order, axis});
}

void Program::run_in_parts(const Step& step, bool training, BatchChange batch,
                           std::vector<Value>& operands) const {
  const bool divides = batch.actual > 0 && batch.actual % batch.declared == 0;
  check(divides && !(training && step.owns_statistics),
        "the ONNX model was written for batches of {}, and its {} that makes \"{:.200}\" could mix the "
        "samples of "
        "another. It cannot take {} in parts either, as {}. Export it with a dynamic batch",
        batch.declared, step.node.type, step.node.outputs[0], batch.actual,
        divides ? "that norm is training" : "they do not divide into such batches");
  std::vector<std::vector<Tensor>> inputs, results(step.targets.size());
  inputs.reserve(operands.size());
  for (Value& value : operands) inputs.push_back(parts_of(std::move(value), batch));
  for (int64_t part = 0; part < batch.actual / batch.declared; ++part) {
    operands.clear();
    for (const std::vector<Tensor>& input : inputs) operands.push_back({input[part]});
    run_whole(step, training, same_for_all_parts, operands);
    for (std::size_t i = 0; i < results.size() && i < operands.size(); ++i)
      results[i].push_back(std::move(operands[i].tensor));
  }
  operands.clear();
  for (std::vector<Tensor>& parts : results)
    operands.push_back(parts.empty() ? Value() : joined(std::move(parts), batch));
}

Program::Results Program::run(const OnnxState& state, std::vector<Value> inputs, BatchChange batch) const {
  std::vector<Value> values = initial_values_, operands;
  std::size_t next = 1;
  for (const Tensor& tensor : state.tensors) values[next++].tensor = tensor;
  for (Value& input : inputs) values[next++] = std::move(input);

  // A model that has been converted to float64 still has the file's constants and casts.
  const bool widens = takes_float32_ && !state.tensors.empty() && state.tensors[0].dtype() == float64;
  Results results;
  for (const Step& step : steps_) {
    operands.clear();
    for (const Source& source : step.sources)
      operands.push_back(source.is_last_use ? std::exchange(values[source.place], {}) : values[source.place]);
    for (std::size_t i = 0; widens && i < operands.size(); ++i) {
      Tensor& values = operands[i].tensor;
      if (values.defined() && values.dtype() == float32) values = values.to(float64);
    }
    const bool training = is_training(step, state);
    const auto follow = [&] { return follow_batch(*step.op, step.node, opset_, training, operands, batch); };
    if (step.is_transposition && operands[0].parts.empty()) {
      transpose_value(step.node, operands[0]);
    } else {
      std::optional<int64_t> axis = follow();
      if (!axis) rejoin_by_rows(operands, batch), axis = follow();
      axis ? run_whole(step, training, *axis, operands) : run_in_parts(step, training, batch, operands);
      results.needed_parts = results.needed_parts || !axis;
    }
    for (std::size_t i = 0; i < step.targets.size(); ++i) {
      if (step.targets[i] != 0) values[step.targets[i]] = std::move(operands[i]);
    }
  }
  for (const std::size_t place : results_) {
    Value value = values[place];
    const bool has_own_axis =
        value.axis > 0 && value.size(0) != batch.declared && value.size(value.axis) == batch.actual;
    if (value.axis > 0 && !has_own_axis && batch.actual % batch.declared == 0)
      value = joined(parts_of(value, batch), batch);
    results.values.push_back(value.parts.empty() ? std::move(value).permuted() : stack(value.parts));
  }
  return results;
}

}  // namespace reelgrad::detail::onnx
