#include <reelgrad/reelgrad.h>

#include <cmath>

#include "tests/support/testing.h"

using namespace rg::testing;
using rg::Tensor;
namespace nn = rg::nn;

namespace {

double deviation_of(const Tensor& values) { return std::sqrt(rg::mean(values * values).item()); }

}  // namespace

TEST_CASE("each layer without tensors is its op, with all its options") {
  rg::manual_seed(0);
  const Tensor x = rg::randn({2, 4, 7, 6}) * 4;
  const auto is = [&](const nn::Module& layer, const Tensor& expected) {
    CHECK_MESSAGE(same_bits(layer(x), expected), to_string(layer));
  };
  is(nn::Identity(), x);
  is(nn::Flatten(), x.reshape({2, 168}));
  is(nn::Flatten(0, 1), x.reshape({8, 7, 6}));
  is(nn::ReLU(), rg::relu(x));
  is(nn::ReLU6(), rg::clamp(x, 0, 6));
  is(nn::Hardtanh(), rg::clamp(x, -1, 1));
  is(nn::LeakyReLU(), rg::leaky_relu(x, 0.01));
  is(nn::GELU({.approximate = rg::GELUApproximation::tanh}),
     rg::gelu(x, {.approximate = rg::GELUApproximation::tanh}));
  is(nn::SiLU(), rg::silu(x));
  is(nn::Sigmoid(), rg::sigmoid(x));
  is(nn::Tanh(), rg::tanh(x));
  is(nn::Softmax(1), rg::softmax(x, 1));
  is(nn::LogSoftmax(-1), rg::log_softmax(x, 3));
  is(nn::MaxPool2d({3, 2}, {.stride = 2, .ceil_mode = true}),
     rg::max_pool2d(x, {3, 2}, {.stride = 2, .ceil_mode = true}));
  is(nn::AvgPool2d(3, {.padding = 1}), rg::avg_pool2d(x, 3, {.padding = 1}));
  is(nn::AdaptiveAvgPool2d({3, 2}), rg::adaptive_avg_pool2d(x, {3, 2}));
  is(nn::Upsample({.scale_factor = {2}}), rg::interpolate(x, {.size = {14, 12}}));
  is(nn::ZeroPad2d({1, 2, 3, 4}), rg::pad(x, {1, 2, 3, 4}));
  is(nn::ConstantPad2d(1, 5), rg::pad(x, {1, 1, 1, 1}, {.value = 5}));
  is(nn::ReflectionPad2d(2), rg::pad(x, {2, 2, 2, 2}, {.mode = rg::PadMode::reflect}));
  is(nn::ReplicationPad2d(2), rg::pad(x, {2, 2, 2, 2}, {.mode = rg::PadMode::replicate}));
  is(nn::CircularPad2d(2), rg::pad(x, {2, 2, 2, 2}, {.mode = rg::PadMode::circular}));
}

TEST_CASE("ReLU6 passes no gradient on its bounds") {
  const Tensor x = rg::tensor({-1.0, 0.0, 3.0, 6.0}, {.requires_grad = true});
  rg::sum(nn::ReLU6()(x)).backward();
  CHECK(same_bits(x.grad(), rg::tensor({0.0, 0.0, 1.0, 0.0})));
}

