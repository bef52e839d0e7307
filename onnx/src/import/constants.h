#pragma once

#include <unordered_map>

#include "onnx/src/graph.h"

namespace reelgrad::detail::onnx {

/// The values of a graph that follow from its initializers alone, and can be computed ahead.
class Constants {
 public:
  /// The graph is sorted. It must outlive this, and keep its nodes where they are.
  Constants(Graph& graph, NameSource& names);

  bool contains(const Name& name) const { return values_.contains(name); }
  const Tensor& at(const Name& name) const { return values_.at(name); }
  /// The constant that this one only shows in another shape or dtype.
  const Name& origin_of(const Name& name) const;
  /// Of any value. Null for an input or an initializer.
  Node* maker(const Name& value) const;
  bool comes_from(const Name& value, std::initializer_list<std::string_view> types) const;

  /// Makes the constant an initializer with that role.
  void give_role(const Name& name, Role role);
  /// A new initializer with the same values.
  Name duplicate(const Name& name);
  /// Makes an input of a batch norm a buffer that nothing else reads, as the norm writes to it.
  void make_statistic(Name& input);

  /// Those that a run reads, and that no parameter or buffer has gone into. The graph's nodes may have moved.
  StateDict without_state() &&;

 private:
  void spend(double values);
  Tensor copy_of(const Tensor& values);
  void fold(const Node& node);

  Graph& graph_;
  NameSource& names_;
  StateDict values_;
  std::unordered_map<Name, Node*> makers_;
  std::unordered_map<Name, Name> origins_;
  std::unordered_map<Name, int64_t> readers_;
  double derived_values_ = 0;
};

}  // namespace reelgrad::detail::onnx
