// Operators that make, move or measure values without computing new ones.

#include <reelgrad/core/factory.h>
#include <reelgrad/ops.h>

#include <algorithm>
#include <cmath>

#include "core/src/tensor_impl.h"
#include "onnx/src/import/operators.h"

namespace reelgrad::detail::onnx {
namespace {

constexpr int64_t largest_margin = INT32_MAX;

Tensor run_constant(Call& c) {
  check(c.node.attributes.size() == 1, "it must have one value, which is a dense tensor or numbers");
  const Attribute::Value& value = c.node.attributes[0].value;
  if (const auto* integer = std::get_if<int64_t>(&value)) return tensor(Integers{*integer}).reshape({});
  if (const auto* number = std::get_if<double>(&value)) return full({}, *number);
  if (const auto* integers = std::get_if<Integers>(&value)) return tensor(*integers);
  if (const auto* numbers = std::get_if<std::vector<double>>(&value))
    return tensor(*numbers, {.dtype = float32});
  check(std::holds_alternative<Tensor>(value), "text is not supported");
  return std::get<Tensor>(value);
}

Tensor run_constant_of_shape(Call& c) {
  const auto* value = c.node.find<Tensor>("value");
  const Tensor result =
      empty(c.input().to_vector<int64_t>(), {.dtype = value != nullptr ? value->dtype() : float32});
  copy_into(result, value != nullptr ? value->reshape({}) : zeros({}));
  return result;
}

Tensor run_range(Call& c) {
  const double count = std::ceil((c.input(1).item() - c.input(0).item()) / c.input(2).item());
  check(count <= largest_margin, "it would have {} values, and the limit is {}", count, largest_margin);
  return arange(static_cast<int64_t>(std::max(count, 0.0)), {.dtype = c.input().dtype()}) * c.input(2) +
         c.input(0);
}

Tensor run_shape(Call& c) {
  const int64_t rank = c.input().dim();
  const auto position = [&](int64_t i) { return std::clamp<int64_t>(i < 0 ? i + rank : i, 0, rank); };
  Integers sizes;
  for (int64_t d = position(c.node.integer("start", 0)); d < position(c.node.integer("end", rank)); ++d)
    sizes.push_back(c.input().size(d));
  return tensor(sizes);
}

Tensor run_reshape(Call& c) {
  Shape shape = c.input(1).to_vector<int64_t>();
  for (int64_t d = 0; d < shape.size(); ++d) {
    if (shape[d] == 0 && c.node.integer("allowzero", 0) == 0) shape[d] = c.input().size(d);
  }
  return c.input().reshape(shape);
}

Tensor run_flatten(Call& c) {
  const Shape& shape = c.input().shape();
  const int64_t axis = c.node.integer("axis", 1), first = axis == shape.size() ? axis : c.dim(axis);
  if (first == 1 && shape.size() > 1) return c.input().flatten(1);
  return c.input().reshape({Shape(std::span(shape.begin(), first)).numel(),
                            Shape(std::span(shape.begin() + first, shape.end())).numel()});
}

Tensor squeezed(const Call& c, Dims dims) {
  const bool all = dims.empty();
  for (int64_t& dim : dims) dim = c.dim(dim);
  Tensor result = c.input();
  for (int64_t d = result.dim(); d-- > 0;) {
    if (!all && std::find(dims.begin(), dims.end(), d) == dims.end()) continue;
    check(all || result.size(d) == 1, "dimension {} of its input {} is not 1", d, c.input().shape());
    result = result.squeeze(d);
  }
  return result;
}

Tensor run_squeeze_if(Call& c) {
  return c.input(1).item() != 0 ? squeezed(c, c.node.integers("axes")) : c.take();
}

Tensor run_unsqueeze(Call& c) {
  Dims dims = c.integers(1, "axes");
  for (int64_t& dim : dims) dim = wrap_dim("Unsqueeze", dim, c.input().shape(), dims.size());
  std::sort(dims.begin(), dims.end());
  Tensor result = c.input();
  for (const int64_t dim : dims) result = result.unsqueeze(dim);
  return result;
}

Tensor run_split(Call& c) {
  const int64_t dim = c.dim(c.node.integer("axis", 0)), parts = std::ssize(c.node.outputs);
  Integers sizes = c.integers(1, "split");
  const int64_t whole = c.input().size(dim), each = (whole + parts - 1) / parts;
  if (sizes.empty()) {
    for (int64_t i = 0; i < parts; ++i) sizes.push_back(std::clamp<int64_t>(whole - i * each, 0, each));
  }
  check(std::ssize(sizes) == parts, "it has {} sizes for {} outputs", sizes.size(), parts);
  const std::vector<Tensor> all = split_with_sizes(c.input(), sizes, dim);
  c.further.assign(all.begin() + 1, all.end());
  return all[0];
}

Tensor run_split_at(Call& c) {
  const int64_t dim = c.dim(c.node.integer("axis", 0));
  const bool lists_sizes = c.has(1) && c.input(1).dim() > 0;
  const std::vector<Tensor> pieces = lists_sizes
                                         ? split_with_sizes(c.input(), c.integers(1), dim)
                                         : split(c.input(), c.has(1) ? c.input(1).item<int64_t>() : 1, dim);
  const int64_t count = std::ssize(pieces), place = c.input(2).item<int64_t>();
  check(place >= -count && place < count, "it has no piece {} among {}", place, count);
  const Tensor& piece = pieces[(place + count) % count];
  return c.has(1) || c.node.integer("keepdims", 1) != 0 ? piece : piece.squeeze(dim);
}

Tensor slice_backwards(const Tensor& x, int64_t dim, int64_t start, int64_t end, int64_t step) {
  const int64_t size = x.size(dim);
  if (size == 0) return x;
  start = std::clamp<int64_t>(start < 0 ? start + size : start, 0, size - 1);
  end = std::clamp<int64_t>(end < 0 ? end + size : end, -1, size - 1);
  return flip(x, {dim}).slice(dim, size - 1 - start, size - 1 - end, -std::max(step, -size));
}

Tensor run_slice(Call& c) {
  const Integers starts = c.integers(1, "starts"), ends = c.integers(2, "ends"), axes = c.integers(3, "axes"),
                 steps = c.integers(4);
  const std::size_t count = starts.size();
  check(count <= max_dims && ends.size() == count && (axes.empty() || axes.size() == count) &&
            (steps.empty() || steps.size() == count),
        "its starts, ends, axes and steps do not fit each other");
  Tensor result = c.input();
  for (std::size_t i = 0; i < count; ++i) {
    const int64_t dim = c.dim(axes.empty() ? static_cast<int64_t>(i) : axes[i]),
                  step = steps.empty() ? 1 : steps[i];
    result = step < 0 ? slice_backwards(result, dim, starts[i], ends[i], step)
                      : result.slice(dim, starts[i], ends[i], step);
  }
  return result;
}

Tensor run_gather(Call& c) {
  const int64_t dim = c.dim(c.node.integer("axis", 0));
  check(c.input(1).dtype() == int64 || c.input(1).dtype() == int32, "its positions are {}",
        c.input(1).dtype());
  std::vector<Tensor> indices(dim);
  indices.push_back(c.input(1));
  return index(c.input(), indices);
}

Tensor positions_from_start(const Call& c, int64_t dim) {
  return where(c.input(1) < 0, c.input(1) + c.input().size(dim), c.input(1));
}

Tensor run_gather_elements(Call& c) {
  const int64_t dim = c.dim(c.node.integer("axis", 0));
  return gather(c.input(), dim, positions_from_start(c, dim));
}

Tensor run_scatter_elements(Call& c) {
  const int64_t dim = c.dim(c.node.integer("axis", 0));
  const std::string_view reduction = c.node.text("reduction", "none");
  const Tensor positions = positions_from_start(c, dim), &updates = c.input(2);
  Tensor x = c.input();
  if (reduction == "none") return scatter(x, dim, positions, updates);
  if (reduction == "add") return scatter_add(x, dim, positions, updates);
  if (reduction == "mean") {
    const Tensor counts = scatter_add(ones_like(x), dim, positions, ones_like(updates));
    x = scatter_add(x, dim, positions, updates);
    return is_floating_point(x.dtype()) ? x / counts : floor_divide(x, counts);
  }
  check(reduction == "mul" || reduction == "min" || reduction == "max",
        "its reduction {:.40} is not supported", reduction);
  for (int64_t i = 0; i < positions.size(dim); ++i) {  // within a slice, no two updates meet
    const Tensor places = positions.slice(dim, i, i + 1), update = updates.slice(dim, i, i + 1);
    const Tensor old = gather(x, dim, places);
    x = scatter(x, dim, places,
                reduction == "mul"   ? old * update
                : reduction == "min" ? minimum(old, update)
                                     : maximum(old, update));
  }
  return x;
}

Tensor run_expand(Call& c) {
  return c.input().expand(broadcast_shapes("Expand", c.input().shape(), c.input(1).to_vector<int64_t>()));
}

/// For the paddings that `pad` lacks: of integers, of any dimension, or wider than the tensor.
Tensor pad_by_positions(const Tensor& x, int64_t dim, int64_t before, int64_t after, PadMode mode) {
  const int64_t size = x.size(dim), length = size + before + after;
  check(size > 0 && length >= 0 && length <= largest_margin, "it cannot pad {} by {} and {}", x.shape(),
        before, after);
  const int64_t period = mode == PadMode::reflect ? std::max<int64_t>(2 * size - 2, 1) : size;
  const Tensor places = arange(length) - before, wrapped = remainder(places, period);
  return index_select(x, dim,
                      mode == PadMode::replicate  ? clamp(places, 0, size - 1)
                      : mode == PadMode::circular ? wrapped
                                                  : minimum(wrapped, period - wrapped));
}

Tensor run_pad(Call& c) {
  Tensor x = c.input();
  const Integers amounts = c.integers(1, "pads"), axes = c.integers(3);
  const int64_t count = axes.empty() ? x.dim() : std::ssize(axes);
  check(std::ssize(amounts) == 2 * count, "it has {} amounts for {} dimensions", amounts.size(), count);
  Integers margins(2 * x.dim());  // the last dimension first
  bool is_modest = true;
  for (int64_t i = 0; i < count; ++i) {
    const int64_t dim = c.dim(axes.empty() ? i : axes[i]);
    for (const int64_t side : {0, 1}) {
      const int64_t amount = margins[2 * (x.dim() - 1 - dim) + side] = amounts[side * count + i];
      check(amount >= -largest_margin && amount <= largest_margin, "its amount {} is too large", amount);
      is_modest &= amount < x.size(dim);
    }
  }
  while (!margins.empty() && margins.back() == 0 && margins[margins.size() - 2] == 0)
    margins.resize(margins.size() - 2);
  if (margins.empty()) return x;

  const std::string_view name = c.node.text("mode", "constant");
  if (name == "constant") {
    Integers cuts = margins;  // which come last, as they may reach into the other side's padding
    for (int64_t& cut : cuts) cut = std::min<int64_t>(cut, 0);
    for (int64_t& margin : margins) margin = std::max<int64_t>(margin, 0);
    x = pad(x, margins, {.value = c.has(2) ? c.input(2).item() : c.node.number("value", 0)});
    return std::ranges::min(cuts) < 0 ? pad(x, cuts) : x;
  }
  check(name == "reflect" || name == "edge" || name == "wrap", "its mode {:.40} is not supported", name);
  const PadMode mode = name == "reflect" ? PadMode::reflect
                       : name == "edge"  ? PadMode::replicate
                                         : PadMode::circular;
  if (is_modest && is_floating_point(x.dtype()) && margins.size() <= 6)
    return pad(x, margins, {.mode = mode});
  for (int64_t i = 0; i < std::ssize(margins); i += 2)
    x = pad_by_positions(x, x.dim() - 1 - i / 2, margins[i], margins[i + 1], mode);
  return x;
}

/// Between [N, C * b * b, H, W] and [N, C, H * b, W * b].
Tensor run_block_move(Call& c, bool to_space) {
  const Tensor& x = c.input();
  const int64_t b = c.node.integer("blocksize", 0);
  check(x.dim() == 4 && b > 0 && b <= largest_margin, "it cannot move blocks of {} in {}", b, x.shape());
  if (c.node.text("mode", "DCR") == "CRD") return to_space ? pixel_shuffle(x, b) : pixel_unshuffle(x, b);
  const int64_t n = x.size(0), h = x.size(2), w = x.size(3);
  if (to_space)
    return x.reshape({n, b, b, -1, h, w}).permute({0, 3, 4, 1, 5, 2}).reshape({n, -1, h * b, w * b});
  return x.reshape({n, x.size(1), h / b, b, w / b, b})
      .permute({0, 3, 5, 1, 2, 4})
      .reshape({n, -1, h / b, w / b});
}

}  // namespace

Dims transposition(const Node& node, int64_t rank) {
  Dims order = node.integers("perm"), reversed;
  for (int64_t d = rank; d-- > 0;) reversed.push_back(d);
  if (order.empty()) return reversed;
  check(std::is_permutation(order.begin(), order.end(), reversed.begin(), reversed.end()),
        "the ONNX node Transpose that makes \"{:.200}\" has the order {} for {} dimensions", node.outputs[0],
        order, rank);
  return order;
}

std::span<const Operator> shape_operators() {
  using enum SizeBound;
  static constexpr Operator table[] = {
      // clang-format off
      {"Concat", [](Call& c) { return cat(c.inputs, c.dim(c.node.integer("axis", 0))); }, sum_of_inputs, Reordered::all},
      {"Constant", run_constant, view},
      {"ConstantOfShape", run_constant_of_shape, listed_shape},
      {"DepthToSpace", [](Call& c) { return run_block_move(c, true); }},
      {"Expand", run_expand},
      {"Flatten", run_flatten, sum_of_inputs},
      {"Gather", run_gather, product_of_inputs},
      {"GatherElements", run_gather_elements},
      {"Pad", run_pad, unknown, Reordered::first},
      {"Range", run_range},
      {"Reshape", run_reshape, sum_of_inputs},
      {"ScatterElements", run_scatter_elements},
      {"Shape", run_shape, view},
      {"Size", [](Call& c) { return full({}, static_cast<double>(c.input().numel()), {.dtype = int64}); }, view},
      {"Slice", run_slice, sum_of_inputs, Reordered::first},
      {"SpaceToDepth", [](Call& c) { return run_block_move(c, false); }},
      {"Split", run_split},
      {split_at_operator, run_split_at},
      {"Squeeze", [](Call& c) { return squeezed(c, c.integers(1, "axes")); }, view},
      {squeeze_if_operator, run_squeeze_if, view},
      {"Tile", [](Call& c) { return repeat(c.input(), c.input(1).to_vector<int64_t>()); }},
      {"Transpose", [](Call& c) { return c.input().permute(transposition(c.node, c.input().dim())); }, view},
      {"Unsqueeze", run_unsqueeze, view},
      // clang-format on
  };
  return table;
}

}  // namespace reelgrad::detail::onnx