TEST_CASE("convolution layers have PyTorch's weight shapes and pass their options on") {
  const Tensor x = rg::randn({2, 4, 7, 6}), line = x.select(2, 0);
  const nn::Conv2d conv(4, 6, {3, 2}, {.stride = {2, 1}, .padding = 1, .dilation = {1, 2}, .groups = 2});
  CHECK(conv.weight().shape() == rg::Shape{6, 2, 3, 2});
  CHECK(same_bits(conv(x), rg::conv2d(x, conv.weight(), conv.bias(), {{2, 1}, 1, {1, 2}, 2})));

  const nn::Conv2d mirrored(4, 3, {4, 3},
                            {.padding = rg::same_padding, .padding_mode = rg::PadMode::reflect});
  CHECK(same_bits(mirrored(x),
                  rg::conv2d(nn::ReflectionPad2d({1, 1, 1, 2})(x), mirrored.weight(), mirrored.bias())));

  const nn::Conv1d ring(4, 2, 3,
                        {.stride = 2, .padding = 1, .bias = false, .padding_mode = rg::PadMode::circular});
  CHECK(same_bits(ring(line), rg::conv1d(rg::pad(line, {1, 1}, {.mode = rg::PadMode::circular}),
                                         ring.weight(), {}, {.stride = 2})));

  const nn::ConvTranspose2d up(4, 6, 3, {.stride = 2, .padding = 1, .output_padding = 1, .groups = 2});
  CHECK(up.weight().shape() == rg::Shape{4, 3, 3, 3});
  CHECK(up(x).shape() == rg::Shape{2, 6, 14, 12});

  check_error([] { nn::Conv2d(4, 6, 3, {.groups = 4}); }, {"Conv2d", "4 and 6", "groups=4"});
  check_error([] { nn::Conv2d(4, 6, {3, 0}); }, {"[3, 0]"});
}

TEST_CASE("weights start as PyTorch's do") {
  rg::manual_seed(0);
  const auto check_uniform = [](const nn::WeightedLayer& layer, double fan_in) {
    for (const Tensor& values : layer.parameters()) {
      CHECK(rg::max(rg::abs(values)).item<float>() <= static_cast<float>(1 / std::sqrt(fan_in)));
      CHECK(std::abs(deviation_of(values) * std::sqrt(3 * fan_in) - 1) < 2.5 / std::sqrt(values.numel()));
    }
  };
  check_uniform(nn::Linear(50, 400), 50);
  check_uniform(nn::Conv2d(8, 400, {3, 2}, {.groups = 2}), 24);
  check_uniform(nn::ConvTranspose2d(4, 400, 2), 1600);

  const Tensor w = rg::empty({200, 50, 2}, {.requires_grad = true});
  const auto near = [](double deviation) { return doctest::Approx(deviation).scale(0).epsilon(0.025); };
  CHECK(deviation_of(nn::init::kaiming_normal_(w, {.mode = nn::init::FanMode::fan_out})) ==
        near(std::sqrt(2.0 / 400)));
  CHECK(deviation_of(nn::init::kaiming_uniform_(w, {.a = 1})) == near(0.1));
  CHECK(deviation_of(nn::init::xavier_normal_(w)) == near(std::sqrt(2.0 / 500)));
  CHECK(deviation_of(nn::init::xavier_uniform_(w, 3)) == near(3 * std::sqrt(2.0 / 500)));
}

TEST_CASE("the result of an in-place call on a temporary outlives it") {
  const Tensor& initialised = nn::init::constant_(rg::empty({}), 2);
  const Tensor& filled = rg::empty({}).fill_(3);
  const Tensor& added = rg::add_(rg::ones({}), 4);
  const Tensor& leaf = rg::ones({}).requires_grad_();
  CHECK((initialised * filled * added * leaf).item() == 30);
}

TEST_CASE("dropout acts only while training") {
  const Tensor x = rg::ones({8, 8, 4, 4});
  nn::Sequential model(nn::Dropout(0.5), nn::Dropout2d(0.75));
  CHECK(rg::max(model(x)).item() == 8);
  CHECK(rg::min(model(x)).item() == 0);
  model.eval();
  CHECK(same_bits(model(x), x));
  check_error([] { nn::Dropout(1.5); }, {"1.5"});
}

