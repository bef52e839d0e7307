#include <fmt/ranges.h>
#include <reelgrad/autograd/grad_mode.h>
#include <reelgrad/core/factory.h>
#include <reelgrad/core/runtime.h>
#include <reelgrad/nn/models.h>
#include <reelgrad/ops/linear.h>
#include <reelgrad/train/fine_tune.h>

#include <iostream>

#include "commands.h"

namespace reelgrad::cli {
namespace {

constexpr std::string_view layer_columns = "{:<24} {:<18} {:<18} {:<18} {:>10}\n";

std::int64_t count_parameters(const nn::Module& module) {
  std::int64_t count = 0;
  for (const Tensor& parameter : module.parameters()) count += parameter.numel();
  return count;
}

/// Prints a row for each descendant. `x` is the input of `parent`, or undefined where it is not known.
void print_layers(const nn::Module& parent, const std::string& prefix, Tensor x) {
  if (dynamic_cast<const nn::Sequential*>(&parent) == nullptr) x = {};
  for (const auto& [name, child] : parent.named_children()) {
    const Tensor input = x;
    if (x.defined()) x = (*child)(input);
    const std::vector<Tensor> parameters = child->parameters();
    const bool has_weight = child->named_children().empty() && !parameters.empty();
    std::cout << fmt::format(layer_columns, printable(prefix + name), child->name(),
                             x.defined() ? to_string(x.shape()) : "",
                             has_weight ? to_string(parameters[0].shape()) : "",
                             has_weight ? std::to_string(count_parameters(*child)) : "");
    print_layers(*child, prefix + name + ".", input);
  }
}

void print_model(const nn::Classifier& classifier) {
  const Preprocessing& input = classifier.preprocessing;
  const std::span shown(classifier.classes.data(), std::min<size_t>(classifier.classes.size(), 100));
  std::cout << printable(fmt::format(
      "architecture: {}\ntask: {}\nparameters: {}\ninput: {}\nfit: {}\nmean: {}\nstd: {}\nclasses ({}): "
      "{}{}\n\n",
      classifier.architecture, to_string(classifier.task), count_parameters(*classifier.model),
      to_string(input.image_shape), to_string(input.fit), input.mean, input.std, classifier.classes.size(),
      fmt::join(shown, ", "), shown.size() < classifier.classes.size() ? ", ..." : ""));
  std::cout << fmt::format(layer_columns, "layer", "type", "output", "weight", "parameters");
  const auto guard = no_grad();
  print_layers(*classifier.model, "", zeros(input.image_shape).unsqueeze(0));
  std::cout << '\n';
}

void print_onnx_file(const std::filesystem::path& path) {
  for (const std::string& line : nn::describe_onnx(path)) std::cout << printable(line) << '\n';
  std::cout << '\n';
}

}  // namespace

int run_info(const ModelArguments& model) {
  if (!model.path.empty()) {
    const std::filesystem::path path = model_file(model);
    is_onnx_path(path) ? print_onnx_file(path) : print_model(nn::load_classifier(path));
  }
  std::cout << fmt::format("reelgrad {}\ninstruction set: {}\nthreads: {}\nBLAS: {}\nmodels: {}, unet\n",
                           version(), to_string(active_isa()), get_num_threads(), blas_info(),
                           fmt::join(nn::model_names(), ", "));
  return 0;
}

}  // namespace reelgrad::cli
