#include "onnx/src/import/batching.h"

#include <reelgrad/core/factory.h>
#include <reelgrad/ops.h>

#include <algorithm>

namespace reelgrad::detail::onnx {
namespace {

using Axis = std::optional<int64_t>;

/// One node's rule. Operands that make no sense give nothing, and the node itself then says why.
class BatchFollower {
 public:
  BatchFollower(const Node& node, int64_t opset, std::span<Value> operands, BatchChange batch)
      : node_(node), opset_(opset), in_(operands), batch_(batch), axis_(operands[0].axis), rank_(rank(0)) {}

  Axis broadcast() const {
    const Value& lead = *std::ranges::find_if(in_, &Value::differs_by_part);
    const int64_t from_end = lead.tensor.dim() - lead.axis;
    int64_t result_rank = 0;
    for (std::size_t i = 0; i < in_.size(); ++i) {
      if (!fits(i, from_end, lead.size(lead.axis))) return {};
      result_rank = std::max(result_rank, rank(i));
    }
    return result_rank - from_end;
  }

  Axis other(bool training) {
    if (node_.is_one_of({"MatMul", "Linear"})) return product();
    if (node_.type == "Concat") return concatenation();
    if (node_.is_one_of({"CastLike", resize_like_operator}))
      return node_.type == "CastLike" || axis_ == 0 ? Axis(axis_) : Axis();
    if (node_.type == "Gemm")
      return when(axis_ == 0 && node_.integer("transA", 0) == 0 && is_shared(1) &&
                  fits(2, 2, in_[0].size(0)));
    for (std::size_t i = 1; i < in_.size(); ++i) {
      if (!is_shared(i)) return {};
    }
    const bool wants_more =
        std::any_of(node_.outputs.begin() + 1, node_.outputs.end(), std::not_fn(&Name::empty));
    // Only in training does a batch norm take the whole batch's statistics, as its source did.
    if (node_.type == "BatchNormalization")
      return when(axis_ == 0 && !wants_more && (training || in_.size() > 3));
    if (node_.is_one_of({"Conv", "ConvTranspose", "AveragePool", "MaxPool", "GlobalAveragePool",
                         "GlobalMaxPool", "LRN", "GroupNormalization", "InstanceNormalization",
                         "DepthToSpace", "SpaceToDepth"}))
      return when(axis_ == 0 && !wants_more);
    if (node_.is_one_of({"Identity", "Dropout", "SiLU", "ReLU6", "Hardswish", "Hardsigmoid", "Mish", "GELU"}))
      return axis_;
    if (node_.is_one_of({"Shape", "Size"})) return measurement();
    const Axis along = along_axes();
    return along ? along : rearrangement();
  }

 private:
  Axis when(bool holds) const { return holds ? Axis(axis_) : Axis(); }
  bool has(std::size_t i) const { return i < in_.size() && in_[i].tensor.defined(); }
  int64_t rank(std::size_t i) const { return has(i) ? in_[i].tensor.dim() : 0; }
  bool is_shared(std::size_t i) const { return i >= in_.size() || !in_[i].differs_by_part(); }
  int64_t part_size(int64_t whole) const { return whole / batch_.actual * batch_.declared; }
  int64_t whole_size(int64_t part) const { return part / batch_.declared * batch_.actual; }
  int64_t dim(int64_t axis) const { return axis < 0 ? axis + rank_ : axis; }

  Integers integers(std::size_t i, std::string_view attribute = {}) const {
    return has(i) ? in_[i].tensor.to_vector<int64_t>() : node_.integers(attribute);
  }
  /// Where the batch's axis is among `axes`, of which none means all in order. -1 if it is not.
  int64_t place_in(const Integers& axes) const {
    const auto found = std::ranges::find_if(axes, [&](int64_t axis) { return dim(axis) == axis_; });
    return axes.empty() ? axis_ : found == axes.end() ? -1 : found - axes.begin();
  }

  /// Whether an operand is joined along the same dimension of a broadcast result, or is the same all along
  /// it.
  bool fits(std::size_t i, int64_t from_end, int64_t size) const {
    const int64_t own = rank(i) - from_end;
    return is_shared(i) ? own < 0 || in_[i].size(own) == 1 : in_[i].axis == own && in_[i].size(own) == size;
  }

  Axis product() const {
    if (rank(0) < 2 || rank(1) < 2 || (is_shared(0) && is_shared(1))) return {};
    const Value& lead = in_[is_shared(0) ? 1 : 0];
    const int64_t from_end = lead.tensor.dim() - lead.axis, size = lead.size(lead.axis);
    const bool apart =
        from_end > 2 ? fits(0, from_end, size) && fits(1, from_end, size) : is_shared(from_end == 2 ? 1 : 0);
    return apart && fits(2, from_end, size) && rank(2) <= rank(0)
               ? Axis(std::max(rank(0), rank(1)) - from_end)
               : Axis();
  }

