// What each recorded op becomes in ONNX. Those that move or reduce values are here.

#include <reelgrad/core/factory.h>

#include "onnx/src/export/step.h"

namespace reelgrad::detail::onnx {
namespace {

Name reshape_node(const Step& s) {
  return s.node("Reshape", {s.input(), s.sizes("shape")}, {{"allowzero", int64_t{s.result().numel() == 0}}});
}

Name flatten_node(const Step& s) {
  if (s.result().dim() == 1) return s.node("Reshape", {s.input(), s.graph.integers({-1})});
  const int64_t first = s.integer("start_dim"), last = s.integer("end_dim");
  if (first == 1 && last == s.operand().dim() - 1) return s.node("Flatten", {s.input()});
  const Names sizes = {s.node("Shape", {s.input()}, {{"end", first}}), s.graph.integers({-1}),
                       s.node("Shape", {s.input()}, {{"start", last + 1}})};
  return s.node("Reshape", {s.input(), s.node("Concat", sizes, {{"axis", int64_t{0}}})});
}

Name pad_node(const Step& s) {
  const Name amounts = s.node("Concat", {s.sizes("before"), s.sizes("after")}, {{"axis", int64_t{0}}});
  return s.node("Pad", {s.input(), amounts, s.scalar(s.number("value"))});
}

Name reduction_node(const Step& s, const char* type) {
  if (s.operand().dim() == 0) return s.input();
  return s.node(type, {s.input()}, {{"axes", s.list("dims")}, {"keepdims", s.integer("keepdim")}});
}

Name sum_node(const Step& s) {
  if (s.operand().dim() == 0) return s.input();
  return s.node("ReduceSum", {s.input(), s.sizes("dims")}, {{"keepdims", s.integer("keepdim")}});
}

Name position_node(const Step& s, const char* type) {
  const Shape dims = s.list("dims");
  if (dims.size() == 1 && s.operand().dim() > 0)
    return s.node(type, {s.input()}, {{"axis", dims[0]}, {"keepdims", s.integer("keepdim")}});
  return s.node(type, {s.node("Reshape", {s.input(), s.graph.integers({-1})})}, {{"keepdims", int64_t{0}}});
}

/// ONNX has no axis in a tensor with no dimensions, so that is seen as one of size 1.
Name as_line(const Step& s) {
  return s.operand().dim() > 0 ? s.input() : s.node("Unsqueeze", {s.input(), s.graph.integers({0})});
}
Name like_line(const Step& s, const Name& value) {
  return s.operand().dim() > 0 ? value : s.node("Squeeze", {value});
}

Name softmax_node(const Step& s, const char* type) {
  return like_line(s, s.node(type, {as_line(s)}, {{"axis", s.integer("dim")}}));
}

Name running_sum_node(const Step& s) {
  const Name axis = s.graph.scalar(static_cast<double>(s.integer("dim")), int64);
  return like_line(s, s.node("CumSum", {as_line(s), axis}, {{"reverse", s.integer("reverse")}}));
}

Name ranking_node(const Step& s, const char* largest) {
  const int64_t dim = s.integer("dim");
  const Name line = as_line(s),
             count = s.has("k") ? s.sizes("k") : s.node("Shape", {line}, {{"start", dim}, {"end", dim + 1}});
  const Names outputs = {s.graph.reserve_name("TopK"), s.graph.reserve_name("indices")};
  s.graph.node_with_outputs("TopK", {line, count}, outputs, {{"axis", dim}, {"largest", s.integer(largest)}});
  return like_line(s, outputs[1]);
}

Name flip_node(const Step& s) {
  const Shape dims = s.list("dims");
  if (dims.empty() || s.operand().dim() == 0) return s.input();
  const Name minus_ones = s.graph.integers(Integers(dims.size(), -1));
  return s.node("Slice", {s.input(), minus_ones, s.graph.integers(Integers(dims.size(), INT64_MIN + 1)),
                          s.sizes("dims"), minus_ones});
}

Name scattered(const Step& s, const Name& positions, const Name& values) {
  return s.node("ScatterElements", {s.input(), positions, values},
                {{"axis", s.integer("dim")}, {"reduction", s.integer("accumulate") != 0 ? "add" : "none"}});
}

/// The positions, of any rank, stand for whole slices. They become one dimension, and are repeated for each
/// element.
Name index_put_node(const Step& s) {
  const int64_t dim = s.integer("dim");
  const auto shape_around = [&](const Name& middle) {
    return s.node("Concat",
                  {s.node("Shape", {s.input()}, {{"end", dim}}), middle,
                   s.node("Shape", {s.input()}, {{"start", dim + 1}})},
                  {{"axis", int64_t{0}}});
  };
  const Name all = s.node("Expand", {s.input(2), shape_around(s.node("Shape", {s.input(1)}))});
  const Name values = s.node("Reshape", {all, shape_around(s.graph.integers({-1}))});
  Integers column(s.operand().dim(), 1);
  column[dim] = -1;
  return scattered(s,
                   s.node("Expand", {s.node("Reshape", {s.input(1), s.graph.integers(column)}),
                                     s.node("Shape", {values})}),
                   values);
}

Name one_hot_node(const Step& s) {
  const Name labels = s.node("Unsqueeze", {s.input(), s.graph.integers({-1})});
  return s.cast_to_result(s.node("Equal", {labels, s.graph.constant(arange(s.integer("num_classes")))}));
}

const std::map<std::string_view, const char*> renamed_ops = {
    {"abs", "Abs"},
    {"add", "Add"},
    {"cos", "Cos"},
    {"div", "Div"},
    {"erf", "Erf"},
    {"exp", "Exp"},
    {"hardswish", "HardSwish"},
    {"log", "Log"},
    {"matmul", "MatMul"},
    {"maximum", "Max"},
    {"minimum", "Min"},
    {"mul", "Mul"},
    {"neg", "Neg"},
    {"pow", "Pow"},
    {"prelu", "PRelu"},
    {"reciprocal", "Reciprocal"},
    {"sigmoid", "Sigmoid"},
    {"sign", "Sign"},
    {"sin", "Sin"},
    {"sqrt", "Sqrt"},
    {"sub", "Sub"},
    {"tanh", "Tanh"},
};

/// Runtimes have these for every dtype.
const Translations moving_ops = {
    // clang-format off
    {"cat", [](const Step& s) { return s.node("Concat", s.inputs, {{"axis", s.integer("dim")}}); }},
    {"clone", [](const Step& s) { return s.input(); }},
    // The -1 that keeps a size is 1 in ONNX.
    {"expand", [](const Step& s) { return s.node("Expand", {s.input(), s.node("Abs", {s.sizes("shape")})}); }},
    {"flatten", flatten_node},
    {"flip", flip_node},
    {"gather", [](const Step& s) { return s.node("GatherElements", s.inputs, {{"axis", s.integer("dim")}}); }},
    {"gather_windows", gather_nodes},
    {"index_select", [](const Step& s) { return s.node("Gather", s.inputs, {{"axis", s.integer("dim")}}); }},
    {"pad_from_inside", gather_nodes},
    {"permute", [](const Step& s) { return s.operand().dim() == 0 ? s.input() : s.node("Transpose", {s.input()}, {{"perm", s.list("dims")}}); }},
    {"reshape", reshape_node},
    {"slice", [](const Step& s) { return s.node("Slice", {s.input(), s.sizes("start"), s.sizes("end"), s.sizes("dim"), s.sizes("step")}); }},
    {"squeeze", [](const Step& s) { return s.node("Squeeze", {s.input(), s.sizes("dim")}); }},
    {"to", [](const Step& s) { return s.cast_to_result(s.input()); }},
    {"unsqueeze", [](const Step& s) { return s.node("Unsqueeze", {s.input(), s.sizes("dim")}); }},
    // clang-format on
};

const Translations reducing_ops = {
    // clang-format off
    {"amax", [](const Step& s) { return reduction_node(s, "ReduceMax"); }},
    {"amin", [](const Step& s) { return reduction_node(s, "ReduceMin"); }},
    {"argmax", [](const Step& s) { return position_node(s, "ArgMax"); }},
    {"argmin", [](const Step& s) { return position_node(s, "ArgMin"); }},
    {"argsort", [](const Step& s) { return ranking_node(s, "descending"); }},
    {"cumsum", running_sum_node},
    {"index_put", index_put_node},
    {"log_softmax", [](const Step& s) { return softmax_node(s, "LogSoftmax"); }},
    {"mean", [](const Step& s) { return reduction_node(s, "ReduceMean"); }},
    {"one_hot", one_hot_node},
    {"pad", [](const Step& s) { return s.operand().dim() == 0 ? s.input() : pad_node(s); }},
    {"scatter", [](const Step& s) { return scattered(s, s.input(1), s.node("Expand", {s.input(2), s.node("Shape", {s.input(1)})})); }},
    {"softmax", [](const Step& s) { return softmax_node(s, "Softmax"); }},
    {"sum", sum_node},
    {"topk", [](const Step& s) { return ranking_node(s, "largest"); }},
    // clang-format on
};

Names computing_nodes(const Step& step) {
  const std::string& name = step.op().name;
  if (renamed_ops.contains(name)) return {step.node(renamed_ops.at(name), step.inputs)};
  for (const Translations* table : {&pointwise_translations(), &layer_translations(), &reducing_ops}) {
    if (table->contains(name)) return {table->at(name)(step)};
  }
  if (name == "max") return {reduction_node(step, "ReduceMax"), position_node(step, "ArgMax")};
  if (name == "min") return {reduction_node(step, "ReduceMin"), position_node(step, "ArgMin")};
  if (name == "max_pool2d") return max_pool_nodes(step);
  step.refuse(name == "dropout" ? "it is training; put the model in evaluation mode"
              : name == "nonzero"
                  ? "the size of its result depends on the values, as when a mask selects elements; use where"
                  : "it has no translation to ONNX");
}

bool is_narrow(const Tensor& tensor) {
  return tensor.defined() && !is_floating_point(tensor.dtype()) && tensor.dtype() != int64;
}

}  // namespace

Name gather_nodes(const Step& s) {
  Name value = s.input();
  for (std::size_t i = 1; i < s.inputs.size(); ++i) {
    value = s.node("Gather", {value, s.input(i)}, {{"axis", static_cast<int64_t>(i) - std::ssize(s.inputs)}});
  }
  return value;
}

Names translate(const Step& step) {
  if (moving_ops.contains(step.op().name)) return {moving_ops.at(step.op().name)(step)};
  Step wide = step;
  for (std::size_t i = step.op().name == "where" ? 1 : 0; i < step.inputs.size(); ++i) {
    if (!is_narrow(step.operand(i))) continue;
    wide.inputs[i] = step.node("Cast", {step.inputs[i]}, {{"to", type_code(int64)}});
    wide.is_widened = true;
  }
  Names outputs = computing_nodes(wide);
  if (wide.dtype() != step.dtype()) outputs[0] = step.cast_to_result(outputs[0]);
  return outputs;
}

}  // namespace reelgrad::detail::onnx
