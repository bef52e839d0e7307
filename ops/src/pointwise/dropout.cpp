#include "ops/src/pointwise/kernels/dropout.h"

#include <reelgrad/core/random.h>
#include <reelgrad/ops/dropout.h>
#include <reelgrad/ops/reduce.h>

#include "core/src/op_timer.h"
#include "ops/src/rule.h"

namespace reelgrad {
namespace {

/// The gradient drops the same elements, so it draws from the same stream again and no mask is kept.
Tensor drop_elements(const Tensor& input, double p, detail::RandomStream stream, const Tensor& spare = {}) {
  const Tensor x = detail::packed("dropout", input), output = spare.defined() ? spare : empty_like(input);
  detail::with_float_type(x.dtype(), [&]<class T>(T) {
    kernels::dropout(stream, p, x.data<T>(), detail::writable<T>(output), x.numel());
  });
  return autograd::record(
      {.name = "dropout", .inputs = {input}, .attributes = {{"p", p}}}, output,
      [=](const autograd::BackwardContext& context) -> autograd::Gradients {
        return {drop_elements(context.grad(), p, stream, detail::reusable_gradient(context))};
      });
}

bool drops_any(std::string_view op, const Tensor& input, double p, bool training) {
  detail::check_floating(op, "input", input);
  detail::check(p >= 0 && p <= 1, "{}: p is {}, but must be from 0 to 1", op, p);
  return training && p > 0;
}

}  // namespace

Tensor dropout(const Tensor& input, double p, bool training) {
  if (!drops_any("dropout", input, p, training)) return input;
  const detail::OpTimer timer("dropout", input, {}, {.bytes = 2 * detail::size_in_bytes(input)});
  return drop_elements(input, p, detail::next_random_stream());
}

Tensor dropout2d(const Tensor& input, double p, bool training) {
  if (!drops_any("dropout2d", input, p, training)) return input;
  detail::check(input.dim() >= 2, "dropout2d: input {} must be [N, C, ...]", input.shape());
  Shape channels = input.shape();
  std::fill(channels.begin() + 2, channels.end(), 1);
  return input * dropout(ones(channels, {.dtype = input.dtype()}), p);
}

Tensor bernoulli(const Tensor& p) { return bernoulli_(empty_like(p), p); }

Tensor bernoulli_(const Tensor& target, double p) {
  detail::check(p >= 0 && p <= 1, "bernoulli_: p is {}, but must be from 0 to 1", p);
  return target.copy_(dropout(ones(target.shape()), 1 - p) > 0);  // dropout's draws are vectorised
}

Tensor bernoulli_(const Tensor& target, const Tensor& p) {
  detail::check_floating("bernoulli", "p", p);
  const Tensor chances = p.detach();
  if (p.numel() > 0) {
    const double least = min(chances).item(), most = max(chances).item();
    detail::check(least >= 0 && most <= 1, "bernoulli: p goes from {} to {}, but must be from 0 to 1", least,
                  most);
  }
  return target.copy_(rand(target.shape(), {.dtype = p.dtype()}) < chances);
}

}  // namespace reelgrad
