// A sequential model written as text, so that a model file can name it as it names a ready-made one.

#include "nn/src/layer_list.h"

#include <reelgrad/autograd/grad_mode.h>
#include <reelgrad/core/factory.h>
#include <reelgrad/nn/activation.h>
#include <reelgrad/nn/batch_norm.h>
#include <reelgrad/nn/conv.h>
#include <reelgrad/nn/dropout.h>
#include <reelgrad/nn/linear.h>
#include <reelgrad/nn/pool.h>
#include <reelgrad/nn/reshape.h>

#include <algorithm>
#include <charconv>
#include <cmath>

#include "core/src/check.h"

namespace reelgrad::detail {
namespace {

constexpr int64_t max_listed_layers = 1000;
constexpr int64_t max_listed_size = 1 << 20;
constexpr int64_t max_values_per_image = int64_t{1} << 30;

std::string_view without_spaces(std::string_view text) {
  text.remove_prefix(std::min(text.size(), text.find_first_not_of(" \t\r\n")));
  return text.substr(0, text.find_last_not_of(" \t\r\n") + 1);
}

/// Takes what comes before `mark`, and the mark, off the front of `text`.
std::string_view take_until(std::string_view& text, char mark) {
  const std::string_view front = text.substr(0, text.find(mark));
  text.remove_prefix(std::min(text.size(), front.size() + 1));
  return without_spaces(front);
}

/// What stands between a layer's brackets. Each is asked for once, in PyTorch's order.
class LayerArguments {
 public:
  explicit LayerArguments(std::string_view text) {
    while (!text.empty()) {
      std::string_view value = take_until(text, ',');
      const std::string_view name = value.find('=') != value.npos ? take_until(value, '=') : "";
      left_.emplace_back(name, without_spaces(value));
    }
  }

  double number(std::string_view name, std::optional<double> fallback = {}) {
    const auto found = std::find_if(left_.begin(), left_.end(), [&](const auto& argument) {
      return (by_position_ && argument.first.empty()) || argument.first == name;
    });
    if (found == left_.end()) {
      check(fallback.has_value(), "{} is missing", name);
      return *fallback;
    }
    const std::string_view text = found->second;
    left_.erase(found);
    if (text == "true" || text == "True") return 1;
    if (text == "false" || text == "False") return 0;
    double value = NAN;
    const bool whole = std::from_chars(text.begin(), text.end(), value).ptr == text.end();
    check(whole && std::isfinite(value), "{} is \"{:.40}\", which is not a number", name, text);
    return value;
  }

  int64_t size(std::string_view name, std::optional<double> fallback = {}) {
    const double value = number(name, fallback);
    check(value >= 0 && value <= max_listed_size && value == std::floor(value),
          "{} is {}, but must be a whole number from 0 to {}", name, value, max_listed_size);
    return static_cast<int64_t>(value);
  }

  bool flag(std::string_view name, bool fallback) {
    const double value = number(name, fallback);
    check(value == 0 || value == 1, "{} is {}, but must be true or false", name, value);
    return value == 1;
  }

  /// For layers whose first argument in PyTorch is the input's size, which would shift the others unnoticed.
  void require_names() { by_position_ = false; }

  void check_all_used() const {
    if (left_.empty()) return;
    check(
        by_position_ || !left_[0].first.empty(),
        "the argument \"{:.40}\" is one too many: leave out the input's size, and give options as name=value",
        left_[0].second);
    fail("the argument \"{:.40}\" is unknown or one too many",
         left_[0].first.empty() ? left_[0].second : left_[0].first);
  }

