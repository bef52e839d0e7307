#include <reelgrad/nn/activation.h>
#include <reelgrad/nn/batch_norm.h>
#include <reelgrad/nn/conv.h>
#include <reelgrad/nn/init.h>
#include <reelgrad/nn/models.h>
#include <reelgrad/nn/pool.h>
#include <reelgrad/nn/reshape.h>
#include <reelgrad/ops/arithmetic.h>

#include <algorithm>
#include <array>

#include "core/src/arithmetic.h"
#include "core/src/check.h"
#include "nn/src/layer_list.h"

namespace reelgrad::nn {
namespace {

struct ModelSize {
  int64_t channels, height, width, classes;
};

/// Keeps the size but for the stride, and leaves the bias to the batch norm that follows.
Conv2d conv_before_norm(int64_t in, int64_t out, int64_t kernel, int64_t stride = 1, int64_t groups = 1) {
  return {in, out, kernel, {.stride = stride, .padding = kernel / 2, .groups = groups, .bias = false}};
}

void add_conv_unit(Sequential& model, int64_t in, int64_t out, int64_t kernel = 3, int64_t stride = 1,
                   int64_t groups = 1) {
  model.append(conv_before_norm(in, out, kernel, stride, groups)).append(BatchNorm2d(out)).append(ReLU());
}

void add_dense_layers(Sequential& model, const std::vector<int64_t>& widths) {
  model.append(Flatten());
  for (std::size_t i = 1; i < widths.size(); ++i) {
    if (i > 1) model.append(ReLU());
    model.append(Linear(widths[i - 1], widths[i]));
  }
}

/// The path around a residual block, which is empty unless the block changes the shape.
Sequential shortcut(int64_t in, int64_t out) {
  return in == out ? Sequential() : Sequential(conv_before_norm(in, out, 1, 2), BatchNorm2d(out));
}

/// The block of resnet20. One that widens also halves the image.
class Residual final : public Module {
 public:
  Residual(int64_t in, int64_t out)
      : body_(register_module("body", Sequential())), skip_(register_module("skip", shortcut(in, out))) {
    add_conv_unit(body_, in, out, 3, in == out ? 1 : 2);
    body_.append(conv_before_norm(out, out, 3)).append(BatchNorm2d(out));
  }

  Tensor forward(const Tensor& x) const override {
    Tensor branch = body_(x);
    return relu(std::move(branch) + skip_(x));
  }

 private:
  Sequential& body_;
  Sequential& skip_;
};

/// The same block under torchvision's names.
class BasicBlock final : public Module {
 public:
  BasicBlock(int64_t in, int64_t out)
      : body_{&register_module("conv1", conv_before_norm(in, out, 3, in == out ? 1 : 2)),
              &register_module("bn1", BatchNorm2d(out)), &register_module("relu", ReLU()),
              &register_module("conv2", conv_before_norm(out, out, 3)),
              &register_module("bn2", BatchNorm2d(out))},
        downsample_(register_module("downsample", shortcut(in, out))) {}

  Tensor forward(const Tensor& x) const override {
    Tensor branch = x;
    for (const Module* layer : body_) branch = (*layer)(branch);
    return relu(std::move(branch) + downsample_(x));
  }

