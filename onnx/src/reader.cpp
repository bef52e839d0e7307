// Of the graphs within attributes only the first level is looked at, so no file can make the reader recurse.

#include <algorithm>

#include "io/src/file.h"
#include "onnx/src/import/lowering.h"
#include "onnx/src/import/operators.h"
#include "onnx/src/message.h"
#include "onnx/src/stated_roles.h"
#include "onnx/src/tensor_reader.h"

namespace reelgrad::detail::onnx {
namespace {

constexpr std::size_t most_nodes = 100'000;  // and as many initializers, inputs and outputs
constexpr std::size_t most_attributes = 64;
constexpr std::size_t most_operands = 4096;
constexpr std::size_t longest_name = 4096;

Name read_name(Message& message) {
  const std::string_view name = message.bytes();
  check(name.size() <= longest_name, "it has a name of {} bytes, and the limit is {}", name.size(),
        longest_name);
  return Name(name);
}

/// The bytes of each field with that number.
std::vector<std::string_view> fields_of(std::string_view bytes, std::uint32_t number, std::size_t limit,
                                        const char* what) {
  std::vector<std::string_view> found;
  Message message(bytes);
  while (const auto field = message.next()) {
    field == number ? found.push_back(message.bytes()) : message.skip();
    check(found.size() <= limit, "it has more than the limit of {} {}", limit, what);
  }
  return found;
}

std::optional<std::string_view> field_of(std::string_view bytes, std::uint32_t number, const char* what) {
  const std::vector<std::string_view> found = fields_of(bytes, number, 1, what);
  return found.empty() ? std::nullopt : std::optional(found[0]);
}

/// Nothing for the kinds that no supported operator has. A value of 0, or an empty one, may be left out.
std::optional<Attribute> read_attribute(Message message, TensorReader& tensors) {
  Name name;
  int64_t type = 0, integer = 0;
  double number = 0;
  std::string_view text, tensor;
  Integers integers;
  std::vector<double> numbers;
  while (const auto field = message.next()) {
    switch (field) {
      case attribute_field::name: name = read_name(message); break;
      case attribute_field::type: type = message.integer(); break;
      case attribute_field::integer: integer = message.integer(); break;
      case attribute_field::number: number = message.number(); break;
      case attribute_field::text: text = message.bytes(); break;
      case attribute_field::tensor: tensor = message.bytes(); break;
      case attribute_field::integers: message.append_integers(integers); break;
      case attribute_field::numbers: message.append_floats(numbers); break;
      default: message.skip();
    }
  }
  switch (type) {
    case attribute_type::integer: return Attribute(name, integer);
    case attribute_type::number: return Attribute(name, number);
    case attribute_type::text: return Attribute(name, std::string(text));
    case attribute_type::tensor: return Attribute(name, tensors.read(tensor).second);
    case attribute_type::integers: return Attribute(name, Attribute::Value(std::move(integers)));
    case attribute_type::numbers: return Attribute(name, std::move(numbers));
    default: check(type != 0, "it is damaged: the attribute \"{:.100}\" has no type", name); return {};
  }
}

bool is_own_domain(std::string_view domain) { return domain.empty() || domain == "ai.onnx"; }

/// Without its attributes.
Node read_node(Message message) {
  Node node;
  Name domain;
  while (const auto field = message.next()) {
    switch (field) {
      case node_field::input: node.inputs.push_back(read_name(message)); break;
      case node_field::output: node.outputs.push_back(read_name(message)); break;
      case node_field::op_type: node.type = read_name(message); break;
      case node_field::domain: domain = read_name(message); break;
      default: message.skip();
    }
    check(std::max(node.inputs.size(), node.outputs.size()) <= most_operands,
          "a node has more than the limit of {} inputs or outputs", most_operands);
  }
  if (!is_own_domain(domain)) node.type = domain + "." + node.type;
  return node;
}

Dimension read_dimension(Message message) {
  Dimension size = std::string("?");
  while (const auto field = message.next()) {
    if (field == dim_field::value) {
      if (const int64_t value = message.integer(); value >= 0) size = value;
    } else if (field == dim_field::param) {
      size = read_name(message);
    } else {
      message.skip();
    }
  }
  return size;
}

Name name_of_value(std::string_view bytes) {
  return Name(field_of(bytes, value_field::name, "name for a value").value_or(""));
}

ValueInfo read_value_info(std::string_view bytes) {
  ValueInfo info = {name_of_value(bytes)};
  const auto type = field_of(bytes, value_field::type, "type for a value");
  if (!type) return info;
  const auto tensor = field_of(*type, type_field::tensor, "type for a value");
  check(tensor.has_value(), "its input or output \"{:.200}\" is not a tensor", info.name);
  Message message(*tensor);
  while (const auto field = message.next()) {
    if (field == tensor_type_field::element) {
      if (const int64_t code = message.integer(); code != 0) info.dtype = dtype_of_code(code);
    } else if (field == tensor_type_field::shape) {
      info.shape.emplace();
      for (const auto dim :
           fields_of(message.bytes(), shape_field::dim, max_dims, "dimensions in an input or output"))
        info.shape->push_back(read_dimension(Message(dim)));
    } else {
      message.skip();
    }
  }
  return info;
}

void read_attributes(std::string_view bytes, TensorReader& tensors, Node& node) {
  for (const auto field : fields_of(bytes, node_field::attribute, most_attributes, "attributes in a node")) {
    if (auto attribute = read_attribute(Message(field), tensors))
      node.attributes.push_back(std::move(*attribute));
  }
}

/// The nodes of the graph in the attribute `name`.
std::vector<Node> read_branch(std::string_view bytes, std::string_view name, TensorReader& tensors) {
  std::vector<Node> nodes;
  for (const auto field : fields_of(bytes, node_field::attribute, most_attributes, "attributes in a node")) {
    if (field_of(field, attribute_field::name, "name for an attribute") != name) continue;
    const std::string_view body =
        field_of(field, attribute_field::graph, "graph in an attribute").value_or("");
    for (const auto node : fields_of(body, graph_field::node, most_nodes, "nodes"))
      read_attributes(node, tensors, nodes.emplace_back(read_node(Message(node))));
  }
  return nodes;
}

/// A `ZipMap` only pairs probabilities with their classes' names, so they stand for it.
void read_outputs(std::string_view bytes, Graph& graph) {
  std::map<Name, Name> zipped;
  for (const Node& node : graph.nodes) {
    if (node.type == "ai.onnx.ml.ZipMap" && !node.inputs.empty() && !node.outputs.empty())
      zipped[node.outputs[0]] = node.inputs[0];
  }
  Names unzipped;
  for (const auto field : fields_of(bytes, graph_field::output, most_nodes, "outputs")) {
    const auto found = zipped.find(name_of_value(field));
    found != zipped.end() ? unzipped.push_back(found->second)
                          : graph.outputs.push_back(read_value_info(field));
  }
  if (!graph.outputs.empty()) return;
  for (const Name& name : unzipped) graph.outputs.push_back({name});
}

void read_nodes(std::string_view bytes, TensorReader& tensors, const Names& outputs, Graph& graph) {
  const std::vector<std::string_view> nodes = fields_of(bytes, graph_field::node, most_nodes, "nodes");
  for (const std::string_view node : nodes) graph.nodes.push_back(read_node(Message(node)));
  if (outputs.empty()) read_outputs(bytes, graph);
  for (const Name& name : outputs) {
    const auto makes_it = [&](const Node& node) { return std::ranges::count(node.outputs, name) > 0; };
    check(std::ranges::any_of(graph.nodes, makes_it), "it has no value named \"{:.200}\"", name);
    graph.outputs.push_back({name});
  }
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    if (graph.nodes[i].type != "If") continue;
    lower_squeezing_if(graph.nodes[i], read_branch(nodes[i], "then_branch", tensors),
                       read_branch(nodes[i], "else_branch", tensors));
  }
  // Operators first, as what is unsupported about them says more than an odd tensor of theirs would.
  const std::vector<bool> needed = needed_nodes(graph);
  Names types;
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    if (needed[i] && !is_lowered(graph.nodes[i].type)) types.push_back(graph.nodes[i].type);
  }
  check_operators(types);
  check(graph.opset != 0, "it is damaged or cut short: it names no operator set");
  check(graph.opset >= oldest_opset && graph.opset <= newest_opset,
        "it has operator set {}, but reelgrad reads {} to {}; onnx.version_converter can change it",
        graph.opset, oldest_opset, newest_opset);
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    if (needed[i]) read_attributes(nodes[i], tensors, graph.nodes[i]);
  }
}

