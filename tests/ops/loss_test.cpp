#include <reelgrad/ops.h>

#include <cmath>

#include "tests/support/op_case.h"

using namespace rg::testing;

namespace {

/// Logits [N, C, P], labels [N, P] or probabilities like the logits, and class weights.
rg::Tensor naive_cross_entropy(const Inputs& x, const rg::CrossEntropyOptions& options) {
  const std::int64_t classes = x[0].size(1);
  const bool labelled = x[1].dtype() == rg::int64;
  const auto weight = [&](std::int64_t c) { return x[2].defined() ? element(x[2], {c}) : 1; };
  double total = 0, total_weight = 0;
  rg::Tensor losses = tabulate({x[0].size(0), x[0].size(2)}, [&](const rg::Shape& at) {
    const auto label = labelled ? static_cast<std::int64_t>(element(x[1], at)) : 0;
    if (label == options.ignore_index) return 0.0;
    double norm = 0, loss = 0;
    for (std::int64_t c = 0; c < classes; ++c) norm += std::exp(element(x[0], {at[0], c, at[1]}));
    for (std::int64_t c = 0; c < classes; ++c) {
      const double wanted = labelled ? c == label : element(x[1], {at[0], c, at[1]});
      loss -= weight(c) * (wanted * (1 - options.label_smoothing) + options.label_smoothing / classes) *
              (element(x[0], {at[0], c, at[1]}) - std::log(norm));
    }
    total += loss;
    total_weight += labelled ? weight(label) : 1;
    return loss;
  });
  if (options.reduction == rg::Reduction::none) return losses;
  return rg::full({}, options.reduction == rg::Reduction::sum ? total : total / total_weight,
                  {.dtype = rg::float64});
}

}  // namespace

TEST_CASE("cross_entropy with every combination of options") {
  rg::manual_seed(9);
  for (int bits = 0; bits < 36; ++bits) {
    const bool weighted = bits % 2 == 1, probabilities = bits / 12 == 2;
    const rg::CrossEntropyOptions options = {.ignore_index = bits / 12 == 1 ? 1 : -100,
                                             .reduction = static_cast<rg::Reduction>(bits / 4 % 3),
                                             .label_smoothing = bits / 2 % 2 * 0.1};
    const std::int64_t batch = bits % 13 == 0 ? 600 : random_size(4, 9), classes = random_size(3, 35),
                       positions = bits % 3 == 0 ? 1 : random_size(2, 19);
    check_op({.name = "cross_entropy " + std::to_string(bits),
              .op =
                  [&](const Inputs& x) {
                    rg::CrossEntropyOptions with_weight = options;
                    with_weight.weight = x[2];
                    return cross_entropy(x[0], x[1], with_weight);
                  },
              .inputs = {rg::randn({batch, classes, positions}),
                         probabilities ? rg::rand({batch, classes, positions})
                                       : rg::randint(0, classes, {batch, positions}),
                         weighted ? rg::rand({classes}) + 0.5 : rg::Tensor()},
              .reference = [&](const Inputs& x) { return naive_cross_entropy(x, options); },
              .constants = {2}});
  }
}

TEST_CASE("elementwise losses") {
  rg::manual_seed(10);
  for (const std::int64_t batch : {0, 2, 19}) {
    const rg::Tensor input = rg::randn({batch, 3}) * 3, target = rg::rand({batch, 3});
    check_ops({
        {"mse_loss",
         [](const Inputs& x) { return mse_loss(x[0], x[1], {.reduction = rg::Reduction::none}); },
         {input, target},
         each_element([](const auto& e) { return (e[0] - e[1]) * (e[0] - e[1]); })},
        {"binary_cross_entropy_with_logits",
         [](const Inputs& x) {
           return binary_cross_entropy_with_logits(
               x[0], x[1], {.weight = x[2], .reduction = rg::Reduction::none, .pos_weight = x[3]});
         },
         {input, target, rg::rand({batch, 1}), rg::rand({3}) * 2},
         each_element([](const auto& e) {
           const double p = 1 / (1 + std::exp(-e[0]));
           return -e[2] * (e[3] * e[1] * std::log(p) + (1 - e[1]) * std::log(1 - p));
         })},
    });
  }
}

TEST_CASE("extreme logits give a finite loss and gradient") {
  on_each_isa([] {
    const rg::Tensor logits = rg::tensor({1000.0, 0.0, -1000.0}, {.requires_grad = true});
    const rg::Tensor loss = cross_entropy(logits.unsqueeze(0), rg::tensor({1}));
    loss.backward();
    CHECK(loss.item() == 1000);
    CHECK(logits.grad().to_vector<float>() == std::vector<float>{1, -1, 0});
    CHECK(binary_cross_entropy_with_logits(logits, rg::ones({3})).item() ==
          doctest::Approx((1000 + std::log(2)) / 3));
    CHECK(cross_entropy(rg::tensor({0.0, -INFINITY}), rg::zeros({}, {.dtype = rg::uint8})).item() == 0);
  });
}

TEST_CASE("with no label that counts, the mean is NaN and the gradient zero") {
  for (const std::int64_t batch : {0, 2}) {
    const rg::Tensor logits = rg::randn({batch, 3}, {.requires_grad = true});
    const rg::Tensor loss =
        cross_entropy(logits, rg::full({batch}, -100, {.dtype = rg::int64}), {.label_smoothing = 0.1});
    loss.backward();
    CHECK(std::isnan(loss.item()));
    CHECK(relative_error(logits.grad(), rg::zeros({batch, 3})) == 0);
  }
}

TEST_CASE("errors of losses show the values") {
  const rg::Tensor logits = rg::ones({2, 3}), labels = rg::tensor({0, 1});
  check_error([&] { cross_entropy(logits, rg::tensor({0, 7})); }, {"label 7", "position 1", "3 classes"});
  check_error([&] { nll_loss(logits, rg::tensor({-1, 0})); }, {"nll_loss", "label -1"});
  check_error([&] { cross_entropy(logits, rg::tensor({0, 1, 2})); }, {"[2, 3]", "[2]", "[3]"});
  check_error([&] { cross_entropy(logits, labels.to(rg::float32)); }, {"float32", "int64"});
  check_error([&] { cross_entropy(logits, labels, {.weight = rg::ones({2})}); },
              {"weight is [2]", "3 classes"});
  check_error([&] { cross_entropy(logits, labels, {.label_smoothing = 2}); }, {"label_smoothing 2"});
  check_error([&] { mse_loss(rg::ones({2, 1}), rg::ones({2})); }, {"mse_loss", "[2, 1]", "[2]"});
  check_error([&] { binary_cross_entropy_with_logits(logits, logits, {.pos_weight = rg::ones({2})}); },
              {"[2]", "[2, 3]"});
}
