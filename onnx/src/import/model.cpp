#include <reelgrad/onnx/import.h>

#include <algorithm>
#include <unordered_map>

#include "io/src/file.h"
#include "onnx/src/import/network.h"
#include "onnx/src/proto.h"

namespace reelgrad {
namespace {

/// Holds the tensors whose names start alike.
struct OnnxGroup : nn::Module {};

std::vector<OnnxValue> described(const std::vector<detail::onnx::ValueInfo>& infos) {
  std::vector<OnnxValue> values;
  for (const detail::onnx::ValueInfo& info : infos) {
    OnnxValue& value = values.emplace_back(OnnxValue{info.name, info.dtype});
    if (!info.shape) continue;
    value.shape.emplace();
    for (std::size_t d = 0; d < info.shape->size(); ++d) value.shape->push_back(info.size(d));
  }
  return values;
}

}  // namespace

OnnxModel::OnnxModel(detail::onnx::Graph graph)
    : network_(std::make_shared<detail::onnx::Network>(std::move(graph))) {
  std::unordered_map<std::string, Module*> groups;
  for (const auto& [name, is_parameter] : network_->prepared().state) {
    Module* holder = this;
    std::size_t start = 0;
    for (std::size_t dot = name.find('.'); dot != std::string::npos;
         start = dot + 1, dot = name.find('.', start)) {
      Module*& group = groups[name.substr(0, dot)];
      if (group == nullptr) group = &holder->register_module(name.substr(start, dot - start), OnnxGroup());
      holder = group;
    }
    const Tensor& values = this->graph().initializers.at(name);
    is_parameter ? holder->register_parameter(name.substr(start), values)
                 : holder->register_buffer(name.substr(start), values);
    state_.push_back(values);
    holders_.push_back(holder == this ? nullptr : holder);
  }
  Module::train(false);
}

OnnxModel OnnxModel::from_bytes(std::string_view bytes) {
  return OnnxModel(detail::onnx::read_graph(bytes, {}));
}

std::string OnnxModel::to_bytes() const { return detail::onnx::write_graph(graph()); }

const detail::onnx::Graph& OnnxModel::graph() const { return network_->prepared().graph; }

Tensor OnnxModel::forward(const Tensor& input) const {
  detail::check(graph().inputs.size() == 1 && graph().outputs.size() == 1,
                "the ONNX model has {} inputs and {} outputs, so it needs run() rather than forward()",
                graph().inputs.size(), graph().outputs.size());
  return run({input})[0];
}

OnnxState OnnxModel::own_state() const {
  OnnxState state = {state_, {}, is_training()};
  for (const Module* holder : holders_)
    state.holder_is_training.push_back((holder != nullptr ? holder : this)->is_training());
  return state;
}

std::vector<Tensor> OnnxModel::run(const std::vector<Tensor>& inputs,
                                   const std::vector<std::string>& values) const {
  return run_with(own_state(), inputs, values);
}

bool OnnxModel::runs_in_parts(const std::vector<Tensor>& inputs) const {
  return network_->run(own_state(), inputs, {}).needed_parts;
}

std::vector<Tensor> OnnxModel::run_with(const OnnxState& state, const std::vector<Tensor>& inputs,
                                        const std::vector<std::string>& values) const {
  return network_->run(state, inputs, values).values;
}

OnnxDescription OnnxModel::description() const {
  const detail::onnx::Graph& file = graph();
  OnnxDescription result = {file.opset, file.producer, described(file.inputs), described(file.outputs),
                            {},         file.metadata};
  for (const detail::onnx::Node& node : file.nodes) ++result.operators[node.type];
  return result;
}

std::vector<std::string> OnnxModel::value_names() const {
  std::vector<std::string> names;
  for (const detail::onnx::Node& node : graph().nodes) {
    for (const std::string& output : node.outputs) {
      if (!output.empty() && !network_->prepared().constants.contains(output)) names.push_back(output);
    }
  }
  return names;
}

std::vector<std::string> OnnxModel::state_names() const {
  std::vector<std::string> names;
  for (const auto& entry : network_->prepared().state) names.push_back(entry.name);
  return names;
}

std::vector<std::vector<std::string>> OnnxModel::layers() const { return network_->prepared().layers; }

void OnnxModel::freeze(std::string_view prefix, bool frozen) const {
  nn::Named<Tensor> chosen = named_parameters();
  std::erase_if(chosen, [&](const auto& entry) { return !entry.first.starts_with(prefix); });
  detail::check(!chosen.empty(), "freeze: no parameter's name starts with \"{}\"", prefix);
  for (const auto& entry : chosen) entry.second.requires_grad_(!frozen);
}

std::string OnnxModel::extra_repr() const {
  return fmt::format("opset={}, nodes={}", graph().opset, graph().nodes.size());
}

bool is_onnx_file(const std::filesystem::path& path) {
  std::error_code absent;
  if (!std::filesystem::is_regular_file(path, absent)) return false;
  const detail::InputFile file(path);
  return is_onnx_content(file.read(0, std::min<std::int64_t>(file.size(), 9)));
}

bool is_onnx_content(std::string_view bytes) {
  const std::string_view start = bytes.substr(0, 9);
  // The first field is a small version number. A safetensors file has its header at byte 8.
  return start.size() == 9 && start[0] == 8 && start[1] > 0 && start[1] < 64 && start[2] >= 0x10 &&
         start.substr(4) != std::string_view("\0\0\0\0{", 5);
}

OnnxModel import_onnx(const std::filesystem::path& path) try {
  return OnnxModel(detail::onnx::read_graph_file(path));
} catch (const ArgumentError& error) {
  detail::fail_file(path, "{}", error.what());
}

}  // namespace reelgrad
