// What the ops of layers become in ONNX.

#include <reelgrad/core/factory.h>
#include <reelgrad/ops/arithmetic.h>
#include <reelgrad/ops/pool.h>

#include <algorithm>
#include <cmath>

#include "onnx/src/export/step.h"

namespace reelgrad::detail::onnx {
namespace {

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

Name blended_resize_node(const Step& s, const char* mode) {
  const bool aligned = s.integer("align_corners") != 0;
  std::vector<float> factors = {1, 1};
  bool factors_fit = !aligned, sizes_fit = true;
  for (int64_t d = 2; d < s.result().dim(); ++d) {
    const auto from = static_cast<float>(s.operand().size(d)), to = static_cast<float>(s.result().size(d));
    const double step = aligned ? 1 : s.number(fmt::format("step{}", d));
    factors.push_back(static_cast<float>(1 / step));
    factors_fit &= std::floor(from * factors.back()) == to && std::floor(double{from} * factors.back()) == to;
    sizes_fit &= aligned || std::abs(step * to / from - 1) < 1e-6;
  }
  const std::vector<Attribute> attributes = {
      {"mode", mode}, {"coordinate_transformation_mode", aligned ? "align_corners" : "half_pixel"}};
  if (factors_fit) return s.node("Resize", {s.input(), "", s.graph.constant(tensor(factors))}, attributes);
  if (!sizes_fit) s.refuse("runtimes would round its scale factor to another size; give the size instead");
  const Names sizes = {s.node("Shape", {s.input()}, {{"end", int64_t{2}}}),
                       s.graph.integers({s.result().shape().begin() + 2, s.result().shape().end()})};
  return s.node("Resize", {s.input(), "", "", s.node("Concat", sizes, {{"axis", int64_t{0}}})}, attributes);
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

/// [C], shaped to broadcast over the result [N, C, ...].
Name per_channel(const Step& s, const Name& values) {
  Integers shape(s.result().dim() - 1, 1);
  shape[0] = -1;
  return s.node("Reshape", {values, s.graph.integers(shape)});
}

Name conv_node(const Step& s, const char* type) {
  const Shape padding = s.list("padding"), stride = s.list("stride"),
              added = s.has("output_padding") ? s.list("output_padding") : Shape();
  const int64_t dims = stride.size();
  std::vector<Attribute> attributes = {{"kernel_shape", s.list("kernel_size")},
                                       {"strides", stride},
                                       {"dilations", s.list("dilation")},
                                       {"group", s.integer("groups")}};
  Shape pads;
  for (const int64_t side : {0, 1}) {
    for (int64_t d = 0; d < dims; ++d) pads.push_back(padding[2 * d + side]);
  }
  if (std::equal(added.begin(), added.end(), stride.begin(), std::less())) {
    attributes.emplace_back("pads", pads);
    if (!added.empty()) attributes.emplace_back("output_padding", added);
    return s.node(type, s.inputs.back().empty() ? Names{s.input(0), s.input(1)} : s.inputs, attributes);
  }
  // Runtimes want an output padding below the stride, so the whole result is cropped and padded afterwards.
  Integers margins(2 * (dims + 2));
  for (int64_t d = 0; d < dims; ++d) {
    margins[2 + d] = -pads[d];
    margins[dims + 4 + d] = added[d] - pads[dims + d];
  }
  const Name value =
      s.node("Pad", {s.node(type, {s.input(0), s.input(1)}, attributes), s.graph.integers(margins)});
  const bool has_bias = s.inputs.size() > 2 && !s.input(2).empty();
  return has_bias ? s.node("Add", {value, per_channel(s, s.input(2))}) : value;
}

Name filled(const Step& s, const Shape& shape, double value) {
  return s.fixed(full(shape, value, {.dtype = s.dtype()}));
}

Name given_or(const Step& s, std::size_t input, const Shape& shape, double value) {
  return s.input(input).empty() ? filled(s, shape, value) : s.input(input);
}

/// For a layer with no running statistics, which uses the batch's in evaluation too.
Name normalise_by_batch(const Step& s, const Name& scale, const Name& shift) {
  Shape others = {0};
  for (int64_t d = 2; d < s.operand().dim(); ++d) others.push_back(d);
  const auto mean_of = [&](const Name& value) { return s.node("ReduceMean", {value}, {{"axes", others}}); };
  const Name centred = s.node("Sub", {s.input(), mean_of(s.input())});
  const Name variance =
      s.node("Add", {mean_of(s.node("Mul", {centred, centred})), s.scalar(s.number("eps"))});
  return s.node("Add",
                {s.node("Mul", {s.node("Div", {centred, s.node("Sqrt", {variance})}), per_channel(s, scale)}),
                 per_channel(s, shift)});
}

Name batch_norm_node(const Step& s) {
  const bool has_statistics = !s.input(3).empty();
  if (has_statistics && s.integer("training") != 0)
    s.refuse("it is training; put the model in evaluation mode");
  const Name scale = given_or(s, 1, {s.operand().size(1)}, 1),
             shift = given_or(s, 2, {s.operand().size(1)}, 0);
  if (!has_statistics) return normalise_by_batch(s, scale, shift);
  return s.node("BatchNormalization", {s.input(), scale, shift, s.input(3), s.input(4)},
                {{"epsilon", s.number("eps")}, {"momentum", 1 - s.number("momentum")}});
}

Name instance_norm_node(const Step& s) {
  const Shape channels = {s.operand().size(1)};
  return s.node("InstanceNormalization",
                {s.input(), given_or(s, 1, channels, 1), given_or(s, 2, channels, 0)},
                {{"epsilon", s.number("eps")}});
}

Name group_norm_node(const Step& s) {
  const int64_t groups = s.integer("num_groups");
  const Name rows = s.node("Reshape", {s.input(), s.graph.integers({0, groups, -1})});
  Name value = s.node("InstanceNormalization", {rows, filled(s, {groups}, 1), filled(s, {groups}, 0)},
                      {{"epsilon", s.number("eps")}});
  value = s.node("Reshape", {value, s.node("Shape", {s.input()})});
  if (!s.input(1).empty()) value = s.node("Mul", {value, per_channel(s, s.input(1))});
  return s.input(2).empty() ? value : s.node("Add", {value, per_channel(s, s.input(2))});
}

Name layer_norm_node(const Step& s) {
  const Shape shape = s.list("normalized_shape");
  return s.node("LayerNormalization", {s.input(), given_or(s, 1, shape, 1), given_or(s, 2, shape, 0)},
                {{"axis", -shape.size()}, {"epsilon", s.number("eps")}});
}

/// With the leading dimensions as one, the last three of the result come from a reshape and a transposition.
Name pixel_move_node(const Step& s, bool to_space) {
  const int64_t r = s.integer("factor");
  if (to_space && s.operand().dim() == 4 && s.dtype() == float32)
    return s.node("DepthToSpace", {s.input()}, {{"blocksize", r}, {"mode", "CRD"}});
  const Tensor& small = to_space ? s.operand() : s.result();
  const int64_t h = small.size(-2), w = small.size(-1);
  const Name split =
      s.node("Reshape",
             {s.input(), s.graph.integers(to_space ? Integers{-1, r, r, h, w} : Integers{-1, h, r, w, r})});
  const Name moved =
      s.node("Transpose", {split}, {{"perm", to_space ? Shape{0, 3, 1, 4, 2} : Shape{0, 2, 4, 1, 3}}});
  const Names sizes = {s.node("Shape", {s.input()}, {{"end", int64_t{-3}}}),
                       s.graph.integers({-1, s.result().size(-2), s.result().size(-1)})};
  return s.node("Reshape", {moved, s.node("Concat", sizes, {{"axis", int64_t{0}}})});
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
  return like_input(s, s.node("Mul", {value, s.fixed(avg_pool2d(plane, {kernel[0], kernel[1]}, options))}));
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
    return s.fixed(adaptive_avg_pool2d(identity, shape).squeeze(0));
  };
  const Name rows = s.node("MatMul", {averaging(height, {size[0], height}), s.input()});
  return s.node("MatMul", {rows, averaging(width, {width, size[1]})});
}

}  // namespace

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

const Translations& layer_translations() {
  static const Translations table = {
      {"adaptive_avg_pool2d", adaptive_pool_node},
      {"avg_pool2d", avg_pool_node},
      {"batch_norm", batch_norm_node},
      {"conv2d", [](const Step& s) { return conv_node(s, "Conv"); }},
      {"conv3d", [](const Step& s) { return conv_node(s, "Conv"); }},
      {"conv_transpose2d", [](const Step& s) { return conv_node(s, "ConvTranspose"); }},
      {"conv_transpose3d", [](const Step& s) { return conv_node(s, "ConvTranspose"); }},
      {"group_norm", group_norm_node},
      {"instance_norm", instance_norm_node},
      {"interpolate", interpolate_node},
      {"interpolate_cubic", [](const Step& s) { return blended_resize_node(s, "cubic"); }},
      {"interpolate_linear", [](const Step& s) { return blended_resize_node(s, "linear"); }},
      {"layer_norm", layer_norm_node},
      {"linear", linear_node},
      {"pixel_shuffle", [](const Step& s) { return pixel_move_node(s, true); }},
      {"pixel_unshuffle", [](const Step& s) { return pixel_move_node(s, false); }},
  };
  return table;
}

}  // namespace reelgrad::detail::onnx
