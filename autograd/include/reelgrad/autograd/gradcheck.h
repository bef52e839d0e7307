#pragma once

// Gradients against central differences. Inputs that require a gradient are checked, in their dtype.
// The function may also reach them through handles that it captured. Every call of it draws the same random
// numbers. Afterwards the inputs, their `grad()` and the random state are as they were.

#include <reelgrad/core/tensor.h>

#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace reelgrad::autograd {

struct GradcheckOptions {
  /// The step of the differences. If left out, it is found for each derivative.
  std::optional<double> eps = {};
  /// A derivative passes if |analytic - numerical| <= atol + rtol * |numerical|. If left out, `atol` follows
  /// the gradient's size, down to the noise of the differences.
  std::optional<double> atol = {};
  double rtol = 1e-3;
  /// Throw an `AutogradError` that names the element, both values and the op, rather than return false.
  bool raise_exception = true;
  /// Compare along a few random directions rather than element by element, for big inputs.
  bool fast_mode = false;
  /// What errors call the inputs; "input 0" and so on if left out.
  std::vector<std::string> input_names = {};
};

using TensorFunction = std::function<Tensor(const std::vector<Tensor>& inputs)>;
using MultiOutputFunction = std::function<std::vector<Tensor>(const std::vector<Tensor>& inputs)>;

/// Whether the first derivatives are right. Outputs that require no gradient are passed over, unless none
/// does.
bool gradcheck(const TensorFunction& function, const std::vector<Tensor>& inputs,
               const GradcheckOptions& options = {});
bool gradcheck(const MultiOutputFunction& function, const std::vector<Tensor>& inputs,
               const GradcheckOptions& options = {});

/// Whether the derivatives of the gradients are right, for the inputs and for random incoming gradients.
bool gradgradcheck(const TensorFunction& function, const std::vector<Tensor>& inputs,
                   const GradcheckOptions& options = {});
bool gradgradcheck(const MultiOutputFunction& function, const std::vector<Tensor>& inputs,
                   const GradcheckOptions& options = {});

}  // namespace reelgrad::autograd
