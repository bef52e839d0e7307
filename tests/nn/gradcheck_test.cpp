#include <reelgrad/autograd.h>
#include <reelgrad/nn.h>
#include <reelgrad/ops.h>

#include "tests/support/testing.h"

namespace {

/// Halves its input in a kernel that may take only float32, and claims `slope` as the derivative.
struct Halving : rg::nn::Module {
  Halving(double claimed_slope, bool is_float32_only) : slope(claimed_slope), float32_only(is_float32_only) {}
  rg::Tensor forward(const rg::Tensor& x) const override {
    if (float32_only) (void)x.data<float>();
    return rg::autograd::record({.name = "halve", .inputs = {x}}, x.detach() / 2,
                                [this](const rg::autograd::BackwardContext& context) {
                                  return rg::autograd::Gradients{context.grad() * slope};
                                });
  }
  double slope;
  bool float32_only;
};

rg::nn::Sequential network_around(double slope, bool float32_only) {
  namespace nn = rg::nn;
  return nn::Sequential{nn::Conv2d(2, 3, 3), Halving(0.5, float32_only), nn::BatchNorm2d(3),
                        nn::ReLU(),          nn::MaxPool2d(2),           Halving(slope, float32_only),
                        nn::Flatten(),       nn::Linear(12, 2)};
}

}  // namespace

TEST_CASE("gradcheck of a network names the op that is 1% off, also if that takes only float32") {
  rg::manual_seed(0);
  const rg::Tensor x = rg::randn({2, 2, 6, 6});
  for (const bool float32_only : {false, true}) {
    for (const bool fast : {false, true}) {
      INFO("float32 only ", float32_only, ", fast_mode ", fast);
      auto right = network_around(0.5, float32_only), wrong = network_around(0.505, float32_only);
      CHECK(rg::nn::gradcheck(right, x, {.fast_mode = fast}));
      rg::testing::check_error([&] { rg::nn::gradcheck(wrong, x, {.fast_mode = fast}); },
                               {"The op at fault is halve on [2, 3, 2, 2], call 2 of 2"});
    }
  }
}

TEST_CASE("gradcheck raises no false alarm on resnet20") {
  rg::manual_seed(0);
  auto model = rg::nn::make_model("resnet20", {3, 8, 8}, 10);
  for (const auto& [name, parameter] : model.named_parameters())
    parameter.requires_grad_(parameter.numel() < 500 && parameter.dim() > 1);  // the stem, to be quick
  CHECK(rg::nn::gradcheck(model, rg::randn({2, 3, 8, 8}), {.fast_mode = true}));
}
