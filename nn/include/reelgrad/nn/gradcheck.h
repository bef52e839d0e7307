#pragma once

#include <reelgrad/autograd/gradcheck.h>
#include <reelgrad/nn/module.h>

// Gradient checks of a module in its present mode, for its floating-point inputs and each parameter that is
// not frozen. They run on copies, in float64 if the module can, so weights, gradients and running
// statistics stay untouched.
namespace reelgrad::nn {

bool gradcheck(Module& module, const Tensor& input, const autograd::GradcheckOptions& options = {});
bool gradgradcheck(Module& module, const Tensor& input, const autograd::GradcheckOptions& options = {});

// For a module with several inputs.
bool gradcheck(Module& module, const std::vector<Tensor>& inputs,
               const autograd::GradcheckOptions& options = {});
bool gradgradcheck(Module& module, const std::vector<Tensor>& inputs,
                   const autograd::GradcheckOptions& options = {});

}  // namespace reelgrad::nn
