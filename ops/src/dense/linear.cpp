#include <reelgrad/ops/activation.h>
#include <reelgrad/ops/linear.h>

#include "core/src/op_timer.h"
#include "core/src/strided_loop.h"
#include "ops/src/conv/fused_conv.h"
#include "ops/src/dense/kernels/gemm.h"
#include "ops/src/pointwise/elementwise.h"

namespace reelgrad {

using autograd::BackwardContext;
using autograd::Gradients;

namespace {

constexpr int64_t largest_blas_size = INT32_MAX;

/// The last two dimensions of a tensor in a layout that BLAS reads: a copy only if neither is contiguous.
struct BlasOperand {
  BlasOperand(std::string_view op, const Tensor& matrices) : tensor(matrices) {
    detail::check(std::max(tensor.size(-2), tensor.size(-1)) <= largest_blas_size,
                  "{}: matrix {} has a side of 2^31 or more", op, tensor.shape());
    if (try_layout(false) || try_layout(true)) return;
    tensor = detail::packed(op, matrices);
    try_layout(false);
  }

  bool try_layout(bool by_columns) {
    const int64_t outer = tensor.dim() - (by_columns ? 1 : 2), inner = tensor.dim() - (by_columns ? 2 : 1);
    const int64_t length = std::max<int64_t>(tensor.shape()[inner], 1);
    transposed = by_columns;
    stride = tensor.shape()[outer] > 1 ? tensor.strides()[outer] : length;
    return (length == 1 || tensor.strides()[inner] == 1) && stride >= length && stride <= largest_blas_size;
  }

  template <class T>
  kernels::Matrix<T> matrix(int64_t offset) const {
    return {tensor.data<T>() + (tensor.numel() > 0 ? offset : 0), stride, transposed};
  }

  /// The strides that step from matrix to matrix when the leading dimensions are broadcast to `batch`.
  Shape batch_strides(Shape batch) const {
    batch.push_back(tensor.size(-2));
    batch.push_back(tensor.size(-1));
    const Shape strides = detail::broadcast_strides("matmul", tensor, batch);
    return Shape(std::span(strides.begin(), strides.end() - 2));
  }

