// What each recorded op becomes in ONNX.

#include <reelgrad/ops/arithmetic.h>
#include <reelgrad/ops/pool.h>

#include <algorithm>
#include <cmath>
#include <numbers>

#include "onnx/src/export_step.h"

namespace reelgrad::detail::onnx {
namespace {

Name list_constant(const Step& s, const Shape& values) {
  return s.graph.integers({values.begin(), values.end()});
}

Name cast_to_result(const Step& s, const Name& value) {
  return s.node("Cast", {value}, {{"to", type_code(s.result().dtype())}});
}

Name rectified(const Step& s, const Name& value, double negative_slope) {
  return negative_slope == 0 ? s.node("Relu", {value})
                             : s.node("LeakyRelu", {value}, {{"alpha", negative_slope}});
}

/// x * (1 + `odd`) / 2.
Name gelu_from(const Step& s, const Name& odd) {
  return s.node("Mul", {s.node("Mul", {s.input(), s.node("Add", {odd, s.scalar(1)})}), s.scalar(0.5)});
}

Name gelu_tanh_node(const Step& s) {
  const Name cubic = s.node("Mul", {s.node("Pow", {s.input(), s.scalar(3)}), s.scalar(0.044715)});
  return gelu_from(s, s.node("Tanh", {s.node("Mul", {s.node("Add", {s.input(), cubic}),
                                                     s.scalar(std::sqrt(2 / std::numbers::pi))})}));
}

Name reshape_node(const Step& s) {
  return s.node("Reshape", {s.input(), s.sizes("shape")}, {{"allowzero", int64_t{s.result().numel() == 0}}});
}

Name flatten_node(const Step& s) {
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

/// The inputs after the first list the source of each position along the last dimensions.
Name gather_nodes(const Step& s) {
  Name value = s.input();
  for (std::size_t i = 1; i < s.inputs.size(); ++i) {
    value = s.node("Gather", {value, s.input(i)}, {{"axis", static_cast<int64_t>(i) - std::ssize(s.inputs)}});
  }
  return value;
}

/// Runtimes agree on how `Resize` rounds only for whole factors.
Name interpolate_node(const Step& s) {
  std::vector<float> factors = {1, 1};
  for (int64_t d = 2; d < s.result().dim(); ++d) {
    const int64_t factor = std::max<int64_t>(s.result().size(d) / s.operand().size(d), 1);
    const std::vector<int64_t> sources = s.operand(d - 1).to_vector<int64_t>();
    bool repeats = std::ssize(sources) == factor * s.operand().size(d);
    for (int64_t i = 0; i < std::ssize(sources); ++i) repeats &= sources[i] == i / factor;
    if (!repeats) return gather_nodes(s);
    factors.push_back(static_cast<float>(factor));
  }
  return s.node(
      "Resize", {s.input(), "", s.graph.constant(tensor(factors))},
      {{"mode", "nearest"}, {"coordinate_transformation_mode", "asymmetric"}, {"nearest_mode", "floor"}});
}

Name reduction_node(const Step& s, const char* type) {
  if (s.operand().dim() == 0) return s.input();
  return s.node(type, {s.input()}, {{"axes", s.list("dims")}, {"keepdims", s.integer("keepdim")}});
}

Name sum_node(const Step& s) {
  const Name addends = s.operand().dtype() == s.result().dtype() ? s.input() : cast_to_result(s, s.input());
  return s.node("ReduceSum", {addends, s.sizes("dims")}, {{"keepdims", s.integer("keepdim")}});
}

Name position_node(const Step& s, const char* type) {
  const Shape dims = s.list("dims");
  if (dims.size() == 1)
    return s.node(type, {s.input()}, {{"axis", dims[0]}, {"keepdims", s.integer("keepdim")}});
  return s.node(type, {s.node("Reshape", {s.input(), s.graph.integers({-1})})}, {{"keepdims", int64_t{0}}});
}

Name linear_node(const Step& s) {
  const bool has_bias = !s.input(2).empty();
  Name value;
  if (s.operand().dim() == 2) {
    value = s.node("Gemm", has_bias ? s.inputs : Names{s.input(0), s.input(1)}, {{"transB", int64_t{1}}});
  } else {
    value = s.node("MatMul", {s.input(0), s.node("Transpose", {s.input(1)})});
    if (has_bias) value = s.node("Add", {value, s.input(2)});
  }
  return s.integer("relu") != 0 ? rectified(s, value, s.number("negative_slope")) : value;
}

Name conv_node(const Step& s, const char* type) {
  const Shape padding = s.list("padding");
  std::vector<Attribute> attributes = {{"kernel_shape", s.list("kernel_size")},
                                       {"strides", s.list("stride")},
                                       {"pads", Shape{padding[0], padding[2], padding[1], padding[3]}},
                                       {"dilations", s.list("dilation")},
                                       {"group", s.integer("groups")}};
  if (s.has("output_padding")) attributes.push_back({"output_padding", s.list("output_padding")});
  return s.node(type, s.inputs.back().empty() ? Names{s.input(0), s.input(1)} : s.inputs, attributes);
}

/// For a layer with no running statistics, which uses the batch's in evaluation too.
Name normalise_by_batch(const Step& s, const Name& scale, const Name& shift) {
  Shape others = {0}, per_channel = {-1};
  for (int64_t d = 2; d < s.operand().dim(); ++d) {
    others.push_back(d);
    per_channel.push_back(1);
  }
  const auto mean_of = [&](const Name& value) { return s.node("ReduceMean", {value}, {{"axes", others}}); };
  const auto spread = [&](const Name& value) {
    return s.node("Reshape", {value, list_constant(s, per_channel)});
  };
  const Name centred = s.node("Sub", {s.input(), mean_of(s.input())});
  const Name variance =
      s.node("Add", {mean_of(s.node("Mul", {centred, centred})), s.scalar(s.number("eps"))});
  return s.node("Add", {s.node("Mul", {s.node("Div", {centred, s.node("Sqrt", {variance})}), spread(scale)}),
                        spread(shift)});
}

Name batch_norm_node(const Step& s) {
  const auto given_or = [&](std::size_t i, double value) {
    return s.input(i).empty()
               ? s.graph.constant(full({s.operand().size(1)}, value, {.dtype = s.result().dtype()}))
               : s.input(i);
  };
  const bool has_statistics = !s.input(3).empty();
  if (has_statistics && s.integer("training") != 0)
    s.refuse("it is training; put the model in evaluation mode");
  const Name scale = given_or(1, 1), shift = given_or(2, 0);
  return has_statistics ? s.node("BatchNormalization", {s.input(), scale, shift, s.input(3), s.input(4)},
                                 {{"epsilon", s.number("eps")}, {"momentum", 1 - s.number("momentum")}})
                        : normalise_by_batch(s, scale, shift);
}

/// ONNX pools batches only. These add the dimension to a single image, and take it off again.
Name as_batch(const Step& s) {
  return s.operand().dim() == 4 ? s.input() : s.node("Unsqueeze", {s.input(), s.graph.integers({0})});
}
Name like_input(const Step& s, const Name& batch) {
  return s.operand().dim() == 4 ? batch : s.node("Squeeze", {batch, s.graph.integers({0})});
}

/// Top, left, bottom and right. Runtimes disagree on ceil mode, so its overhang is written as more padding.
Shape pooling_pads(const Step& s) {
  const Shape padding = s.list("padding"), kernel = s.list("kernel_size"), stride = s.list("stride"),
              dilation = s.list("dilation");
  Shape pads = {padding[0], padding[2], padding[1], padding[3]};
  for (const int64_t i : {0, 1}) {
    const int64_t span = (s.result().size(i - 2) - 1) * stride[i] + (kernel[i] - 1) * dilation[i] + 1;
    pads[2 + i] = std::max(pads[2 + i], span - pads[i] - s.operand().size(i - 2));
  }
  return pads;
}

Names max_pool_nodes(const Step& s) {
  const Shape kernel = s.list("kernel_size");
  const bool with_indices = s.traced[0]->outputs.size() > 1;
  Shape pads = pooling_pads(s);
  Name images = as_batch(s);
  if (std::max(pads[0], pads[2]) >= kernel[0] || std::max(pads[1], pads[3]) >= kernel[1]) {
    if (with_indices) s.refuse("ONNX has no indices with padding as large as the kernel");
    images = s.node("Pad", {images, s.graph.integers({0, 0, pads[0], pads[1], 0, 0, pads[2], pads[3]}),
                            s.scalar(-INFINITY)});
    pads = {0, 0, 0, 0};
  }
  Names outputs = {s.graph.reserve_name("MaxPool")};
  if (with_indices) outputs.push_back(s.graph.reserve_name("indices"));
  s.graph.node_with_outputs("MaxPool", {images}, outputs,
                            {{"kernel_shape", kernel},
                             {"strides", s.list("stride")},
                             {"pads", pads},
                             {"dilations", s.list("dilation")}});
  // ONNX counts positions through the whole batch.
  if (with_indices)
    outputs[1] =
        s.node("Mod", {outputs[1], s.graph.scalar(s.operand().size(-2) * s.operand().size(-1), int64)});
  for (Name& output : outputs) output = like_input(s, output);
  return outputs;
}

Name avg_pool_node(const Step& s) {
  const Shape kernel = s.list("kernel_size"), stride = s.list("stride"), padding = s.list("padding"),
              pads = pooling_pads(s);
  const bool counts_padding = s.integer("count_include_pad") != 0,
             overhangs = pads[2] != padding[1] || pads[3] != padding[3];
  const bool rescaled = s.has("divisor_override") || (counts_padding && overhangs);
  Name value = s.node("AveragePool", {as_batch(s)},
                      {{"kernel_shape", kernel},
                       {"strides", stride},
                       {"pads", pads},
                       {"count_include_pad", int64_t{counts_padding && !rescaled}}});
  if (!rescaled) return like_input(s, value);
  // Pooling ones gives the ratio of each window's number of elements to its divisor.
  AvgPool2dOptions options = {Size2d(stride[0], stride[1]),
                              {{padding[0], padding[1]}, {padding[2], padding[3]}},
                              s.integer("ceil_mode") != 0,
                              counts_padding};
  if (s.has("divisor_override")) options.divisor_override = s.integer("divisor_override");
  const Tensor plane = ones({1, s.operand().size(-2), s.operand().size(-1)}, {.dtype = s.result().dtype()});
  return like_input(
      s, s.node("Mul", {value, s.graph.constant(avg_pool2d(plane, {kernel[0], kernel[1]}, options))}));
}

Name adaptive_pool_node(const Step& s) {
  const Shape size = s.list("output_size");
  const int64_t height = s.operand().size(-2), width = s.operand().size(-1);
  if (size == Shape{1, 1}) return like_input(s, s.node("GlobalAveragePool", {as_batch(s)}));
  if (height % size[0] == 0 && width % size[1] == 0) {
    const Shape window = {height / size[0], width / size[1]};
    return like_input(s,
                      s.node("AveragePool", {as_batch(s)}, {{"kernel_shape", window}, {"strides", window}}));
  }
  // Uneven windows are a matrix on each side: what pooling makes of the identity.
  const auto averaging = [&](int64_t side, Size2d shape) {
    const Tensor identity = eq(arange(side).reshape({1, side, 1}), arange(side)).to(s.result().dtype());
    return s.graph.constant(adaptive_avg_pool2d(identity, shape).squeeze(0));
  };
  const Name rows = s.node("MatMul", {averaging(height, {size[0], height}), s.input()});
  return s.node("MatMul", {rows, averaging(width, {width, size[1]})});
}

const std::map<std::string_view, const char*> renamed_ops = {
    {"abs", "Abs"},     {"add", "Add"},     {"clone", "Identity"},  {"detach", "Identity"},
    {"div", "Div"},     {"exp", "Exp"},     {"log", "Log"},         {"matmul", "MatMul"},
    {"maximum", "Max"}, {"minimum", "Min"}, {"mul", "Mul"},         {"neg", "Neg"},
    {"pow", "Pow"},     {"relu", "Relu"},   {"sigmoid", "Sigmoid"}, {"softplus", "Softplus"},
    {"sqrt", "Sqrt"},   {"sub", "Sub"},     {"tanh", "Tanh"},
};

const std::map<std::string_view, const char*> comparisons = {
    {"eq", "Equal"}, {"ge", "GreaterOrEqual"}, {"gt", "Greater"}, {"le", "LessOrEqual"}, {"lt", "Less"},
};

const std::map<std::string_view, Name (*)(const Step&)> translated_ops = {
    {"adaptive_avg_pool2d", adaptive_pool_node},
    {"amax", [](const Step& s) { return reduction_node(s, "ReduceMax"); }},
    {"amin", [](const Step& s) { return reduction_node(s, "ReduceMin"); }},
    {"argmax", [](const Step& s) { return position_node(s, "ArgMax"); }},
    {"argmin", [](const Step& s) { return position_node(s, "ArgMin"); }},
    {"avg_pool2d", avg_pool_node},
    {"batch_norm", batch_norm_node},
    {"cat",
     [](const Step& s) {
       return s.node("Concat", s.inputs, {{"axis", s.integer("dim")}});
     }},
    {"clamp",
     [](const Step& s) {
       return s.node("Clip", {s.input(), s.scalar(s.number("min")), s.scalar(s.number("max"))});
     }},
    {"conv2d", [](const Step& s) { return conv_node(s, "Conv"); }},
    {"conv_transpose2d", [](const Step& s) { return conv_node(s, "ConvTranspose"); }},
    // The -1 that keeps a size is 1 in ONNX.
    {"expand",
     [](const Step& s) {
       return s.node("Expand", {s.input(), s.node("Abs", {s.sizes("shape")})});
     }},
    {"flatten", flatten_node},
    {"gelu",
     [](const Step& s) {
       return gelu_from(s, s.node("Erf", {s.node("Div", {s.input(), s.scalar(std::numbers::sqrt2)})}));
     }},
    {"gelu_tanh", gelu_tanh_node},
    {"interpolate", interpolate_node},
    {"leaky_relu", [](const Step& s) { return rectified(s, s.input(), s.number("negative_slope")); }},
    {"linear", linear_node},
    {"log_softmax",
     [](const Step& s) {
       return s.node("LogSoftmax", {s.input()}, {{"axis", s.integer("dim")}});
     }},
    {"mean", [](const Step& s) { return reduction_node(s, "ReduceMean"); }},
    {"ne", [](const Step& s) { return cast_to_result(s, s.node("Not", {s.node("Equal", s.inputs)})); }},
    {"pad", pad_node},
    {"pad_from_inside", gather_nodes},
    {"permute",
     [](const Step& s) {
       return s.node("Transpose", {s.input()}, {{"perm", s.list("dims")}});
     }},
    {"reshape", reshape_node},
    {"silu",
     [](const Step& s) {
       return s.node("Mul", {s.input(), s.node("Sigmoid", {s.input()})});
     }},
    {"slice",
     [](const Step& s) {
       return s.node("Slice", {s.input(), s.sizes("start"), s.sizes("end"), s.sizes("dim"), s.sizes("step")});
     }},
    {"softmax",
     [](const Step& s) {
       return s.node("Softmax", {s.input()}, {{"axis", s.integer("dim")}});
     }},
    {"squeeze",
     [](const Step& s) {
       return s.node("Squeeze", {s.input(), s.sizes("dim")});
     }},
    {"sum", sum_node},
    {"to", [](const Step& s) { return cast_to_result(s, s.input()); }},
    {"unsqueeze",
     [](const Step& s) {
       return s.node("Unsqueeze", {s.input(), s.sizes("dim")});
     }},
    {"where",
     [](const Step& s) {
       return s.node("Where",
                     {s.node("Cast", {s.input(0)}, {{"to", bool_type_code}}), s.input(1), s.input(2)});
     }},
};

}  // namespace

Names translate(const Step& step) {
  const std::string& name = step.op().name;
  if (renamed_ops.contains(name)) return {step.node(renamed_ops.at(name), step.inputs)};
  if (comparisons.contains(name)) return {cast_to_result(step, step.node(comparisons.at(name), step.inputs))};
  if (translated_ops.contains(name)) return {translated_ops.at(name)(step)};
  if (name == "max") return {reduction_node(step, "ReduceMax"), position_node(step, "ArgMax")};
  if (name == "min") return {reduction_node(step, "ReduceMin"), position_node(step, "ArgMin")};
  if (name == "max_pool2d") return max_pool_nodes(step);
  step.refuse(name == "dropout" ? "it is training; put the model in evaluation mode"
                                : "it has no translation to ONNX");
}

}  // namespace reelgrad::detail::onnx
