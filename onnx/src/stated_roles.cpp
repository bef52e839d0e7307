#include "onnx/src/stated_roles.h"

#include <algorithm>
#include <set>

#include "onnx/src/message.h"

namespace reelgrad::detail::onnx {
namespace {

using Pairs = std::map<std::string, std::string>;

void take_listed_roles(const char* key, Role role, Graph& graph) {
  const auto entry = graph.metadata.extract(key);
  if (entry.empty()) return;
  graph.role_source = RoleSource::list;
  const std::string& names = entry.mapped();
  for (std::size_t begin = 0, end = 0; (end = names.find('\0', begin)) != std::string::npos; begin = end + 1)
    graph.roles[names.substr(begin, end - begin)] = role;
}

/// Each text between single quotes whose opening one ends `lead`.
Names quoted_after(std::string_view text, std::string_view lead) {
  Names found;
  for (std::size_t at = text.find(lead); at != text.npos; at = text.find(lead, at + 1)) {
    const std::size_t begin = at + lead.size();
    at = std::min(text.find('\'', begin), text.size());
    found.emplace_back(text.substr(begin, at - begin));
  }
  return found;
}

std::pair<Name, Pairs> read_value_notes(Message message) {
  std::pair<Name, Pairs> notes;
  while (const auto field = message.next()) {
    switch (field) {
      case value_field::name: notes.first = message.bytes(); break;
      case value_field::metadata: message.append_pair(notes.second); break;
      default: message.skip();
    }
  }
  return notes;
}

}  // namespace

void read_stated_roles(std::string_view body, Graph& graph) {
  take_listed_roles(parameters_key, Role::parameter, graph);
  take_listed_roles(buffers_key, Role::buffer, graph);
  Pairs about_graph, folded_from;
  Message message(body);
  while (const auto field = message.next()) {
    if (field == graph_field::metadata) {
      message.append_pair(about_graph);
    } else if (field == graph_field::value_info) {
      auto [name, notes] = read_value_notes(Message(message.bytes()));
      const auto sources = notes.find("pkg.onnxscript.optimizer.folded_from");
      if (sources != notes.end() && graph.initializers.contains(name)) folded_from[name] = sources->second;
    } else {
      message.skip();
    }
  }
  const auto signature = about_graph.find("pkg.torch.export.ExportedProgram.graph_signature");
  if (signature == about_graph.end() || graph.role_source == RoleSource::list) return;

  const Names parameters = quoted_after(signature->second, "PARAMETER target='");
  const std::set<Name> trained(parameters.begin(), parameters.end());
  for (const auto& [name, values] : graph.initializers) {
    if (values.numel() <= 1) graph.roles[name] = Role::constant;
  }
  for (const char* kind : {"BUFFER target='", "CONSTANT_TENSOR target='"}) {
    for (const Name& name : quoted_after(signature->second, kind)) graph.roles[name] = Role::buffer;
  }
  for (const Name& name : parameters) graph.roles[name] = Role::parameter;
  for (const auto& [name, sources] : folded_from) {
    const auto is_trained = [&](const Name& source) { return trained.contains(source); };
    graph.roles[name] =
        std::ranges::any_of(quoted_after(sources, "'"), is_trained) ? Role::parameter : Role::constant;
  }
}

}  // namespace reelgrad::detail::onnx
