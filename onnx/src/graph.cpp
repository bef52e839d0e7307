#include "onnx/src/graph.h"

#include <reelgrad/core/runtime.h>

#include <protozero/pbf_writer.hpp>

#include "core/src/check.h"
#include "core/src/tensor_impl.h"

namespace reelgrad::detail::onnx {
namespace {

using protozero::pbf_writer;

// The numbers of the fields in onnx.proto.
namespace model_field {
enum { ir_version = 1, producer_name = 2, producer_version = 3, graph = 7, opset_import = 8, metadata = 14 };
}
namespace graph_field {
enum { node = 1, name = 2, initializer = 5, input = 11, output = 12 };
}
namespace node_field {
enum { input = 1, output = 2, name = 3, op_type = 4, attribute = 5 };
}
namespace attribute_field {
enum { name = 1, number = 2, integer = 3, text = 4, integers = 8, type = 20 };
}
namespace tensor_field {
enum { dims = 1, data_type = 2, name = 8, raw_data = 9 };
}

/// Protocol Buffers' limit, less room for what surrounds the graph.
constexpr int64_t largest_graph_bytes = INT32_MAX - (1 << 24);

void write_attribute(pbf_writer out, const Attribute& attribute) {
  enum { float_type = 1, int_type = 2, string_type = 3, ints_type = 7 };
  out.add_string(attribute_field::name, attribute.name);
  if (const auto* integer = std::get_if<int64_t>(&attribute.value)) {
    out.add_int64(attribute_field::integer, *integer);
    out.add_enum(attribute_field::type, int_type);
  } else if (const auto* number = std::get_if<double>(&attribute.value)) {
    out.add_float(attribute_field::number, static_cast<float>(*number));
    out.add_enum(attribute_field::type, float_type);
  } else if (const auto* text = std::get_if<std::string>(&attribute.value)) {
    out.add_string(attribute_field::text, *text);
    out.add_enum(attribute_field::type, string_type);
  } else {
    for (const int64_t value : std::get<Shape>(attribute.value))
      out.add_int64(attribute_field::integers, value);
    out.add_enum(attribute_field::type, ints_type);
  }
}

void write_value_info(pbf_writer out, const Name& name, DType dtype, const std::vector<Dimension>& shape) {
  enum {
    name_field = 1,
    type = 2,
    tensor_type = 1,
    elem_type = 1,
    shape_field = 2,
    dim = 1,
    dim_value = 1,
    dim_param = 2
  };
  std::string dims;  // apart, because protozero drops an empty nested message, and a scalar's shape is one
  for (const Dimension& size : shape) {
    pbf_writer list(dims), entry(list, dim);
    const auto* fixed = std::get_if<int64_t>(&size);
    fixed != nullptr ? entry.add_int64(dim_value, *fixed)
                     : entry.add_string(dim_param, std::get<std::string>(size));
  }
  out.add_string(name_field, name);
  pbf_writer kind(out, type), tensor(kind, tensor_type);
  tensor.add_int64(elem_type, type_code(dtype));
  tensor.add_message(shape_field, dims);
}

}  // namespace

int64_t type_code(DType dtype) { return dtype == float32 ? 1 : dtype == uint8 ? 2 : dtype == int64 ? 7 : 11; }

Name Graph::reserve_name(const std::string& wanted) {
  Name name = wanted;
  for (std::size_t number = names_.size(); name.empty() || !names_.insert(name).second; ++number)
    name = fmt::format("{}_{}", wanted, number);
  return name;
}

Name Graph::constant(const Tensor& values, const std::string& wanted_name) {
  return unread_.emplace(reserve_name(wanted_name), values).first->first;
}

void Graph::write_initializer(const Name& name, const Tensor& values) {
  const int64_t bytes = values.numel() * element_size(values.dtype());
  check(std::ssize(fields_) + bytes <= largest_graph_bytes,
        "export_onnx: with {} {}, the model is beyond the 2 GiB that an ONNX file holds", name,
        values.shape());
  pbf_writer graph(fields_), out(graph, graph_field::initializer);
  for (const int64_t size : values.shape()) out.add_int64(tensor_field::dims, size);
  out.add_int64(tensor_field::data_type, type_code(values.dtype()));
  out.add_string(tensor_field::name, name);
  out.add_bytes(tensor_field::raw_data, static_cast<const char*>(packed("export_onnx", values).data_ptr()),
                bytes);
}

Name Graph::scalar(double value, DType dtype) { return constant(full({}, value, {.dtype = dtype})); }

Name Graph::integers(const std::vector<int64_t>& values) { return constant(tensor(values)); }

Name Graph::node(const std::string& type, const Names& inputs, const std::vector<Attribute>& attributes) {
  Name output = reserve_name(type);
  node_with_outputs(type, inputs, {output}, attributes);
  return output;
}

void Graph::node_with_outputs(const std::string& type, const Names& inputs, const Names& outputs,
                              const std::vector<Attribute>& attributes) {
  for (const Name& input : inputs) {
    if (const auto unread = unread_.extract(input)) write_initializer(input, unread.mapped());
  }
  pbf_writer graph(fields_), out(graph, graph_field::node);
  for (const Name& input : inputs) out.add_string(node_field::input, input);
  for (const Name& output : outputs) out.add_string(node_field::output, output);
  out.add_string(node_field::name, outputs[0]);
  out.add_string(node_field::op_type, type);
  for (const Attribute& attribute : attributes) write_attribute({out, node_field::attribute}, attribute);
}

void Graph::declare_input(const Name& name, DType dtype, const std::vector<Dimension>& shape) {
  pbf_writer graph(fields_);
  write_value_info({graph, graph_field::input}, name, dtype, shape);
}

void Graph::declare_output(const Name& name, DType dtype, const std::vector<Dimension>& shape) {
  pbf_writer graph(fields_);
  write_value_info({graph, graph_field::output}, name, dtype, shape);
}

std::string Graph::model(const std::map<std::string, std::string>& metadata) const {
  enum { opset_version = 2, key = 1, value = 2 };
  std::string bytes, graph_name;
  pbf_writer{graph_name}.add_string(graph_field::name, "model");
  pbf_writer out(bytes);
  out.add_int64(model_field::ir_version, 8);
  out.add_string(model_field::producer_name, "reelgrad");
  out.add_string(model_field::producer_version, std::string(version()));
  out.add_bytes_vectored(model_field::graph, graph_name, fields_);
  pbf_writer(out, model_field::opset_import).add_int64(opset_version, 17);
  for (const auto& entry : metadata) {
    pbf_writer pair(out, model_field::metadata);
    pair.add_string(key, entry.first);
    pair.add_string(value, entry.second);
  }
  return bytes;
}

}  // namespace reelgrad::detail::onnx