void read_body(std::string_view bytes, TensorReader tensors, const Names& outputs, Graph& graph) {
  read_nodes(bytes, tensors, outputs, graph);
  fields_of(bytes, graph_field::sparse_initializer, 0, "sparse tensors");
  for (const auto field : fields_of(bytes, graph_field::initializer, most_nodes, "tensors")) {
    const auto [name, values] = tensors.read(field);
    check(graph.initializers.emplace(name, values).second, "it is damaged: two tensors are named \"{:.200}\"",
          name);
  }
  for (const auto field : fields_of(bytes, graph_field::input, most_nodes, "inputs")) {
    ValueInfo input = read_value_info(field);
    // Old files list their weights as inputs too.
    if (!graph.initializers.contains(input.name)) graph.inputs.push_back(std::move(input));
  }
  read_stated_roles(bytes, graph);
  lower_operators(graph);
}

void read_opset(Message message, Graph& graph) {
  std::string_view domain;
  int64_t version = 0;
  while (const auto field = message.next()) {
    switch (field) {
      case opset_field::domain: domain = message.bytes(); break;
      case opset_field::version: version = message.integer(); break;
      default: message.skip();
    }
  }
  if (is_own_domain(domain)) graph.opset = version;
}

}  // namespace

Graph read_graph(std::string_view bytes, const std::filesystem::path& file, const Names& outputs) try {
  Graph graph;
  graph.opset = 0;
  std::optional<std::string_view> body;
  std::string producer_version;
  Message message(bytes);
  while (const auto field = message.next()) {
    switch (field) {
      case model_field::producer: graph.producer = read_name(message); break;
      case model_field::producer_version: producer_version = read_name(message); break;
      case model_field::graph: body = message.bytes(); break;
      case model_field::opset: read_opset(Message(message.bytes()), graph); break;
      case model_field::metadata: message.append_pair(graph.metadata); break;
      default: message.skip();
    }
    check(graph.metadata.size() <= most_nodes, "it has more than the limit of {} entries of metadata",
          most_nodes);
  }
  check(body.has_value(), "it is not an ONNX model: it has no graph");
  if (!producer_version.empty()) graph.producer += " " + producer_version;
  read_body(*body, TensorReader(file), outputs, graph);
  return graph;
} catch (const protozero::end_of_buffer_exception&) {
  fail("it is cut short or damaged: a part of it reaches past the end");
} catch (const protozero::exception&) {
  fail("it is damaged, or not an ONNX model");
}

Graph read_graph_file(const std::filesystem::path& path, const Names& outputs) {
  const InputFile file(path);
  check_file(file.size() <= largest_file_bytes, path, "it has {} bytes, but an ONNX file holds at most 2 GiB",
             file.size());
  const std::string start = file.read(0, std::min<std::int64_t>(file.size(), 32));
  check_file(!start.empty(), path, "it is empty");
  check_file(!start.starts_with("version https://git-lfs"), path,
             "it is a Git LFS pointer, not the model; run `git lfs pull`");
  check_file(!start.starts_with("PK\3\4"), path,
             "it is a zip archive, as PyTorch's and Keras's own files are, not an ONNX model");
  check_file(start.size() < 9 || start.substr(4, 5) != std::string_view("\0\0\0\0{", 5), path,
             "it is a safetensors file, not an ONNX model");
  try {
    return read_graph(file.read(0, file.size()), path, outputs);
  } catch (const ArgumentError& error) {
    fail_file(path, "{}", error.what());
  }
}

}  // namespace reelgrad::detail::onnx