  Axis concatenation() {
    const int64_t axis = std::ranges::find_if(in_, &Value::differs_by_part)->axis;
    const auto can_join = [&](const Value& value) {
      return value.tensor.defined() && value.tensor.dim() == rank_ &&
             (value.differs_by_part() ? value.axis == axis : value.size(axis) == 1);
    };
    if (axis == dim(node_.integer("axis", 0)) || !std::ranges::all_of(in_, can_join)) return {};
    const int64_t size = std::ranges::find_if(in_, &Value::differs_by_part)->size(axis);
    for (Value& value : in_) {
      if (value.differs_by_part()) continue;
      const Tensor one = std::move(value).permuted();
      Shape shape = one.shape();
      shape[axis] = size;
      value = {one.expand(shape)};
    }
    return axis;
  }

  /// The nodes that follow see the sizes that the file was written for.
  Axis measurement() {
    Shape shape;
    for (int64_t d = 0; d < rank_; ++d)
      shape.push_back(d == axis_ ? part_size(in_[0].size(d)) : in_[0].size(d));
    in_[0] = {empty({}).expand(shape)};
    return same_for_all_parts;
  }

  Axis beside(const Integers& axes, bool drops_them) const {
    const auto before = std::ranges::count_if(axes, [&](int64_t axis) { return dim(axis) < axis_; });
    return place_in(axes) >= 0 ? Axis() : axis_ - (drops_them ? before : 0);
  }

  /// For the nodes that work along axes which they name.
  Axis along_axes() const {
    const bool drops = node_.integer("keepdims", 1) == 0;
    if (node_.type.starts_with("Reduce")) return beside(integers(1, "axes"), drops);
    if (node_.is_one_of({"ArgMax", "ArgMin"})) return beside({node_.integer("axis", 0)}, drops);
    if (node_.type == "Split") return beside({node_.integer("axis", 0)}, false);
    if (node_.type == split_at_operator) return beside({node_.integer("axis", 0)}, drops && !has(1));
    if (node_.type == "CumSum") return beside(integers(1), false);
    if (node_.type == "Squeeze") return beside(integers(1, "axes"), true);
    if (node_.type == squeeze_if_operator && has(1))
      return in_[1].tensor.item() != 0 ? beside(node_.integers("axes"), true) : axis_;
    const bool is_softmax = node_.is_one_of({"Softmax", "LogSoftmax"});
    if (is_softmax && opset_ < 13) return when(axis_ < dim(node_.integer("axis", 1)));
    if (is_softmax || node_.is_one_of({"LpNormalization", "TopK"}))
      return beside({node_.integer("axis", -1)}, false);
    if (node_.is_one_of({"LayerNormalization", "LayerNorm"}))
      return when(axis_ < dim(node_.integer("axis", -1)) && std::max(rank(1), rank(2)) < rank_ - axis_);
    if (node_.type != "Gather") return {};
    const int64_t along = dim(node_.integer("axis", 0));
    return along == axis_ ? Axis() : axis_ + (along < axis_ ? rank(1) - 1 : 0);
  }

  Axis rearrangement() {
    if (node_.type == "Reshape") return reshaping();
    if (node_.type == "Flatten") return when(axis_ == 0 && dim(node_.integer("axis", 1)) > 0);
    if (node_.type == "Unsqueeze") {
      Integers added = integers(1, "axes");
      for (int64_t& axis : added) axis += axis < 0 ? rank_ + std::ssize(added) : 0;
      std::ranges::sort(added);
      int64_t axis = axis_;
      for (const int64_t place : added) axis += place <= axis ? 1 : 0;
      return axis;
    }
    if (node_.type == "Pad") {
      const Integers amounts = integers(1, "pads");
      const int64_t place = place_in(integers(3)), count = std::ssize(amounts) / 2;
      return when(place < 0 || (place < count && amounts[place] == 0 && amounts[count + place] == 0));
    }
    if (node_.type == "Tile") return when(std::ssize(integers(1)) == rank_ && integers(1)[axis_] == 1);
    if (node_.type == "Slice") return slicing();
    if (node_.type == "Expand") {
      const int64_t count = std::ssize(integers(1)), place = count - rank_ + axis_;
      if (place >= 0 && integers(1)[place] != 1 && !scale_size(1, place)) return {};
      return std::max(place, axis_);
    }
    return node_.is_one_of({"Resize", "Upsample"}) ? resizing() : Axis();
  }

