#pragma once

// An ONNX model in memory, as import reads it and export writes it. Values are referred to by name.

#include <reelgrad/core/state_dict.h>

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_set>
#include <variant>
#include <vector>

#include "core/src/check.h"

namespace reelgrad::detail::onnx {

using std::int64_t;
using Name = std::string;
using Names = std::vector<Name>;
using Integers = std::vector<int64_t>;

inline constexpr int64_t oldest_opset = 7;
inline constexpr int64_t newest_opset = 29;
inline constexpr int64_t written_opset = 17;

struct Attribute {
  using Value = std::variant<int64_t, double, std::string, Integers, std::vector<double>, Tensor>;

  Attribute(std::string key, Value content) : name(std::move(key)), value(std::move(content)) {}
  Attribute(std::string key, const Shape& list)
      : Attribute(std::move(key), Value(Integers(list.begin(), list.end()))) {}

  std::string name;
  Value value;
};

struct Node {
  /// The operator, after its domain and a dot if that is not ONNX's own.
  std::string type;
  /// An empty name leaves an optional input or output out.
  Names inputs;
  Names outputs;
  std::vector<Attribute> attributes = {};

  /// Null if the node has no such attribute. It is an error if it has another type.
  template <class T>
  const T* find(std::string_view name) const {
    for (const Attribute& attribute : attributes) {
      if (attribute.name != name) continue;
      check(std::holds_alternative<T>(attribute.value), "the attribute {} of {} has the wrong type", name,
            type);
      return &std::get<T>(attribute.value);
    }
    return nullptr;
  }
  int64_t integer(std::string_view name, int64_t otherwise) const;
  double number(std::string_view name, double otherwise) const;
  std::string_view text(std::string_view name, std::string_view otherwise) const;
  /// Empty if the node has no such attribute.
  const Integers& integers(std::string_view name) const;

  bool is_one_of(std::initializer_list<std::string_view> types) const;
};

/// A size of an input or an output: a number, or the name of one that varies.
using Dimension = std::variant<int64_t, std::string>;

struct ValueInfo {
  Name name;
  DType dtype = float32;
  std::optional<std::vector<Dimension>> shape = {};

  /// -1 if it varies or is not declared.
  int64_t size(std::size_t dim) const;
};

/// What training does with an initializer.
enum class Role : std::uint8_t { constant, buffer, parameter };

enum class RoleSource : std::uint8_t {
  use,          ///< how the nodes use it, where `Graph::roles` does not say
  list,         ///< `Graph::roles` alone
  version_0_2,  ///< what that version made of its use
};

struct Graph {
  int64_t opset = written_opset;
  std::string producer;
  std::vector<ValueInfo> inputs;
  std::vector<ValueInfo> outputs;
  StateDict initializers;
  std::vector<Node> nodes;
  std::map<std::string, std::string> metadata;
  std::map<Name, Role> roles;
  RoleSource role_source = RoleSource::use;
};

// Operators that only import makes.
inline constexpr const char* squeeze_if_operator = "reelgrad.SqueezeIf";    // (x, condition), with `axes`
inline constexpr const char* split_at_operator = "reelgrad.SplitAt";        // (x, sizes, which piece)
inline constexpr const char* resize_like_operator = "reelgrad.ResizeLike";  // (maps, other maps)

/// Hands out names that no other value has.
class NameSource {
 public:
  NameSource() = default;
  explicit NameSource(const Graph& graph);

  /// `wanted`, with a number after it if it is taken.
  Name reserve(const std::string& wanted);

 private:
  std::unordered_set<Name> taken_;
};

/// `TensorProto.DataType`.
int64_t type_code(DType dtype);
/// The dtype that holds values of that type: float32 for the 16-bit floats, and a wider one for some
/// integers.
DType dtype_of_code(int64_t code);

/// `file` is where the bytes came from, beside which weights may lie; if it is empty, none may. `outputs`, if
/// there are any, take the place of the file's. Only the form of the bytes and the operators are checked.
/// Throws an `ArgumentError`.
Graph read_graph(std::string_view bytes, const std::filesystem::path& file, const Names& outputs = {});
/// Throws a `FileError`.
Graph read_graph_file(const std::filesystem::path& path, const Names& outputs = {});
std::string write_graph(const Graph& graph);

}  // namespace reelgrad::detail::onnx
