#include <reelgrad/reelgrad.h>

#include <cmath>

#include "tests/support/testing.h"

using namespace rg::testing;
using rg::Tensor;
namespace init = rg::nn::init;

TEST_CASE("a truncated normal has its bounds and its mean, even far out in a tail") {
  rg::manual_seed(0);
  const auto density = [](double x) { return std::exp(-x * x / 2) / std::sqrt(2 * M_PI); };
  const auto above = [](double x) { return std::erfc(x / std::sqrt(2)) / 2; };
  for (const auto& [a, b] : {std::pair{-2.0, 2.0}, {-0.5, INFINITY}, {9, 10}, {-3, -1}}) {
    const Tensor values =
        (init::trunc_normal_(rg::empty({4000}, {.dtype = rg::float64}), 1, 2, 1 + 2 * a, 1 + 2 * b) - 1) / 2;
    CHECK(rg::min(values).item() > a);
    CHECK(rg::max(values).item() < b);
    const double mean = rg::mean(values).item(),
                 deviation = std::sqrt(rg::mean(rg::pow(values - mean, 2)).item());
    CHECK(std::abs(mean - (density(a) - density(b)) / (above(a) - above(b))) <
          5 * deviation / std::sqrt(4000));
  }
  check_error([] { init::trunc_normal_(rg::empty({1}), 0, 1, 2, 1); }, {"a 2 is above b 1"});
}

TEST_CASE("orthogonal_ makes the shorter side orthogonal") {
  rg::manual_seed(0);
  for (const rg::Shape& shape : {rg::Shape{5, 3, 2, 2}, {13, 4}, {33, 33}, {1, 1}}) {
    Tensor matrix = init::orthogonal_(rg::empty(shape, {.requires_grad = true}), 2).flatten(1);
    if (matrix.size(0) > matrix.size(1)) matrix = matrix.transpose(0, 1);
    const Tensor positions = rg::arange(matrix.size(0));
    CHECK(relative_error(rg::linear(matrix, matrix), (positions == positions.unsqueeze(1)) * 4.0) < 1e-6);
  }
  check_error([] { init::orthogonal_(rg::empty({3})); }, {"two dimensions"});
}

TEST_CASE("bernoulli draws ones at the given rates") {
  rg::manual_seed(0);
  const double error = 5 * 0.5 / std::sqrt(20'000);
  for (const double p : {0.0, 0.3, 1.0}) {
    const Tensor draws = rg::bernoulli_(rg::empty({20'000}, {.dtype = rg::uint8}), p);
    CHECK(rg::max(draws).item() == std::ceil(p));
    CHECK(std::abs(rg::sum(draws).item() / 20'000 - p) <= (p == 0.3 ? error : 0));
  }
  const Tensor rates = rg::tensor({0.0, 0.8, 1.0}, {.requires_grad = true});
  const Tensor draws = rg::bernoulli(rates.expand({20'000, 3}));
  CHECK_FALSE(draws.requires_grad());
  CHECK(relative_error(rg::mean(draws, 0), rates) < error);
  check_error([&] { rg::bernoulli_(draws, 1.5); }, {"p is 1.5"});
  check_error([&] { rg::bernoulli(rates - 1); }, {"from -1 to 0"});
}