  /// Gives a list of sizes the whole batch's, if it has the part's at `place`.
  bool scale_size(std::size_t input, int64_t place) {
    Integers sizes = integers(input);
    if (place >= std::ssize(sizes) || sizes[place] != part_size(in_[0].size(axis_))) return false;
    sizes[place] = in_[0].size(axis_);
    in_[input] = {tensor(sizes)};
    return true;
  }

  Axis slicing() {
    const Integers starts = integers(1, "starts"), steps = integers(4);
    Integers ends = integers(2, "ends");
    const int64_t place = place_in(integers(3, "axes"));
    if (place < 0 || place >= std::ssize(starts)) return axis_;
    if (ends.size() != starts.size() || starts[place] != 0 ||
        (place < std::ssize(steps) && steps[place] != 1) || ends[place] < part_size(in_[0].size(axis_)) ||
        in_.size() < 3)
      return when(ends.size() == starts.size() && starts[place] == 0 && steps.empty() &&
                  ends[place] >= INT32_MAX);
    ends[place] = INT64_MAX;
    in_[2] = {tensor(ends)};
    return axis_;
  }

  Axis resizing() {
    if (node_.text("coordinate_transformation_mode", "") == "tf_crop_and_resize") return {};
    const int64_t place = place_in(node_.integers("axes"));
    if (place < 0) return axis_;
    if (has(3) && in_[3].tensor.numel() > 0)
      return when(node_.text("keep_aspect_ratio_policy", "stretch") == "stretch" && scale_size(3, place));
    const std::size_t scales = node_.type == "Upsample" || opset_ < 11 ? 1 : 2;
    return when(has(scales) && place < in_[scales].tensor.numel() &&
                in_[scales].tensor.to_vector<double>()[place] == 1);
  }

  /// The parts stay apart along the first new dimension that has as many values before it as the old one.
  Axis reshaping() {
    Integers shape = integers(1);
    double values = 1, before = 1, known = 1;
    for (int64_t d = 0; d < rank_; ++d) {
      const int64_t size = d == axis_ ? part_size(in_[0].size(d)) : in_[0].size(d);
      values *= static_cast<double>(size), before *= d < axis_ ? static_cast<double>(size) : 1;
      if (d < std::ssize(shape) && shape[d] == 0 && node_.integer("allowzero", 0) == 0) shape[d] = size;
    }
    for (const int64_t size : shape) known *= size < 0 ? 1 : static_cast<double>(size);
    if (known == 0 || known > values) return {};
    for (int64_t d = 0; d < std::ssize(shape) && before >= 1; ++d) {
      const int64_t size = shape[d] < 0 ? static_cast<int64_t>(values / known) : shape[d];
      if (before == 1 && size % batch_.declared == 0) {
        shape[d] = shape[d] < 0 ? shape[d] : whole_size(size);
        in_[1] = {tensor(shape)};
        return d;
      }
      before /= static_cast<double>(size);
    }
    return {};
  }

  const Node& node_;
  const int64_t opset_;
  const std::span<Value> in_;
  const BatchChange batch_;
  const int64_t axis_, rank_;  // of the first operand
};

}  // namespace

std::optional<int64_t> follow_batch(const Operator& op, const Node& node, int64_t opset, bool training,
                                    std::span<Value> operands, BatchChange batch) {
  if (std::ranges::none_of(operands, &Value::differs_by_part)) return same_for_all_parts;
  if (std::ranges::any_of(operands, [](const Value& value) { return !value.parts.empty(); })) return {};
  BatchFollower follower(node, opset, operands, batch);
  return op.bound == SizeBound::broadcast ? follower.broadcast() : follower.other(training);
}

std::vector<Tensor> parts_of(Value value, BatchChange batch) {
  const int64_t count = batch.actual / batch.declared, axis = value.axis;
  if (!value.parts.empty()) return std::move(value.parts);
  const Tensor whole = std::move(value).permuted();
  if (axis == same_for_all_parts) return std::vector(count, whole);
  return split_with_sizes(whole, Integers(count, whole.size(axis) / count), axis);
}

Value joined(std::vector<Tensor> parts, BatchChange batch) {
  const auto has_rows = [&](const Tensor& part) {
    return part.dim() > 0 && part.size(0) == batch.declared && part.shape() == parts[0].shape();
  };
  if (std::ranges::all_of(parts, has_rows)) return {.tensor = cat(parts), .axis = 0};
  return {.tensor = {}, .parts = std::move(parts)};
}

}  // namespace reelgrad::detail::onnx
