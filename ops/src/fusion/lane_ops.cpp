#include "ops/src/fusion/lane_ops.h"

#include "core/src/op_timer.h"
#include "ops/src/fusion/selection.h"
#include "ops/src/rule.h"

namespace reelgrad::detail {
namespace {

/// `factors` as [N, C], if it broadcasts to `images` and is the same all over each plane.
Tensor by_plane(const Tensor& factors, const Tensor& images, ChannelAxis axis) {
  const int64_t dims = images.dim(), added = dims - factors.dim(),
                channels = axis == ChannelAxis::second ? 1 : dims - 1;
  if (added < 0 || factors.numel() >= images.numel()) return {};
  for (int64_t d = added; d < dims; ++d) {
    const int64_t size = factors.shape()[d - added];
    if (size != 1 && (size != images.shape()[d] || (d != 0 && d != channels))) return {};
  }
  const Shape strides = broadcast_strides("mul", factors, images.shape());
  return raw_view(factors, {images.size(0), images.size(channels)}, {strides[0], strides[channels]});
}

/// The values of `input` times those of `factors`, [N, C].
Tensor scaled(const Tensor& input, const Tensor& factors, ChannelAxis axis) {
  auto scales = std::make_shared<const std::vector<float>>(factors.to_vector<float>());
  Values values = values_of(input, axis);
  if (values.scales || !values.source) values = {}, values = {written_blocks(input, axis)};
  values.scales = std::move(scales);
  return pending(std::move(values), input.shape(), axis);
}

/// Each input is saved in its own place, for the gradient of the other.
struct ScalingRule final : Rule {
  ScalingRule(std::size_t images_input, ChannelAxis channel_axis)
      : images(images_input), factors(1 - images), axis(channel_axis) {}

  Gradients gradients(const BackwardContext& context) const override {
    const Tensor& g = context.grad();
    if (!runs_fused()) {
      return {gradient_of(context, 0, [&] { return g * context.saved(1); }),
              gradient_of(context, 1, [&] { return g * context.saved(0); })};
    }
    Gradients result(2);
    result[factors] = gradient_of(context, factors, [&] {
      Shape column = g.shape();
      for (int64_t d = 1; d < column.size(); ++d)
        column[d] = d == (axis == ChannelAxis::second ? 1 : column.size() - 1) ? column[d] : 1;
      return sum_planes(g, context.saved(images), axis).reshape(column);
    });
    if (context.needs_grad(images))
      result[images] = scaled(g, by_plane(context.saved(factors), g, axis), axis);
    return result;
  }