  Tensor tensor;
  int64_t stride = 0;
  bool transposed = false;
};

Shape without_last(const Shape& shape, int64_t count) {
  return Shape(std::span(shape.begin(), shape.end() - count));
}

Shape followed_by(Shape shape, std::initializer_list<int64_t> sizes) {
  for (const int64_t size : sizes) shape.push_back(size);
  return shape;
}

// Views that the tape does not see.

Tensor raw_reshape(const Tensor& contiguous, const Shape& shape) {
  return detail::raw_view(contiguous, shape, detail::row_major_strides(shape));
}

Tensor raw_transpose(const Tensor& matrix) {
  return detail::raw_view(matrix, {matrix.size(1), matrix.size(0)},
                          {matrix.strides()[1], matrix.strides()[0]});
}

/// [..., n] as [rows, n].
Shape rows_shape(const Tensor& tensor) { return {without_last(tensor.shape(), 1).numel(), tensor.size(-1)}; }
Tensor raw_rows(std::string_view op, const Tensor& tensor) {
  return tensor.dim() == 2 ? tensor : raw_reshape(detail::packed(op, tensor), rows_shape(tensor));
}

struct ProductOptions {
  Tensor sum = {};  // add the product to this
  Tensor bias = {};
  LinearOptions activation = {};
};

/// a [..., m, k] times b [..., k, n], with their leading dimensions broadcast.
Tensor multiply_matrices(std::string_view op, const Tensor& a, const Tensor& b,
                         const ProductOptions& options = {}) {
  const Shape batch = detail::broadcast_shapes(op, without_last(a.shape(), 2), without_last(b.shape(), 2));
  const int64_t rows = a.size(-2), depth = a.size(-1), columns = b.size(-1);
  Tensor output =
      options.sum.defined() ? options.sum : empty(followed_by(batch, {rows, columns}), {.dtype = a.dtype()});
  if (output.numel() == 0) return output;
  const BlasOperand left(op, a), right(op, b);
  const Tensor bias = detail::packed(op, options.bias);
  const detail::StridedLoop<3> loop(
      batch, {left.batch_strides(batch), right.batch_strides(batch), detail::row_major_strides(batch)});
  detail::with_float_type(a.dtype(), [&]<class T>(T) {
    T* const results = detail::writable<T>(output);
    const auto multiply_run = [&](const auto& at, int64_t count) {
      for (int64_t i = 0; i < count; ++i) {
        kernels::gemm<T>({.rows = rows,
                          .columns = columns,
                          .depth = depth,
                          .a = left.matrix<T>(at[0] + i * loop.step(0)),
                          .b = right.matrix<T>(at[1] + i * loop.step(1)),
                          .output = results + (at[2] + i) * rows * columns,
                          .accumulate = options.sum.defined(),
                          .bias = detail::data_or_null<T>(bias),
                          .relu = options.activation.relu,
                          .negative_slope = static_cast<T>(options.activation.negative_slope)});
      }
    };
    // Each matrix is one task if there are many, and is otherwise cut up in its turn.
    const int64_t small_per_task = detail::rows_per_task(rows * columns * detail::ceil_div(depth, 16));
    const bool few_and_large = batch.numel() < 8 && rows * columns >= 256 * 256;
    loop.parallel_runs(multiply_run, few_and_large ? batch.numel() : small_per_task);
  });
  return output;
}

/// The gradient of the product of rows [m, in] and weight [out, in] for the weight, in its own layout. A
/// transposed view then hands its base a contiguous gradient.
Tensor weight_gradient(const BackwardContext& context, const Tensor& g, const Tensor& rows, bool transposed) {
  if (transposed) return raw_transpose(multiply_matrices("linear backward", raw_transpose(rows), g));
  return multiply_matrices("linear backward", raw_transpose(g), rows,
                           {.sum = detail::take_gradient_sum(context, 1)});
}

Gradients linear_rule(const BackwardContext& context, const LinearOptions& options, bool transposed_weight) {
  const kernels::Activation gate =
      options.negative_slope == 0
          ? kernels::Activation::relu()
          : kernels::Activation{kernels::Activation::Kind::leaky_relu, options.negative_slope};
  const Tensor incoming = options.relu
                              ? detail::piecewise_gradient(context, kernels::Formula::activation_gradient,
                                                           context.saved(2), {.activation = gate})
                              : context.grad();
  const Tensor g = incoming.contiguous().reshape(rows_shape(incoming));
  Gradients gradients(3);
  if (context.needs_grad(2)) gradients[2] = detail::sum_to(g, detail::input_shape(context, 2));
  if (context.needs_grad(1)) {
    const Tensor input = context.saved(0), rows = input.reshape(rows_shape(input));
    gradients[1] = is_grad_enabled() ? matmul(g.transpose(0, 1), rows)
                                     : weight_gradient(context, g, rows, transposed_weight);
  }
  if (context.needs_grad(0)) {
    const Tensor weight = context.saved(1);
    gradients[0] = (is_grad_enabled() ? matmul(g, weight)
                                      : multiply_matrices("linear backward", g, weight,
                                                          {.sum = detail::take_gradient_sum(context, 0)}))
                       .reshape(detail::input_shape(context, 0));
  }
  return gradients;
}

/// A layer that is applied to each pixel of images in the lanes is a 1x1 convolution.
Tensor linear_on_pixels(const Tensor& input, const Tensor& weight, const Tensor& bias) {
  const kernels::ChannelLayout x = detail::layout_of(input.shape(), detail::ChannelAxis::last);
  return detail::fused_conv({{x.batch, x.channels, weight.size(0), 1, {}, {x.plane, x.plane}},
                             false,
                             followed_by(without_last(input.shape(), 1), {weight.size(0)}),
                             detail::ChannelAxis::last},
                            {.name = "linear",
                             .inputs = {input, weight, bias},
                             .saved = {detail::saved_for(weight, input), detail::saved_for(input, weight)}},
                            [](const BackwardContext& context) { return linear_rule(context, {}, false); });
}

Gradients matmul_rule(const BackwardContext& context) {
  const Tensor& g = context.grad();
  const auto for_b = [&] {
    const Tensor a = context.saved(0);
    if (detail::input_shape(context, 1).size() > 2) return matmul(a.transpose(-2, -1), g);
    return matmul(a.reshape(rows_shape(a)).transpose(0, 1),
                  g.reshape(rows_shape(g)));  // sums over the batch too
  };
  return {detail::gradient_of(context, 0, [&] { return matmul(g, context.saved(1).transpose(-2, -1)); }),
          detail::gradient_of(context, 1, for_b)};
}

}  // namespace

Tensor linear(const Tensor& input, const Tensor& weight, const Tensor& bias, const LinearOptions& options) {
  detail::check_floating("linear", "input", input);
  detail::check_same_dtype("linear", "weight", weight, input);
  detail::check(weight.dim() == 2 && input.dim() > 0,
                "linear: input {} and weight {} must be [..., in] and [out, in]", input.shape(),
                weight.shape());
  detail::check(input.size(-1) == weight.size(1),
                "linear: input {} has {} features, but weight {} expects {}", input.shape(), input.size(-1),
                weight.shape(), weight.size(1));
  if (bias.defined()) {
    detail::check_same_dtype("linear", "bias", bias, input);
    detail::check(bias.shape() == Shape{weight.size(0)}, "linear: bias is {}, but weight {} has {} outputs",
                  bias.shape(), weight.shape(), weight.size(0));
  }
  if (input.dim() > 2 && !options.relu && weight.numel() > 0 &&
      detail::is_in_lanes(input, detail::ChannelAxis::last))
    return linear_on_pixels(input, weight, bias);
  // The fused gradient reads each element's side of the kink from the sign of the output.
  if (options.relu && options.negative_slope < 0)
    return leaky_relu(linear(input, weight, bias), options.negative_slope);

  const detail::OpTimer timer("linear", input, weight, {.flops = 2.0 * input.numel() * weight.size(0)});
  const Tensor product = multiply_matrices("linear", raw_rows("linear", input), raw_transpose(weight),
                                           {.bias = bias, .activation = options});
  const Tensor output = raw_reshape(product, followed_by(without_last(input.shape(), 1), {weight.size(0)}));
  const bool transposed_weight = !weight.is_contiguous() && weight.strides()[0] == 1;
  return autograd::record(
      {.name = "linear",
       .inputs = {input, weight, bias},
       .saved = {detail::saved_for(weight, input), detail::saved_for(input, weight),
                 options.relu ? output : Tensor()},
       .attributes = {{"relu", int64_t{options.relu}}, {"negative_slope", options.negative_slope}}},
      output,
      [=](const BackwardContext& context) { return linear_rule(context, options, transposed_weight); });
}

Tensor matmul(const Tensor& a, const Tensor& b) {
  detail::check_floating("matmul", "input", a);
  detail::check_same_dtype("matmul", "the other operand", b, a);
  detail::check(a.dim() > 0 && b.dim() > 0 && a.size(-1) == b.size(b.dim() == 1 ? 0 : -2),
                "matmul: shapes {} and {} cannot be multiplied", a.shape(), b.shape());
  if (b.dim() == 1) return matmul(a, b.unsqueeze(1)).squeeze(-1);
  if (a.dim() == 1) return matmul(a.unsqueeze(0), b).squeeze(-2);

  const double products =
      detail::broadcast_shapes("matmul", without_last(a.shape(), 2), without_last(b.shape(), 2)).numel();
  const detail::OpTimer timer("matmul", a, b, {.flops = 2 * products * a.size(-2) * a.size(-1) * b.size(-1)});
  const Tensor output = b.dim() > 2 ? multiply_matrices("matmul", a, b)
                                    : raw_reshape(multiply_matrices("matmul", raw_rows("matmul", a), b),
                                                  followed_by(without_last(a.shape(), 1), {b.size(1)}));
  return autograd::record(
      {.name = "matmul", .inputs = {a, b}, .saved = {detail::saved_for(b, a), detail::saved_for(a, b)}},
      output, matmul_rule);
}

Tensor mm(const Tensor& a, const Tensor& b) {
  detail::check(a.dim() == 2 && b.dim() == 2, "mm: {} and {} must have 2 dimensions each", a.shape(),
                b.shape());
  return matmul(a, b);
}

std::string blas_info() { return kernels::describe_blas(); }

}  // namespace reelgrad