 private:
  std::array<const Module*, 5> body_;
  Sequential& downsample_;
};

void build_mlp(Sequential& model, const ModelSize& size) {
  add_dense_layers(model, {size.channels * size.height * size.width, 512, 256, size.classes});
}

void build_lenet(Sequential& model, const ModelSize& size) {
  model.append(Conv2d(size.channels, 6, 5, {.padding = 2})).append(ReLU()).append(MaxPool2d(2));
  model.append(Conv2d(6, 16, 5)).append(ReLU()).append(MaxPool2d(2));
  const auto side = [](int64_t pixels) { return (pixels / 2 - 4) / 2; };
  add_dense_layers(model, {16 * side(size.height) * side(size.width), 120, 84, size.classes});
}

void build_convnet(Sequential& model, const ModelSize& size) {
  int64_t in = size.channels;
  for (const int64_t out : {32, 64}) {
    add_conv_unit(model, std::exchange(in, out), out);
    add_conv_unit(model, out, out);
    model.append(MaxPool2d(2));
  }
  add_dense_layers(model, {in * (size.height / 4) * (size.width / 4), 128, size.classes});
}

void build_resnet20(Sequential& model, const ModelSize& size) {
  int64_t in = 16;
  add_conv_unit(model, size.channels, in);
  for (const int64_t out : {16, 16, 16, 32, 32, 32, 64, 64, 64})
    model.append(Residual(std::exchange(in, out), out));
  model.append(AdaptiveAvgPool2d(1));
  add_dense_layers(model, {in, size.classes});
}

void build_dscnn(Sequential& model, const ModelSize& size) {
  int64_t in = 32;
  add_conv_unit(model, size.channels, in);
  for (const auto& [out, stride] : {std::pair{64, 1}, {128, 2}, {128, 1}, {256, 2}, {256, 1}}) {
    add_conv_unit(model, in, in, 3, stride, in);
    add_conv_unit(model, std::exchange(in, out), out, 1);
  }
  model.append(AdaptiveAvgPool2d(1));
  add_dense_layers(model, {in, size.classes});
}

void build_resnet18(Sequential& model, const ModelSize& size) {
  int64_t in = 64;
  model.register_module("conv1", conv_before_norm(size.channels, in, 7, 2));
  model.register_module("bn1", BatchNorm2d(in));
  model.register_module("relu", ReLU());
  model.register_module("maxpool", MaxPool2d(3, {.stride = 2, .padding = 1}));
  for (int stage = 1; stage <= 4; ++stage) {
    const int64_t out = 32 << stage;
    Sequential& blocks = model.register_module(fmt::format("layer{}", stage), Sequential());
    blocks.append(BasicBlock(std::exchange(in, out), out)).append(BasicBlock(out, out));
  }
  model.register_module("avgpool", AdaptiveAvgPool2d(1));
  model.register_module("flatten", Flatten());
  model.register_module("fc", Linear(in, size.classes));
  for (const auto& entry : model.named_modules()) {
    if (const auto* conv = dynamic_cast<const Conv2d*>(entry.second))
      init::kaiming_normal_(conv->weight(), {.mode = init::FanMode::fan_out});
  }
}

struct Architecture {
  std::string_view name;
  int64_t smallest_side;
  void (*build)(Sequential&, const ModelSize&);
};

constexpr std::array<Architecture, 6> architectures = {{{"mlp", 1, build_mlp},
                                                        {"lenet", 12, build_lenet},
                                                        {"convnet", 4, build_convnet},
                                                        {"resnet20", 1, build_resnet20},
                                                        {"dscnn", 1, build_dscnn},
                                                        {"resnet18", 1, build_resnet18}}};

}  // namespace

const std::vector<std::string>& model_names() {
  static const std::vector<std::string> names = [] {
    std::vector<std::string> list;
    list.reserve(architectures.size());
    for (const Architecture& architecture : architectures) list.emplace_back(architecture.name);
    return list;
  }();
  return names;
}

Sequential make_model(std::string_view name, const Shape& image_shape, int64_t classes) {
  const auto* found =
      std::find_if(architectures.begin(), architectures.end(),
                   [&](const Architecture& architecture) { return architecture.name == name; });
  if (found == architectures.end() && !detail::is_layer_list(name)) {
    std::string choices;
    for (const std::string& choice : model_names())
      choices += fmt::format("{}{}", choices.empty() ? "" : ", ", choice);
    detail::fail("there is no model \"{}\"; choose from {}", name, choices);
  }
  detail::check(image_shape.size() == 3 && image_shape.numel() > 0,
                "{}: the image shape is {}, but must be [channels, height, width], all positive", name,
                image_shape);
  detail::check(classes > 0, "{}: the number of classes is {}, but must be positive", name, classes);
  if (found == architectures.end()) return detail::build_layer_list(name, image_shape, classes);
  const ModelSize size = {image_shape[0], image_shape[1], image_shape[2], classes};
  detail::check(std::min(size.height, size.width) >= found->smallest_side,
                "{0}: images of {1}x{2} pixels are too small; it needs at least {3}x{3}", name, size.height,
                size.width, found->smallest_side);
  Sequential model;
  found->build(model, size);
  return model;
}

std::vector<std::string> head_keys(const Module& model) {
  const Named<const Module*> modules = model.named_modules();
  const auto last = [&]<class Layer>(std::type_identity<Layer>) {
    return std::find_if(modules.rbegin(), modules.rend(), [](const auto& entry) {
      return dynamic_cast<const Layer*>(entry.second) != nullptr;
    });
  };
  auto head = last(std::type_identity<Linear>());
  if (head == modules.rend()) head = last(std::type_identity<WeightedLayer>());
  if (head == modules.rend()) detail::fail("head_keys: this {} has no Linear or convolution", model.name());
  std::vector<std::string> keys;
  for (const auto& parameter : head->second->named_parameters())
    keys.push_back(fmt::format("{}{}{}", head->first, head->first.empty() ? "" : ".", parameter.first));
  return keys;
}

}  // namespace reelgrad::nn
