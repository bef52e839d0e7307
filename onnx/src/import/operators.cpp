#include "onnx/src/import/operators.h"

#include <reelgrad/onnx/import.h>

#include <algorithm>
#include <map>
#include <set>

namespace reelgrad {
namespace detail::onnx {
namespace {

const std::map<std::string_view, const Operator*>& operators_by_type() {
  static const auto table = [] {
    std::map<std::string_view, const Operator*> all;
    for (const auto family :
         {pointwise_operators(), layer_operators(), window_operators(), shape_operators()}) {
      for (const Operator& op : family) all[op.type] = &op;
    }
    return all;
  }();
  return table;
}

bool is_quantised(std::string_view type) {
  const auto has = [&](std::string_view part) { return type.find(part) != std::string_view::npos; };
  return has("uantize") || has("QLinear") || has("QGemm") || has("NBits") || type.ends_with("Integer");
}

}  // namespace

const Tensor& Call::input(std::size_t i) const {
  check(has(i), "it lacks input {}", i);
  return inputs[i];
}

Tensor Call::take(std::size_t i) {
  input(i);
  return std::move(inputs[i]);
}

Integers Call::integers(std::size_t i, std::string_view attribute) const {
  return has(i) ? inputs[i].to_vector<int64_t>() : node.integers(attribute);
}

int64_t Call::dim(int64_t axis) const {
  const int64_t rank = input().dim();
  check(axis >= -rank && axis < rank, "axis {} is out of range for {} dimensions", axis, rank);
  return order.empty() ? (axis + rank) % rank : order[axis];
}

const Operator& operator_for(std::string_view type) { return *operators_by_type().at(type); }

void check_operators(const Names& types) {
  constexpr std::size_t most_listed = 200;
  std::set<std::string_view> unknown;
  for (const Name& type : types) {
    if (!operators_by_type().contains(type)) unknown.insert(type);
  }
  if (unknown.empty()) return;
  std::string list;
  std::size_t count = 0;
  for (const std::string_view type : unknown) {
    if (++count <= most_listed) list += fmt::format("{}{:.100}", count > 1 ? ", " : "", type);
  }
  if (count > most_listed) list += fmt::format(" and {} more", count - most_listed);
  if (std::any_of(unknown.begin(), unknown.end(), is_quantised))
    list += ". It is quantised, and cannot be trained; use the float model that it was made from";
  if (unknown.contains("If") || unknown.contains("Loop") || unknown.contains("Scan"))
    list += ". It has control flow; export it by tracing, with fixed image sizes";
  fail("it has operators that reelgrad does not support: {}", list);
}

Tensor run_operator(const Operator& op, Call& call) try {
  Tensor result = op.run(call);
  for (std::size_t i = call.further.size() + 1; i < call.node.outputs.size(); ++i)
    check(!call.wants(i), "its output {} is not supported", i);
  return result;
} catch (const ArgumentError& error) {
  fail("the ONNX node {} that makes \"{:.200}\": {}", call.node.type, call.node.outputs[0], error.what());
}

}  // namespace detail::onnx

std::vector<std::string> onnx_operators() {
  std::vector<std::string> types;
  for (const auto& entry : detail::onnx::operators_by_type()) {
    if (!entry.first.starts_with("reelgrad.")) types.emplace_back(entry.first);
  }
  return types;
}

}  // namespace reelgrad
