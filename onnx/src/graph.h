#pragma once

// Writes an ONNX model, with operator set 17. Values are referred to by name.

#include <reelgrad/core/tensor.h>

#include <map>
#include <set>
#include <string>
#include <variant>
#include <vector>

namespace reelgrad::detail::onnx {

using Name = std::string;
using Names = std::vector<Name>;

struct Attribute {
  std::string name;
  std::variant<std::int64_t, double, Shape, std::string> value;
};

/// A size of the model's input or output: a number, or the name of one that varies.
using Dimension = std::variant<std::int64_t, std::string>;

/// `TensorProto.DataType`.
std::int64_t type_code(DType dtype);
inline constexpr std::int64_t bool_type_code = 9;

class Graph {
 public:
  /// `wanted`, with a number after it if it is taken.
  Name reserve_name(const std::string& wanted);

  Name constant(const Tensor& values, const std::string& wanted_name = "constant");
  Name scalar(double value, DType dtype);
  /// A one-dimensional int64 constant.
  Name integers(const std::vector<std::int64_t>& values);

  /// An empty name among the inputs leaves an optional one out.
  Name node(const std::string& type, const Names& inputs, const std::vector<Attribute>& attributes = {});
  void node_with_outputs(const std::string& type, const Names& inputs, const Names& outputs,
                         const std::vector<Attribute>& attributes = {});

  void declare_input(const Name& name, DType dtype, const std::vector<Dimension>& shape);
  void declare_output(const Name& name, DType dtype, const std::vector<Dimension>& shape);

  /// The bytes of the file.
  std::string model(const std::map<std::string, std::string>& metadata) const;

 private:
  void write_initializer(const Name& name, const Tensor& values);

  std::map<Name, Tensor> unread_;  // constants, which are written once a node reads them
  std::string fields_;             // of the GraphProto
  std::set<Name> names_;
};

}  // namespace reelgrad::detail::onnx
