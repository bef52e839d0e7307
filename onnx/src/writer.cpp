#include <reelgrad/core/runtime.h>

#include <protozero/pbf_writer.hpp>

#include "core/src/tensor_impl.h"
#include "onnx/src/graph.h"
#include "onnx/src/proto.h"

namespace reelgrad::detail::onnx {
namespace {

using protozero::pbf_writer;

void write_tensor(pbf_writer out, const Name& name, const Tensor& values) {
  for (const int64_t size : values.shape()) out.add_int64(tensor_field::dims, size);
  out.add_int64(tensor_field::data_type, type_code(values.dtype()));
  out.add_string(tensor_field::name, name);
  out.add_bytes(tensor_field::raw_data, static_cast<const char*>(packed("export_onnx", values).data_ptr()),
                values.numel() * element_size(values.dtype()));
}

void write_attribute(pbf_writer out, const Attribute& attribute) {
  out.add_string(attribute_field::name, attribute.name);
  if (const auto* integer = std::get_if<int64_t>(&attribute.value)) {
    out.add_int64(attribute_field::integer, *integer);
    out.add_enum(attribute_field::type, attribute_type::integer);
  } else if (const auto* number = std::get_if<double>(&attribute.value)) {
    out.add_float(attribute_field::number, static_cast<float>(*number));
    out.add_enum(attribute_field::type, attribute_type::number);
  } else if (const auto* text = std::get_if<std::string>(&attribute.value)) {
    out.add_string(attribute_field::text, *text);
    out.add_enum(attribute_field::type, attribute_type::text);
  } else if (const auto* integers = std::get_if<Integers>(&attribute.value)) {
    for (const int64_t value : *integers) out.add_int64(attribute_field::integers, value);
    out.add_enum(attribute_field::type, attribute_type::integers);
  } else if (const auto* numbers = std::get_if<std::vector<double>>(&attribute.value)) {
    for (const double value : *numbers) out.add_float(attribute_field::numbers, static_cast<float>(value));
    out.add_enum(attribute_field::type, attribute_type::numbers);
  } else {
    write_tensor({out, attribute_field::tensor}, "", std::get<Tensor>(attribute.value));
    out.add_enum(attribute_field::type, attribute_type::tensor);
  }
}

void write_node(pbf_writer out, const Node& node) {
  for (const Name& input : node.inputs) out.add_string(node_field::input, input);
  for (const Name& output : node.outputs) out.add_string(node_field::output, output);
  out.add_string(node_field::name, node.outputs[0]);
  out.add_string(node_field::op_type, node.type);
  for (const Attribute& attribute : node.attributes) write_attribute({out, node_field::attribute}, attribute);
}

void write_value_info(pbf_writer out, const ValueInfo& info) {
  out.add_string(value_field::name, info.name);
  pbf_writer type(out, value_field::type), tensor(type, type_field::tensor);
  tensor.add_int64(tensor_type_field::element, type_code(info.dtype));
  if (!info.shape) return;
  std::string dims;  // apart, because protozero drops an empty nested message, and a scalar's shape is one
  for (const Dimension& size : *info.shape) {
    pbf_writer list(dims), entry(list, shape_field::dim);
    const auto* fixed = std::get_if<int64_t>(&size);
    fixed != nullptr ? entry.add_int64(dim_field::value, *fixed)
                     : entry.add_string(dim_field::param, std::get<std::string>(size));
  }
  tensor.add_message(tensor_type_field::shape, dims);
}

void write_body(pbf_writer out, const Graph& graph) {
  for (const Node& node : graph.nodes) write_node({out, graph_field::node}, node);
  out.add_string(graph_field::name, "model");
  for (const auto& [name, values] : graph.initializers)
    write_tensor({out, graph_field::initializer}, name, values);
  for (const ValueInfo& input : graph.inputs) write_value_info({out, graph_field::input}, input);
  for (const ValueInfo& output : graph.outputs) write_value_info({out, graph_field::output}, output);
}

}  // namespace

std::string write_graph(const Graph& graph) {
  constexpr int64_t room_for_nodes = 1 << 24;
  int64_t weight_bytes = 0;
  for (const auto& [name, values] : graph.initializers) {
    weight_bytes += values.numel() * element_size(values.dtype());
    check(weight_bytes <= largest_file_bytes - room_for_nodes,
          "export_onnx: with {} {}, the model is beyond the 2 GiB that an ONNX file holds", name,
          values.shape());
  }
  std::string bytes;
  pbf_writer out(bytes);
  out.add_int64(model_field::ir_version, 8);
  out.add_string(model_field::producer, "reelgrad");
  out.add_string(model_field::producer_version, std::string(version()));
  write_body({out, model_field::graph}, graph);
  pbf_writer(out, model_field::opset).add_int64(opset_field::version, graph.opset);
  std::map<std::string, std::string> metadata = graph.metadata;
  if (graph.role_source == RoleSource::list) {
    metadata[parameters_key] = metadata[buffers_key] = "";
    for (const auto& [name, role] : graph.roles)
      metadata[role == Role::parameter ? parameters_key : buffers_key] += name + '\0';
  }
  for (const auto& [key, value] : metadata) {
    pbf_writer pair(out, model_field::metadata);
    pair.add_string(pair_field::key, key);
    pair.add_string(pair_field::value, value);
  }
  return bytes;
}

}  // namespace reelgrad::detail::onnx
