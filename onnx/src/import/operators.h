#pragma once

// ONNX's operators, each as a function that calls the public ops.

#include <span>
#include <string_view>
#include <vector>

#include "onnx/src/graph.h"

namespace reelgrad::detail::onnx {

/// One run of a node.
struct Call {
  const Node& node;
  int64_t opset;
  /// Undefined where an optional one is left out.
  std::vector<Tensor>& inputs;
  bool training = false;
  /// If it is not empty, the node's operands and its result are `permute(order)` of the tensors here.
  Dims order = {};
  /// The outputs after the first.
  std::vector<Tensor> further = {};

  bool has(std::size_t i) const { return i < inputs.size() && inputs[i].defined(); }
  const Tensor& input(std::size_t i = 0) const;
  Tensor optional(std::size_t i) const { return has(i) ? inputs[i] : Tensor(); }
  /// Gives up the input, so that an op can overwrite it if this is its last use.
  Tensor take(std::size_t i = 0);
  /// Input `i`, or else the attribute that it was in older operator sets. Empty if there is neither.
  Integers integers(std::size_t i, std::string_view attribute = {}) const;
  /// The dimension of the first input that the node's `axis` means, counted from 0.
  int64_t dim(int64_t axis) const;
  /// Whether anything reads that output.
  bool wants(std::size_t output) const {
    return output < node.outputs.size() && !node.outputs[output].empty();
  }
};

/// Which operands may come in another order of dimensions, which saves channels-last graphs their copies.
enum class Reordered : std::uint8_t { none, first, all };
/// What bounds the size of the result. Only an operator with a bound is computed ahead from constants.
enum class SizeBound : std::uint8_t {
  unknown,
  view,
  sum_of_inputs,
  broadcast,
  product_of_inputs,
  listed_shape
};

struct Operator {
  std::string_view type;
  Tensor (*run)(Call&);
  SizeBound bound = SizeBound::unknown;
  Reordered reordered = Reordered::none;
};

std::span<const Operator> pointwise_operators();
std::span<const Operator> layer_operators();
std::span<const Operator> window_operators();
std::span<const Operator> shape_operators();
Tensor run_resize(Call& call);

/// The type must have passed `check_operators`.
const Operator& operator_for(std::string_view type);
/// Throws one error that lists all that is not supported.
void check_operators(const Names& types);
/// Runs the operator, and names the node in its errors.
Tensor run_operator(const Operator& op, Call& call);

/// The node's `perm`, checked.
Dims transposition(const Node& node, int64_t rank);

}  // namespace reelgrad::detail::onnx
