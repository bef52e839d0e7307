#pragma once

#include <reelgrad/core/tensor.h>

#include <functional>
#include <vector>

namespace reelgrad::nn {

// A hook may replace the gradients that it gets by mutable reference. There is one for each input or output,
// undefined if that requires none, or is an output that the loss does not use.
using BackwardPreHook = std::function<void(std::vector<Tensor>& grad_outputs)>;
using BackwardHook =
    std::function<void(std::vector<Tensor>& grad_inputs, const std::vector<Tensor>& grad_outputs)>;

/// Returns `forward(inputs)`, whose backward passes run `before` at the outputs and `after` at the inputs.
/// The modules of every language run their backward hooks through it.
std::vector<Tensor> call_with_backward_hooks(
    const std::function<std::vector<Tensor>(const std::vector<Tensor>&)>& forward, std::vector<Tensor> inputs,
    std::vector<BackwardPreHook> before, std::vector<BackwardHook> after);

}  // namespace reelgrad::nn
