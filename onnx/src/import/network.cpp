#include "onnx/src/import/network.h"

#include <algorithm>

namespace reelgrad::detail::onnx {

std::shared_ptr<const Program> Network::program_for(const Names& wanted) const {
  constexpr std::size_t most_programs = 16;
  const std::lock_guard lock(mutex_);
  if (const auto found = programs_.find(wanted); found != programs_.end()) return found->second;
  Names values = wanted;
  if (wanted.empty()) {
    for (const ValueInfo& output : prepared_.graph.outputs) values.push_back(output.name);
  }
  auto program = std::make_shared<const Program>(prepared_, values);
  if (programs_.size() == most_programs) programs_.clear();
  return programs_[wanted] = std::move(program);
}

void Network::check_inputs(const std::vector<Tensor>& inputs) const {
  const std::vector<ValueInfo>& declared = prepared_.graph.inputs;
  check(inputs.size() == declared.size(), "the ONNX model has {} inputs, but got {}", declared.size(),
        inputs.size());
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const ValueInfo& info = declared[i];
    check(inputs[i].defined(), "the ONNX model's input \"{}\" is an undefined tensor", info.name);
    check(inputs[i].dtype() == info.dtype ||
              (is_floating_point(inputs[i].dtype()) && is_floating_point(info.dtype)),
          "the ONNX model's input \"{}\" must be {}, but is {}", info.name, info.dtype, inputs[i].dtype());
    if (info.shape && std::ssize(*info.shape) != inputs[i].dim()) {
      fail("the ONNX model's input \"{}\" must have {} dimensions, but is {}", info.name, info.shape->size(),
           inputs[i].shape());
    }
  }
}

Program::Results Network::run(const OnnxState& state, const std::vector<Tensor>& inputs,
                              const Names& wanted) const {
  check_inputs(inputs);
  const std::size_t count = prepared_.state.size();
  check(state.tensors.size() == count && state.holder_is_training.size() == count &&
            std::all_of(state.tensors.begin(), state.tensors.end(), std::mem_fn(&Tensor::defined)),
        "the ONNX model needs a state of {} tensors", count);
  const std::vector<ValueInfo>& infos = prepared_.graph.inputs;
  const bool has_batch = !inputs.empty() && infos[0].size(0) > 0;
  const BatchChange batch = has_batch ? BatchChange{infos[0].size(0), inputs[0].size(0)} : BatchChange();
  check(batch.actual > 0, "the ONNX model was written for batches of {}, and cannot take an empty one",
        batch.declared);
  std::vector<Value> values;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const bool has_parts = batch.declared != batch.actual && infos[i].size(0) == batch.declared &&
                           inputs[i].size(0) == batch.actual;
    values.push_back({.tensor = inputs[i], .axis = has_parts ? 0 : same_for_all_parts});
  }
  return program_for(wanted)->run(state, std::move(values), batch);
}

}  // namespace reelgrad::detail::onnx