  std::size_t images, factors;
  ChannelAxis axis;
};

/// `images` plus a value for each channel.
Tensor shifted(const Tensor& images, const Tensor& shifts, ChannelAxis axis) {
  const Tensor planes = by_plane(shifts, images, axis);
  if (!planes.defined() || (planes.size(0) > 1 && planes.strides()[0] != 0)) return {};
  auto maps = std::make_shared<kernels::ChannelMaps>(planes.size(1));
  std::ranges::fill(maps->slope, 1.0F);
  maps->offset = raw_view(planes, {planes.size(1)}, {planes.strides()[1]}).to_vector<float>();
  return pending({written_blocks(images, axis), std::move(maps)}, images.shape(), axis);
}

/// The parts of a selection that takes all of each as it lies, and starts each at a block. Otherwise none.
std::vector<std::shared_ptr<Blocks>> whole_blocks_of(const Selection& selection) {
  std::vector<std::shared_ptr<Blocks>> whole;
  int64_t next = 0;
  for (const Values& part : selection.parts) {
    if (!part.source || part.has_transform() || next % kernels::lanes_on(active_isa()) != 0) return {};
    for (int64_t c = 0; c < part.source->layout.channels; ++c, ++next) {
      if (next == std::ssize(selection.picks) || selection.picks[next].input != std::ssize(whole) ||
          selection.picks[next].channel != c)
        return {};
    }
    whole.push_back(part.source);
  }
  return next == std::ssize(selection.picks) ? whole : decltype(whole)();
}

Tensor row_of(std::span<float> memory) { return from_blob(memory.data(), {std::ssize(memory)}); }

}  // namespace

Tensor activate_in_lanes(const Tensor& input, kernels::Activation activation, ChannelAxis axis) {
  Values values = values_of(input, axis);
  if (values.activation || values.scales || !values.source)
    values = {}, values = {written_blocks(input, axis)};
  values.activation = activation;
  return pending(std::move(values), input.shape(), axis);
}

Tensor add_in_lanes(const Tensor& a, const Tensor& b) {
  const auto of_a = axis_in_lanes(a), axis = of_a ? of_a : axis_in_lanes(b);
  if (!axis) return {};
  if (a.shape() != b.shape()) return of_a ? shifted(a, b, *axis) : shifted(b, a, *axis);
  // The addend is written out. A waiting kernel that can take it along is the better one to leave pending,
  // and after that a description with something in it.
  const auto merit = [&](const Tensor& tensor) {
    const Values values = is_in_lanes(tensor, *axis) ? values_of(tensor, *axis) : Values();
    const bool has_room = values.source && !values.addend && !values.activation && !values.scales;
    return std::tuple(has_room, values.source && values.source->is_waiting(), values.has_transform());
  };
  const auto first = merit(a), second = merit(b);
  const Tensor &kept = first >= second ? a : b, &other = first >= second ? b : a;
  std::shared_ptr<Blocks> addend = written_blocks(other, *axis);
  addend->images();
  Values values = std::get<0>(std::max(first, second)) ? values_of(kept, *axis) : Values();
  if (!values.source || values.addend || values.activation || values.scales)
    values = {written_blocks(kept, *axis)};
  if (values.maps && !values.maps->gain.empty()) values = {written_blocks(kept, *axis)};
  values.addend = std::move(addend);
  return pending(std::move(values), a.shape(), *axis);
}

Tensor scale_in_lanes(const Tensor& a, const Tensor& b) {
  const bool images_first = a.numel() > b.numel();
  const Tensor &images = images_first ? a : b, &factors = images_first ? b : a;
  const auto axis = axis_in_lanes(images);
  const Tensor planes = axis ? by_plane(factors, images, *axis) : Tensor();
  if (!planes.defined()) return {};
  return record_typed({.name = "mul", .inputs = {a, b}, .saved = {saved_for(b, a), saved_for(a, b)}},
                      scaled(images, planes, *axis),
                      std::make_shared<ScalingRule>(images_first ? 0 : 1, *axis));
}

Tensor join_in_lanes(const std::vector<Tensor>& parts, const Shape& shape) {
  const auto has_lanes = [](const Tensor& part) { return is_in_lanes(part); };
  if (std::ranges::none_of(parts, has_lanes) ||
      std::ranges::any_of(parts, [](const Tensor& part) { return part.numel() == 0; }))
    return {};
  Selection joined;
  for (const Tensor& part : parts) append_channels(joined, part);
  const std::vector<std::shared_ptr<Blocks>> whole = whole_blocks_of(joined);
  const kernels::ChannelLayout layout = layout_of(shape);
  return pending(
      {whole.empty() ? joined.blocks(layout.batch, layout.plane) : std::make_shared<Blocks>(whole)}, shape);
}

Tensor spread_channels(const BackwardContext& context, Placement placement, int64_t start, int64_t step) {
  const Shape& shape = input_shape(context, 0);
  Selection spread;
  append_channels(spread, context.grad());
  const std::vector<kernels::Pick> part = std::exchange(spread.picks, std::vector<kernels::Pick>(shape[1]));
  for (std::size_t i = 0; i < part.size(); ++i) spread.picks[start + i * step] = part[i];
  // What other slices have left is mostly a selection too, with zeros where this one has its channels.
  Selection earlier;
  const Tensor& sum = gradient_so_far(context, 0);
  if (is_in_lanes(sum)) append_channels(earlier, sum);
  if (!sum.defined() || spread.fill_from(earlier)) {
    take_gradient(context, 0);
    return pending({spread.blocks(shape[0], layout_of(shape).plane)}, shape);
  }
  earlier = {};
  GradientPlan plan(context, 0, placement);
  spread.write("slice gradient", plan.output());
  return plan.deliver();
}

Tensor sum_planes(const Tensor& a, const Tensor& b, ChannelAxis axis, int64_t divisor) {
  const Values first = readable(a, axis), second = b.defined() ? readable(b, axis) : Values();
  const kernels::ChannelLayout layout = layout_of(a.shape(), axis);
  Tensor sums = empty({layout.batch, layout.channels});
  const OpTimer timer("plane sums", a, b, {.bytes = (b.defined() ? 2 : 1) * size_in_bytes(a)});
  kernels::sum_planes(first.input(), second.input(), static_cast<float>(divisor), writable<float>(sums));
  return sums;
}

Tensor blend_in_lanes(const autograd::Op& op, kernels::BlendAxis rows, kernels::BlendAxis columns,
                      autograd::GradientRule unfused) {
  const Tensor& input = op.inputs[0];
  const Placement placement(input);
  const Values x = readable(input);
  const Destination y({input.size(0), input.size(1), rows.output(), columns.output()}, ChannelAxis::second,
                      true);
  const double bytes = size_in_bytes(input) + 1.0 * y.images().layout.size() * sizeof(float);
  {
    const OpTimer timer(op.name, input, {}, {.bytes = bytes});
    kernels::blend_planes(x.input(), rows, columns, {.to = y.images()});
  }
  return autograd::record(op, y.tensor(),
                          [=, rows = std::move(rows), columns = std::move(columns), count = op.inputs.size(),
                           unfused = std::move(unfused)](const BackwardContext& context) {
                            if (!runs_fused()) return unfused(context);
                            const Values dy = values_of(context.grad());
                            GradientPlan plan(context, 0, placement);
                            kernels::blend_planes(dy.input(), kernels::adjoint_of(rows),
                                                  kernels::adjoint_of(columns), plan.output());
                            Gradients gradients(count);
                            gradients[0] = plan.deliver();
                            return gradients;
                          });
}

Tensor map_in_lanes(std::span<const Tensor> inputs,
                    const std::function<void(std::span<const Tensor>, const Tensor&)>& apply) {
  const Tensor& largest = *std::ranges::max_element(inputs, {}, &Tensor::numel);
  const auto axis =
      largest.numel() > 1 && inputs[0].dtype() == float32 ? axis_in_lanes(largest) : std::nullopt;
  const auto fits = [&](const Tensor& input) {
    return input.dim() == 0 || (input.shape() == largest.shape() && is_in_lanes(input, *axis));
  };
  if (!axis || !std::ranges::all_of(inputs, fits)) return {};
  std::vector<std::shared_ptr<Blocks>> sources;
  std::vector<Tensor> rows(inputs.begin(), inputs.end());
  for (Tensor& row : rows) {
    if (row.dim() == 0) continue;
    std::shared_ptr<Blocks>& blocks = sources.emplace_back(written_blocks(row, *axis));
    if (blocks->memory().empty()) {
      blocks = std::make_shared<Blocks>(blocks->layout);
      write_tensor("copy", row, *axis, {.to = blocks->images()});
    }
    row = row_of(blocks->memory());
  }
  const Destination result(largest.shape(), *axis, true);
  apply(rows, row_of(result.blocks()->memory()));
  return result.tensor();
}

}  // namespace reelgrad::detail
