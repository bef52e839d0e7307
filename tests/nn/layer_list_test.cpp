#include <reelgrad/reelgrad.h>

#include "tests/support/files.h"
#include "tests/support/testing.h"

using namespace rg::testing;

TEST_CASE("a list of layers builds what the same layers do in C++") {
  using namespace rg::nn;
  rg::manual_seed(0);
  const Sequential listed = make_model(R"(
      Conv2d(6, 3, stride=2, padding = 2, groups=3, dilation=2, bias=False), BatchNorm2d(momentum=0.5), LeakyReLU(0.2),
      MaxPool2d(3, 1, 1), ReLU6(), AvgPool2d(2), Dropout2d(0.25), GELU(), AdaptiveAvgPool2d(2), SiLU(), Flatten(),
      Linear(out_features=7, bias=false), BatchNorm1d(eps=1e-3), Tanh(), Dropout(), Sigmoid(), ReLU(), Linear(5),
  )",
                                       {3, 16, 12}, 5);
  rg::manual_seed(0);
  Sequential written(Conv2d(3, 6, 3, {.stride = 2, .padding = 2, .dilation = 2, .groups = 3, .bias = false}),
                     BatchNorm2d(6, {.momentum = 0.5}), LeakyReLU(0.2),
                     MaxPool2d(3, {.stride = 1, .padding = 1}), ReLU6(), AvgPool2d(2), Dropout2d(0.25),
                     GELU(), AdaptiveAvgPool2d(2), SiLU(), Flatten(), Linear(24, 7, {.bias = false}),
                     BatchNorm1d(7, {.eps = 1e-3}), Tanh(), Dropout(), Sigmoid(), ReLU(), Linear(7, 5));
  written.load_state_dict(listed.state_dict());
  const auto output = [](const Module& model) {
    rg::manual_seed(1);
    return model(rg::randn({4, 3, 16, 12}));
  };
  CHECK(same_bits(output(listed), output(written)));
  CHECK(same_bits(listed.state_dict().at("1.running_mean"), written.state_dict().at("1.running_mean")));
}

TEST_CASE("a wrong list of layers is an error that names the layer and the cause") {
  const auto check_list = [](const std::string& text, std::initializer_list<std::string_view> parts) {
    check_error([&] { rg::nn::make_model(text, {1, 8, 8}, 2); }, parts);
  };
  check_list("Flatten(), Dense(2)", {"layer 1", "Dense", "Linear"});
  check_list("Flatten(), Linear(2", {"layer 1", "brackets"});
  check_list("Flatten(), ReLU", {"layer 1", "brackets"});
  check_list("Flatten(), Linear()", {"out_features is missing"});
  check_list("Flatten(), Linear(two)", {"\"two\"", "not a number"});
  check_list("Flatten(), Linear(2.5)", {"2.5", "whole"});
  check_list("Flatten(), Linear(2, biass=0)", {"biass"});
  check_list("ReLU(1)", {"one too many"});
  for (const char* as_in_pytorch : {"Conv2d(1, 4, 3)", "BatchNorm2d(1)", "Flatten(), Linear(64, 2)"})
    check_list(as_in_pytorch, {"leave out the input's size"});
  check_list("Flatten(), Linear(2, bias=3)", {"bias is 3", "true or false"});
  check_list("BatchNorm2d(momentum=7)", {"momentum", "0 to 1"});
  check_list("Linear(2)", {"Flatten()"});
  check_list("Flatten(), Linear(3)", {"[3]", "2 classes"});
  check_list("Conv2d(2, 9)", {"layer 0", "Conv2d"});
  check_list("Conv2d(2, 3, groups=0)", {"groups"});
  check_list("Flatten(), Conv2d(2, 3)", {"layer 1"});
  check_list("Conv2d(1000000, 1000)", {"more than this model can have"});
  check_list("Conv2d(1, 1, padding=1000000)", {"limit"});
  std::string endless;
  for (int i = 0; i < 1001; ++i) endless += "ReLU(),";
  check_list(endless, {"1000 layers"});
}

TEST_CASE("a model file cannot list more weights than it holds") {
  const TempFolder folder;
  const rg::nn::AnyModule model = rg::nn::make_model("Flatten(), Linear(2)", {1, 8, 8}, 2);
  rg::nn::ClassifierFile file =
      rg::nn::pack_classifier({model.ptr(), "Flatten(), Linear(2)", {"a", "b"}, {{1, 8, 8}, {0}, {1}}});
  file.metadata["architecture"] = "Flatten(), Linear(1000000), Linear(2)";
  rg::save(file.tensors, folder / "model", file.metadata);
  check_error([&] { rg::nn::load_classifier(folder / "model"); }, {"[1000000, 64]", "more than"});
}
