#pragma once

// Exporters write some ops as several nodes. Running them as one lets the ops fuse and saves their
// temporaries.

#include <optional>
#include <unordered_map>

#include "onnx/src/import/operators.h"

namespace reelgrad::detail::onnx {

/// A node that makes the same output as the last one of a pattern.
struct Shortcut {
  const Operator* op;
  Node node;
};

class PatternFinder {
 public:
  /// Both must outlive it.
  PatternFinder(const Graph& graph, const StateDict& constants);

  /// The pattern's other nodes stay in the graph, for whatever else reads them.
  std::optional<Shortcut> find(const Node& last) const;

 private:
  struct Term;
  using Bindings = std::map<std::string_view, Name>;

  static Term parse(std::string_view& text);
  bool matches(const Term& term, const Name& value, Bindings& bindings) const;
  std::optional<double> number(const Name& value) const;
  std::string_view special_type(const Node& node) const;

  const StateDict& constants_;
  std::unordered_map<Name, const Node*> producers_;
};

}  // namespace reelgrad::detail::onnx
