// The commands that use a trained model: eval, predict and export.

#include <fmt/core.h>
#include <reelgrad/core/factory.h>
#include <reelgrad/data/image.h>
#include <reelgrad/onnx/export.h>

#include <algorithm>
#include <iostream>
#include <nlohmann/json.hpp>
#include <numeric>

#include "commands.h"

namespace reelgrad::cli {
namespace {

using Json = nlohmann::ordered_json;

/// File names need not be UTF-8.
void print_json(const Json& value) {
  std::cout << value.dump(2, ' ', false, Json::error_handler_t::replace) << '\n';
}

/// By default the one that training validates on.
Split chosen_split(const EvalArguments& arguments) {
  for (const Split split : {Split::train, Split::validation, Split::test}) {
    if (to_string(split) == arguments.split) return split;
  }
  const std::vector<Split> splits = find_splits(arguments.data.path);
  return splits[splits.size() > 1 && splits[0] == Split::train ? 1 : 0];
}

/// The likeliest classes of one picture, likeliest first.
Json top_classes(const nn::Classifier& classifier, const std::string& file, std::int64_t top) {
  const std::vector<double> probabilities = nn::predict(classifier, {read_image(file)}).to_vector<double>();
  std::vector<size_t> order(probabilities.size());
  std::iota(order.begin(), order.end(), size_t{0});
  std::stable_sort(order.begin(), order.end(),
                   [&](size_t a, size_t b) { return probabilities[a] > probabilities[b]; });
  order.resize(std::min<size_t>(order.size(), top));
  Json classes = Json::array();
  for (const size_t index : order) {
    classes.push_back(
        {{"class", classifier.classes[index]}, {"index", index}, {"probability", probabilities[index]}});
  }
  return classes;
}

}  // namespace

int run_eval(const EvalArguments& arguments) {
  const nn::Classifier classifier = nn::load_classifier(model_file(arguments.model));
  const Shape& shape = classifier.preprocessing.image_shape;
  std::int64_t skipped = 0;
  DataOptions options = data_options(arguments.data, skipped);
  options.image_size = {shape[1], shape[2]};
  const Split split = chosen_split(arguments);
  const Dataset dataset = open_dataset(arguments.data.path, split, options);
  report_skipped(skipped);

  const nn::Evaluation result = nn::evaluate(classifier, dataset);
  const bool whole = split == Split::train && find_splits(arguments.data.path).size() == 1;
  const std::string part = whole ? "all" : to_string(split);
  if (arguments.json) {
    print_json(
        {{"split", part}, {"images", dataset.size()}, {"loss", result.loss}, {"accuracy", result.accuracy}});
  } else {
    std::cout << fmt::format("accuracy {:.2f}%  loss {:.4f}  on {} images ({})\n", 100 * result.accuracy,
                             result.loss, dataset.size(), part);
  }
  return 0;
}

int run_predict(const PredictArguments& arguments) {
  const nn::Classifier classifier = nn::load_classifier(model_file(arguments.model));
  Json results = Json::array();
  int status = 0;
  for (const std::string& file : arguments.images) {
    try {
      const Json classes = top_classes(classifier, file, arguments.top);
      results.push_back({{"file", file}, {"predictions", classes}});
      if (arguments.json) continue;
      std::cout << printable(file) << '\n';
      for (const Json& entry : classes) {
        std::cout << fmt::format("  {:6.2f}%  {}\n", 100 * entry["probability"].get<double>(),
                                 printable(entry["class"].get<std::string>()));
      }
    } catch (const FileError& error) {
      warn(error.what());
      results.push_back({{"file", file}, {"error", error.what()}});
      status = 1;
    }
  }
  if (arguments.json) print_json(results);
  return status;
}

int run_export(const std::string& model, const std::string& out) {
  const std::filesystem::path path = model_file(model);
  const nn::Classifier classifier = nn::load_classifier(path);
  std::error_code absent;
  if (std::filesystem::equivalent(path, out, absent)) {
    throw ArgumentError(fmt::format("{} is the model itself; name another file for the ONNX model", out));
  }
  if (std::filesystem::path(out).extension() == ".safetensors") {
    throw ArgumentError(fmt::format("{} is a name for weights; name an .onnx file for the ONNX model", out));
  }
  OnnxOptions options = {.names = classifier.model->state_dict(), .output_name = "logits"};
  load(path, options.metadata);
  options.metadata.erase("format");
  export_onnx(std::cref(*classifier.model), zeros(classifier.preprocessing.image_shape).unsqueeze(0), out,
              options);
  std::cout << fmt::format("wrote {}\n", out);
  return 0;
}

}  // namespace reelgrad::cli
