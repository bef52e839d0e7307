#include "ops/src/resize/kernels/pixel_shuffle.h"

#include <reelgrad/ops/resize.h>

#include "core/src/op_timer.h"
#include "ops/src/rule.h"
#include "ops/src/windows.h"

namespace reelgrad {
namespace detail {
namespace {

Tensor shuffled_pixels(const Tensor& input, int64_t factor, bool to_deep) {
  const char* name = to_deep ? "pixel_unshuffle" : "pixel_shuffle";
  check(input.dim() >= 3, "{}: input {} must be [..., C, H, W]", name, input.shape());
  check(factor >= 1 && factor <= largest_window_option, "{}: the factor is {}, but must be from 1 to {}",
        name, factor, largest_window_option);
  Shape shape = input.shape();
  if (to_deep) {
    check(shape[-2] % factor == 0 && shape[-1] % factor == 0,
          "{}: the factor {} does not divide the height and width of input {}", name, factor, shape);
    shape[-3] = Shape{shape[-3], factor, factor}.numel(), shape[-2] /= factor, shape[-1] /= factor;
  } else {
    check(shape[-3] % (factor * factor) == 0,
          "{}: the factor {}, squared, does not divide the channels of input {}", name, factor, shape);
    shape[-3] /= factor * factor;
    for (const int64_t d : {-2, -1}) shape[d] = Shape{shape[d], factor}.numel();
  }
  const OpTimer timer(name, input, {}, {.bytes = 2 * size_in_bytes(input)});
  const Shape& deep = to_deep ? shape : input.shape();
  const bool floating = is_floating_point(input.dtype());
  const Tensor x = floating ? packed(name, input) : raw_copy(input, int64),
               y = empty(shape, {.dtype = x.dtype()});
  const auto run = [&]<class T>(T) {
    kernels::shuffle_pixels(
        {x.numel() / (factor * factor * deep[-2] * deep[-1]), factor, deep[-2], deep[-1], to_deep},
        x.data<T>(), writable<T>(y));
  };
  if (x.numel() > 0) floating ? with_float_type(x.dtype(), run) : run(int64_t{});
  return autograd::record({.name = name, .inputs = {input}, .attributes = {{"factor", factor}}},
                          floating ? y : raw_copy(y, input.dtype()),
                          [=](const BackwardContext& context) -> Gradients {
                            return {shuffled_pixels(context.grad(), factor, !to_deep)};
                          });
}

}  // namespace
}  // namespace detail

Tensor pixel_shuffle(const Tensor& input, int64_t factor) {
  return detail::shuffled_pixels(input, factor, false);
}

Tensor pixel_unshuffle(const Tensor& input, int64_t factor) {
  return detail::shuffled_pixels(input, factor, true);
}

}  // namespace reelgrad
