#include <reelgrad/reelgrad.h>

#include "tests/support/testing.h"

using namespace rg::testing;
namespace nn = rg::nn;

TEST_CASE("the ready-made models have the parameters and keys of their PyTorch originals") {
  struct Expected {
    const char* name;
    rg::Shape image;
    std::int64_t classes, parameters, keys;
    const char* some_key;
    std::string head;
  };
  for (const Expected& expected :
       {Expected{"mlp", {1, 28, 28}, 10, 535'818, 6, "3.bias", "5"},
        {"lenet", {1, 28, 28}, 10, 61'706, 10, "3.weight", "11"},
        {"convnet", {1, 28, 28}, 10, 468'010, 28, "11.running_var", "17"},
        {"resnet20", {3, 32, 32}, 10, 272'474, 128, "9.skip.1.bias", "14"},
        {"dscnn", {3, 32, 32}, 10, 136'778, 68, "31.weight", "35"},
        {"resnet18", {3, 224, 224}, 1000, 11'689'512, 122, "layer4.0.downsample.1.bias", "fc"}}) {
    INFO(std::string(expected.name));
    const nn::Sequential model = nn::make_model(expected.name, expected.image, expected.classes);
    std::int64_t parameters = 0;
    for (const rg::Tensor& parameter : model.parameters()) parameters += parameter.numel();
    CHECK(parameters == expected.parameters);
    CHECK(std::ssize(model.state_dict()) == expected.keys);
    CHECK(model.state_dict().contains(expected.some_key));
    CHECK(nn::head_keys(model) == std::vector{expected.head + ".weight", expected.head + ".bias"});
  }
}

TEST_CASE("each model adapts to the images and classes, and all its parameters get gradients") {
  for (const std::string& name : nn::model_names()) {
    INFO(name);
    const nn::Sequential model = nn::make_model(name, {2, 12, 19}, 7);
    const rg::Tensor logits = model(rg::randn({2, 2, 12, 19}));
    CHECK(logits.shape() == rg::Shape{2, 7});
    rg::cross_entropy(logits, rg::tensor({0, 6})).backward();
    for (const rg::Tensor& parameter : model.parameters()) CHECK(parameter.grad().defined());
  }
}

TEST_CASE("a model that cannot be made says why") {
  check_error([] { nn::make_model("vgg", {1, 28, 28}, 10); }, {"\"vgg\"", "mlp, lenet"});
  check_error([] { nn::make_model("lenet", {1, 28, 11}, 10); }, {"lenet", "28x11", "at least 12x12"});
  check_error([] { nn::make_model("convnet", {1, 3, 9}, 10); }, {"at least 4x4"});
  check_error([] { nn::make_model("mlp", {28, 28}, 10); }, {"[28, 28]", "[channels, height, width]"});
  check_error([] { nn::make_model("mlp", {1, 28, 28}, 0); }, {"classes is 0"});
  check_error([] { nn::head_keys(nn::ReLU()); }, {"no Linear"});
}
