#include <reelgrad/ops/pool.h>
#include <reelgrad/ops/resize.h>

#include <array>
#include <cmath>

#include "core/src/op_timer.h"
#include "ops/src/fusion/lane_ops.h"
#include "ops/src/resize/kernels/blend.h"
#include "ops/src/resize/resample.h"
#include "ops/src/rule.h"

namespace reelgrad {
namespace detail {
namespace {

using kernels::BlendAxis;

struct Resizing {
  Shape shape;                           // of the output
  std::array<double, max_dims> steps{};  // how far the input moves for each pixel of the output
};

Resizing checked_resizing(const Tensor& input, const InterpolateOptions& options) {
  check_floating("interpolate", "input", input);
  const int64_t dims = input.dim() - 2, given = std::ssize(options.size) + std::ssize(options.scale_factor);
  check(dims >= 1 && dims <= 3, "interpolate: input {} must be [N, C] and 1 to 3 spatial dimensions",
        input.shape());
  check(options.size.empty() != options.scale_factor.empty(),
        "interpolate: give either size or scale_factor");
  check(given == 1 || given == dims,
        "interpolate: {} values are given for the {} spatial dimensions of input {}", given, dims,
        input.shape());
  Resizing resizing = {input.shape()};
  for (int64_t d = 2; d < input.dim(); ++d) {
    const int64_t option = given == 1 ? 0 : d - 2, from = input.size(d);
    int64_t& to = resizing.shape[d];
    const double factor = options.size.empty() ? options.scale_factor[option] : 0;
    if (options.size.empty()) {
      check(factor > 0 && factor * from <= largest_resize,
            "interpolate: scale_factor {} is out of range for input {}", factor, input.shape());
      to = static_cast<int64_t>(factor * from);
    } else {
      to = options.size[option];
      check(to > 0, "interpolate: size {} must be positive", to);
    }
    check(std::min(from, to) > 0 && std::max(from, to) <= largest_resize,
          "interpolate: input {} would become {}, but the resized dimensions must be from 1 to {}",
          input.shape(), resizing.shape, largest_resize);
    if (options.align_corners) {
      resizing.steps[d] = to > 1 ? static_cast<double>(from - 1) / static_cast<double>(to - 1) : 0;
    } else {
      resizing.steps[d] = factor > 0 && !options.recompute_scale_factor
                              ? 1 / factor
                              : static_cast<double>(from) / static_cast<double>(to);
    }
  }
  return resizing;
}

/// Positions are found in float32, so that they round as in PyTorch.
Tensor nearest_pixels(const Tensor& input, const Resizing& resizing, bool exact) {
  return resample_last(
      "interpolate", input, resizing.shape, input.dim() - 2, [&](int64_t d, int64_t position) {
        const int64_t from = input.shape()[d], to = resizing.shape[d];
        if (!exact && (to == from || to == 2 * from)) return position / (to / from);
        const float at =
            (static_cast<float>(position) + (exact ? 0.5F : 0)) * static_cast<float>(resizing.steps[d]);
        return std::min(static_cast<int64_t>(at), from - 1);
      });
}

/// Keys's cubic with a = -0.75, for a distance of at most 2.
double cubic_weight(double distance) {
  constexpr double a = -0.75;
  if (distance <= 1) return ((a + 2) * distance - (a + 3)) * distance * distance + 1;
  return a * (((distance - 5) * distance + 8) * distance - 4);
}

/// Positions are found in `T`, as in PyTorch. Taps beyond an end read the pixel at that end.
template <class T>
BlendAxis interpolating_axis(int64_t input, int64_t output, T step, bool align_corners, bool cubic) {
  const int64_t reach = cubic ? 2 : 1;  // taps on each side
  BlendAxis axis = {input, {}, std::min(2 * reach, input), {}};
  axis.weights.resize(output * axis.taps);
  for (int64_t i = 0; i < output; ++i) {
    const T at = align_corners ? step * static_cast<T>(i) : step * (static_cast<T>(i) + T(0.5)) - T(0.5);
    const int64_t left = std::min(static_cast<int64_t>(std::floor(at)), input - 1);
    const double fraction = std::min<double>(at - static_cast<T>(left), 1);
    const auto inside = [&](int64_t tap) { return std::clamp<int64_t>(left + tap, 0, input - 1); };
    axis.sources.push_back({inside(1 - reach), inside(reach) + 1});
    for (int64_t tap = 1 - reach; tap <= reach; ++tap) {
      const double distance = std::abs(static_cast<double>(tap) - fraction);
      axis.weights[i * axis.taps + inside(tap) - inside(1 - reach)] +=
          cubic ? cubic_weight(distance) : 1 - distance;
    }
  }
  return axis;
}

/// Blends the dimension `rows_dim` of the contiguous `x`, and with `columns` the one after it too.
Tensor blend_dims(const Tensor& x, int64_t rows_dim, const BlendAxis& rows, const BlendAxis* columns) {
  Shape shape = x.shape();
  shape[rows_dim] = rows.output();
  if (columns != nullptr) shape[rows_dim + 1] = columns->output();
  Tensor y = empty(shape, {.dtype = x.dtype()});
  const int64_t width = Shape(std::span(x.shape().begin() + rows_dim + 1, x.shape().end())).numel();
  with_float_type(x.dtype(), [&]<class T>(T) {
    kernels::blend<T>({x.numel() / (rows.input * width), rows, columns, width}, x.data<T>(), writable<T>(y));
  });
  return y;
}

/// Blends the spatial dimensions, one of `axes` for each. It is linear, so its gradient is another blend.
Tensor blend_spatial(const autograd::Op& op, const std::vector<BlendAxis>& axes) {
  auto rule = [axes](const BackwardContext& context) -> Gradients {
    std::vector<BlendAxis> adjoints(axes.size());
    std::transform(axes.begin(), axes.end(), adjoints.begin(), kernels::adjoint_of);
    return {blend_spatial({.name = "interpolate_gradient", .inputs = {context.grad()}}, adjoints)};
  };
  if (axes.size() == 2 && is_in_lanes(op.inputs[0]))
    return blend_in_lanes(op, axes[0], axes[1], std::move(rule));
  const OpTimer timer(op.name, op.inputs[0]);
  Tensor x = packed(op.name, op.inputs[0]);
  if (axes.size() == 3) x = blend_dims(x, 2, axes[0], nullptr);
  if (axes.size() == 1) {  // as planes of one row
    const Shape rows = {x.size(0), x.size(1), 1, x.size(2)},
                result = {x.size(0), x.size(1), axes[0].output()};
    x = blend_dims(raw_view(x, rows, row_major_strides(rows)), 2, {1, {{0, 1}}, 1, {1}}, &axes.back());
    x = raw_view(x, result, row_major_strides(result));
  } else {
    x = blend_dims(x, x.dim() - 2, axes[axes.size() - 2], &axes.back());
  }
  return autograd::record(op, x, std::move(rule));
}

Tensor blended_pixels(const Tensor& input, const Resizing& resizing, const InterpolateOptions& options) {
  const bool cubic = options.mode == InterpolateMode::bicubic;
  const int64_t dims = options.mode == InterpolateMode::linear      ? 1
                       : options.mode == InterpolateMode::trilinear ? 3
                                                                    : 2;
  if (input.dim() != dims + 2) {
    fail("interpolate: the mode {} needs {} spatial dimensions, but input {} has {}", to_string(options.mode),
         dims, input.shape(), input.dim() - 2);
  }
  autograd::Op op = {.name = cubic ? "interpolate_cubic" : "interpolate_linear",
                     .inputs = {input},
                     .attributes = {{"align_corners", int64_t{options.align_corners}}}};
  std::vector<BlendAxis> axes;
  for (int64_t d = 2; d < input.dim(); ++d) {
    const bool same =
        !cubic && input.size(d) == resizing.shape[d];  // PyTorch then copies, whatever the factor
    const double step = same ? 1 : resizing.steps[d];
    op.attributes.push_back({fmt::format("step{}", d), step});
    axes.push_back(with_float_type(input.dtype(), [&]<class T>(T) {
      return interpolating_axis(input.size(d), resizing.shape[d], static_cast<T>(step), options.align_corners,
                                cubic);
    }));
  }
  return blend_spatial(op, axes);
}

}  // namespace
}  // namespace detail

std::string to_string(InterpolateMode mode) {
  constexpr std::array names = {"nearest",   "nearest-exact", "linear", "bilinear",
                                "trilinear", "bicubic",       "area"};
  return names.at(static_cast<std::size_t>(mode));
}

Tensor interpolate(const Tensor& input, const InterpolateOptions& options) {
  const detail::Resizing resizing = detail::checked_resizing(input, options);
  const bool exact = options.mode == InterpolateMode::nearest_exact;
  const bool nearest = exact || options.mode == InterpolateMode::nearest;
  if (!nearest && options.mode != InterpolateMode::area)
    return detail::blended_pixels(input, resizing, options);
  detail::check(!options.align_corners, "interpolate: align_corners is for the linear and cubic modes");
  if (nearest) return detail::nearest_pixels(input, resizing, exact);
  const Shape& size = resizing.shape;
  if (input.dim() == 3) return adaptive_avg_pool1d(input, size[2]);
  if (input.dim() == 4) return adaptive_avg_pool2d(input, {size[2], size[3]});
  return adaptive_avg_pool3d(input, {size[2], size[3], size[4]});
}

}  // namespace reelgrad