 private:
  std::vector<std::pair<std::string_view, std::string_view>> left_;
  bool by_position_ = true;
};

/// `input` is the shape of a batch. Takes the layer's weights off `weights_left` before it makes them.
nn::AnyModule make_listed_layer(std::string_view kind, LayerArguments& given, const Shape& input,
                                double& weights_left) {
  const int64_t width = input[1];
  const auto spend = [&](const Shape& weight) {
    weights_left -= static_cast<double>(weight.numel());
    check(weights_left >= 0, "a weight {} is more than this model can have", weight);
  };
  if (kind == "Conv1d" || kind == "Conv2d") {
    const int64_t channels = given.size("out_channels"), kernel = given.size("kernel_size");
    given.require_names();
    const int64_t stride = given.size("stride", 1), padding = given.size("padding", 0);
    const int64_t dilation = given.size("dilation", 1), groups = given.size("groups", 1);
    const bool bias = given.flag("bias", true);
    spend({channels, width / std::max<int64_t>(groups, 1), kind == "Conv1d" ? 1 : kernel, kernel});
    if (kind == "Conv1d")
      return nn::Conv1d(width, channels, kernel, {stride, padding, dilation, groups, bias});
    return nn::Conv2d(width, channels, kernel, {stride, padding, dilation, groups, bias});
  }
  if (kind == "Linear") {
    check(input.size() == 2, "its input has {} dimensions, so Flatten() must come before it", input.size());
    const int64_t features = given.size("out_features");
    given.require_names();
    spend({features, width});
    return nn::Linear(width, features, {.bias = given.flag("bias", true)});
  }
  if (kind == "BatchNorm1d" || kind == "BatchNorm2d") {
    given.require_names();
    const nn::BatchNormOptions options = {.eps = given.number("eps", 1e-5),
                                          .momentum = given.number("momentum", 0.1)};
    check(options.momentum >= 0 && options.momentum <= 1, "momentum must be from 0 to 1");
    spend({width});
    if (kind == "BatchNorm1d") return nn::BatchNorm1d(width, options);
    return nn::BatchNorm2d(width, options);
  }
  if (kind == "MaxPool1d" || kind == "AvgPool1d" || kind == "MaxPool2d" || kind == "AvgPool2d") {
    const int64_t kernel = given.size("kernel_size");
    const int64_t stride = given.size("stride", kernel), padding = given.size("padding", 0);
    if (kind == "MaxPool1d") return nn::MaxPool1d(kernel, {.stride = stride, .padding = padding});
    if (kind == "AvgPool1d") return nn::AvgPool1d(kernel, {.stride = stride, .padding = padding});
    if (kind == "MaxPool2d") return nn::MaxPool2d(kernel, {.stride = stride, .padding = padding});
    return nn::AvgPool2d(kernel, {.stride = stride, .padding = padding});
  }
  if (kind == "AdaptiveAvgPool1d") return nn::AdaptiveAvgPool1d(given.size("output_size"));
  if (kind == "AdaptiveAvgPool2d") return nn::AdaptiveAvgPool2d(given.size("output_size"));
  if (kind == "Dropout") return nn::Dropout(given.number("p", 0.5));
  if (kind == "Dropout2d") return nn::Dropout2d(given.number("p", 0.5));
  if (kind == "LeakyReLU") return nn::LeakyReLU(given.number("negative_slope", 0.01));
  if (kind == "ReLU") return nn::ReLU();
  if (kind == "ReLU6") return nn::ReLU6();
  if (kind == "GELU") return nn::GELU();
  if (kind == "SiLU") return nn::SiLU();
  if (kind == "Sigmoid") return nn::Sigmoid();
  if (kind == "Tanh") return nn::Tanh();
  if (kind == "Flatten") return nn::Flatten();
  fail(
      "choose from Conv2d, BatchNorm2d, MaxPool2d, AvgPool2d, AdaptiveAvgPool2d, their 1d forms, Linear, "
      "Dropout, Dropout2d, LeakyReLU, ReLU, ReLU6, GELU, SiLU, Sigmoid, Tanh, Flatten");
}

}  // namespace

std::string with_output_size(std::string_view text, int64_t classes) {
  size_t open = text.npos;
  for (size_t at = text.find('('); at != text.npos; at = text.find('(', at + 1)) {
    const std::string_view before = text.substr(0, text.find_last_not_of(" \t\r\n(", at) + 1);
    if (before.ends_with("Linear") || before.ends_with("Conv1d") || before.ends_with("Conv2d")) open = at;
  }
  if (open == text.npos) return std::string(text);
  const size_t named = text.substr(0, text.find(')', open)).find("out_", open);
  const size_t begin = named == text.npos ? open + 1 : text.find('=', named) + 1;
  return fmt::format("{}{}{}", text.substr(0, begin), classes, text.substr(text.find_first_of(",)", begin)));
}

nn::Sequential build_layer_list(std::string_view text, const Shape& image_shape, int64_t classes,
                                int64_t max_weights) {
  const auto guard = no_grad();
  nn::Sequential model;
  Tensor batch =
      empty({0, image_shape[0], image_shape[1], image_shape[2]});  // no images: only the shape flows
  auto weights_left = static_cast<double>(max_weights);
  for (int64_t count = 0; !(text = without_spaces(text)).empty(); ++count) {
    check(count < max_listed_layers, "a list has at most {} layers", max_listed_layers);
    check(text.find(')') != text.npos && text.find('(') < text.find(')'),
          "layer {} of the list starts with \"{:.40}\", but must be a name with brackets, such as ReLU()",
          count, text);
    const std::string_view kind = take_until(text, '(');
    try {
      if (kind.ends_with("1d") && batch.dim() == 4) {  // under a name, so that the keys stay PyTorch's
        check(batch.size(2) == 1, "it takes a signal, which is an image of one row, but there are {}",
              batch.size(2));
        batch = model.register_module("signal", nn::Flatten(2)).forward(batch);
      }
      LayerArguments given(take_until(text, ')'));
      const nn::AnyModule layer = make_listed_layer(kind, given, batch.shape(), weights_left);
      given.check_all_used();
      layer.ptr()->eval();
      batch = layer.ptr()->forward(batch);
      Shape one = batch.shape();
      one.erase(0);
      check(one.numel() <= max_values_per_image, "it gives {} for each image, and the limit is {} values",
            one, max_values_per_image);
      model.register_module(std::to_string(count), layer);
    } catch (const ArgumentError& error) {
      fail("layer {} of the list, {:.40}: {}", count, kind, error.what());
    }
    text = without_spaces(text);
    if (text.starts_with(',')) text.remove_prefix(1);
  }
  Shape logits = batch.shape();
  logits.erase(0);
  check(logits == Shape{classes}, "the list of layers gives {} for each image, but there are {} classes",
        logits, classes);
  model.train();
  return model;
}

}  // namespace reelgrad::detail