TEST_CASE("loss modules are their functions, and their weights follow the module") {
  const Tensor logits = rg::randn({4, 3}, {.dtype = rg::float64}), labels = rg::tensor({0, 2, 1, 2});
  const Tensor weight = rg::tensor({1.0, 2.0, 3.0}), targets = rg::sigmoid(-logits);
  nn::CrossEntropyLoss loss({.weight = weight, .label_smoothing = 0.1});
  loss.to(rg::float64);
  CHECK(same_bits(
      loss(logits, labels),
      rg::cross_entropy(logits, labels, {.weight = weight.to(rg::float64), .label_smoothing = 0.1})));
  CHECK(loss.state_dict().contains("weight"));
  CHECK(weight.dtype() == rg::float32);
  CHECK(same_bits(nn::NLLLoss({.ignore_index = 2})(logits, labels),
                  rg::nll_loss(logits, labels, {.ignore_index = 2})));
  CHECK(nn::MSELoss({.reduction = rg::Reduction::none})(logits, targets).shape() == logits.shape());
  CHECK(same_bits(nn::BCEWithLogitsLoss()(logits, targets),
                  rg::binary_cross_entropy_with_logits(logits, targets)));
}

TEST_CASE("batch norm has only the tensors that its options ask for") {
  const auto keys = [](const nn::BatchNormOptions& options) {
    std::string list;
    for (const auto& entry : nn::BatchNorm2d(2, options).state_dict()) list += entry.first + " ";
    return list;
  };
  CHECK(keys({}) == "bias num_batches_tracked running_mean running_var weight ");
  CHECK(keys({.affine = false}) == "num_batches_tracked running_mean running_var ");
  CHECK(keys({.track_running_stats = false, .weight = false}) == "bias ");
  CHECK(keys({.track_running_stats = false, .bias = false}) == "weight ");
}

TEST_CASE("batch norm keeps running statistics while it trains") {
  const Tensor low = rg::tensor({0.0, 2.0}).reshape({2, 1}), high = low * 2 + 9;
  const auto after_two_batches = [&](const nn::BatchNormOptions& options) {
    nn::BatchNorm1d norm(1, options);
    norm(low);
    norm(high);
    norm.eval();
    norm(high);
    return rg::tensor(
        {norm.running_mean().item(), norm.running_var().item(), norm.num_batches_tracked().item()});
  };
  CHECK(relative_error(after_two_batches({}), rg::tensor({1.19, 1.79, 2.0})) < 1e-6);
  CHECK(relative_error(after_two_batches({.momentum = std::nullopt}), rg::tensor({6.0, 5.0, 2.0})) < 1e-6);
  CHECK(relative_error(after_two_batches({.momentum = 1, .biased_running_var = true}),
                       rg::tensor({11.0, 4.0, 2.0})) < 1e-6);
  CHECK(same_bits(after_two_batches({.use_global_stats = true}), rg::tensor({0.0, 1.0, 0.0})));

  nn::BatchNorm1d untracked(1, {.track_running_stats = false, .relu = true});
  untracked.eval();
  CHECK(relative_error(untracked(high).flatten(), rg::tensor({0.0, 1.0})) < 1e-5);
}

TEST_CASE("batch norm refuses a wrong input and does not count it") {
  const nn::BatchNorm2d norm(3);
  check_error([&] { norm(rg::ones({2, 3, 4})); }, {"BatchNorm2d", "[2, 3, 4]", "must have 4"});
  check_error([&] { norm(rg::ones({2, 5, 4, 4})); }, {"5 channels", "has 3"});
  check_error([&] { norm(rg::ones({1, 3, 1, 1})); }, {"variance"});
  CHECK(norm.num_batches_tracked().item() == 0);
  CHECK(nn::BatchNorm3d(3)(rg::ones({2, 3, 1, 2, 2})).dim() == 5);
}

TEST_CASE("shared statistics reach every batch norm of a model, while it trains") {
  nn::Sequential model(nn::BatchNorm1d(2), nn::ReLU(), nn::Sequential(nn::Identity(), nn::BatchNorm1d(2)));
  nn::Sequential single{nn::BatchNorm1d(2)};
  int calls = 0;
  const auto count_calls = [&](nn::Module& module) {
    nn::sync_batch_norm(module, [&](std::span<double>) { ++calls; });
    module(rg::randn({4, 2}));
    return std::exchange(calls, 0);
  };
  const int per_layer = count_calls(single);
  CHECK(per_layer > 0);
  CHECK(count_calls(model) == 2 * per_layer);
  model.eval();
  CHECK(count_calls(model) == 0);
}
