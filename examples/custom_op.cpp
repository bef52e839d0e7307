// An op of your own, with its gradient rule and a check of its first and second derivatives.

#include <reelgrad/reelgrad.h>

#include <cmath>
#include <iostream>

namespace rg = reelgrad;
namespace autograd = reelgrad::autograd;

/// log(1 + exp(x)). The forward pass is a plain loop that the tape cannot see into.
rg::Tensor soft_relu(const rg::Tensor& x) {
  std::vector<double> values = x.to_vector<double>();
  for (double& value : values) value = std::max(value, 0.0) + std::log1p(std::exp(-std::abs(value)));
  const rg::Tensor output = rg::tensor(values, {.dtype = x.dtype()}).reshape(x.shape());

  // The rule is made of differentiable ops, so second derivatives work too.
  return autograd::record({.name = "soft_relu", .inputs = {x}, .saved = {x}}, output,
                          [](const autograd::BackwardContext& context) -> autograd::Gradients {
                            return {context.grad() * rg::sigmoid(context.saved(0))};
                          });
}

int main() {
  const rg::Tensor x = rg::randn({3, 4}, {.dtype = rg::float64, .requires_grad = true});
  const auto function = [](const std::vector<rg::Tensor>& inputs) { return soft_relu(inputs[0]); };
  try {
    autograd::gradcheck(function, {x});
    autograd::gradgradcheck(function, {x});
  } catch (const rg::AutogradError& error) {
    std::cerr << error.what() << '\n';  // names the input, the element and both values
    return 1;
  }
  std::cout << "soft_relu has the right first and second derivatives\n";
}
