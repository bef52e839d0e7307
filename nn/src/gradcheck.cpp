#include <reelgrad/nn/gradcheck.h>

#include "autograd/src/sandbox.h"

namespace reelgrad::nn {
namespace {

using FunctionCheck = bool (*)(const autograd::TensorFunction&, const std::vector<Tensor>&,
                               const autograd::GradcheckOptions&);

DType widened(const Tensor& tensor) { return is_floating_point(tensor.dtype()) ? float64 : tensor.dtype(); }

bool check_module(FunctionCheck check, Module& module, const Tensor& input,
                  autograd::GradcheckOptions options) {
  detail::Sandbox sandbox;
  std::vector<Tensor> inputs = {
      detail::raw_copy(input, widened(input)).requires_grad_(widened(input) == float64)};
  options.input_names = {options.input_names.empty() ? "the input" : options.input_names[0]};
  for (const auto& [name, parameter] : module.named_parameters()) {
    sandbox.isolate(parameter, float64);
    inputs.push_back(parameter);
    options.input_names.push_back(name);
  }
  std::vector<std::pair<Tensor, Tensor>> buffers;
  for (const Tensor& buffer : module.buffers()) {
    sandbox.isolate(buffer, widened(buffer));
    buffers.emplace_back(buffer, detail::raw_copy(buffer));
  }
  const auto forward = [&](const std::vector<Tensor>& arguments) {
    for (const auto& [buffer, at_start] : buffers) detail::copy_into(buffer, at_start);
    return module(arguments[0]);
  };
  return check(forward, inputs, options);
}

}  // namespace

bool gradcheck(Module& module, const Tensor& input, const autograd::GradcheckOptions& options) {
  return check_module(autograd::gradcheck, module, input, options);
}

bool gradgradcheck(Module& module, const Tensor& input, const autograd::GradcheckOptions& options) {
  return check_module(autograd::gradgradcheck, module, input, options);
}

}  // namespace reelgrad::nn
