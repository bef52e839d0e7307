#include <reelgrad/nn/gradcheck.h>

#include "autograd/src/sandbox.h"

namespace reelgrad::nn {
namespace {

using FunctionCheck = bool (*)(const autograd::MultiOutputFunction&, const std::vector<Tensor>&,
                               const autograd::GradcheckOptions&);

bool check_module(FunctionCheck check, Module& module, const std::vector<Tensor>& given,
                  autograd::GradcheckOptions options, bool widens = true) {
  const auto widened = [&](const Tensor& tensor) {
    return widens && is_floating_point(tensor.dtype()) ? float64 : tensor.dtype();
  };
  std::optional<detail::Sandbox> sandbox(std::in_place);
  std::vector<Tensor> inputs;
  options.input_names.resize(given.size());
  for (const Tensor& input : given) {
    std::string& name = options.input_names[inputs.size()];
    if (name.empty()) name = given.size() == 1 ? "the input" : "input " + std::to_string(inputs.size());
    inputs.push_back(
        input.defined()
            ? detail::raw_copy(input, widened(input)).requires_grad_(is_floating_point(input.dtype()))
            : input);
  }
  for (const auto& [name, parameter] : module.named_parameters()) {
    sandbox->isolate(parameter, widened(parameter));
    inputs.push_back(parameter);
    options.input_names.push_back(name);
  }
  std::vector<std::pair<Tensor, Tensor>> buffers;
  for (const Tensor& buffer : module.buffers()) {
    sandbox->isolate(buffer, widened(buffer));
    buffers.emplace_back(buffer, detail::raw_copy(buffer));
  }
  const auto forward = [&](const std::vector<Tensor>& arguments) {
    for (const auto& [buffer, at_start] : buffers) detail::copy_into(buffer, at_start);
    return module.call_many({arguments.begin(), arguments.begin() + std::ssize(given)});
  };
  try {
    if (widens) forward(inputs);
  } catch (const std::exception&) {  // an op may exist only in float32; any other error comes again
    sandbox.reset();
    return check_module(check, module, given, options, false);
  }
  sandbox->rewind_random_numbers();
  return check(forward, inputs, options);
}

}  // namespace

bool gradcheck(Module& module, const Tensor& input, const autograd::GradcheckOptions& options) {
  return check_module(autograd::gradcheck, module, {input}, options);
}

bool gradgradcheck(Module& module, const Tensor& input, const autograd::GradcheckOptions& options) {
  return check_module(autograd::gradgradcheck, module, {input}, options);
}

bool gradcheck(Module& module, const std::vector<Tensor>& inputs, const autograd::GradcheckOptions& options) {
  return check_module(autograd::gradcheck, module, inputs, options);
}

bool gradgradcheck(Module& module, const std::vector<Tensor>& inputs,
                   const autograd::GradcheckOptions& options) {
  return check_module(autograd::gradgradcheck, module, inputs, options);
}

}  // namespace reelgrad::nn
