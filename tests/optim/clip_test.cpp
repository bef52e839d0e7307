#include <reelgrad/reelgrad.h>

#include <cmath>

#include "tests/support/testing.h"

using namespace rg::testing;
using rg::Tensor;
using rg::optim::clip_grad_norm_;

namespace {

Tensor holding_gradient(const Tensor& grad) {
  Tensor param = rg::zeros_like(grad);
  param.set_grad(grad);
  return param;
}

}  // namespace

TEST_CASE("clipping scales all gradients by their joint norm") {
  const auto make = [] {
    rg::manual_seed(0);
    return std::vector{holding_gradient(rg::randn({40'003})),
                       holding_gradient(rg::randn({5}, {.dtype = rg::float64})),
                       holding_gradient(rg::randn({1}).expand({9})), rg::ones({2})};
  };
  for (const double p : {2.0, 1.0, 3.5, double{INFINITY}}) {
    INFO("p: ", p);
    double norm = 0;
    std::vector<std::vector<double>> expected;
    for (const Tensor& param : make()) {
      if (!param.grad().defined()) continue;
      for (const double value : expected.emplace_back(param.grad().to_vector<double>()))
        norm = std::isinf(p) ? std::max(norm, std::abs(value)) : norm + std::pow(std::abs(value), p);
    }
    if (!std::isinf(p)) norm = std::pow(norm, 1 / p);
    for (auto& values : expected) {
      for (double& value : values) value *= 0.5 / (norm + 1e-6);
    }
    on_each_isa([&] {
      const std::vector<Tensor> results = same_on_any_thread_count([&] {
        const std::vector<Tensor> params = make();
        const Tensor found = rg::tensor(std::vector{clip_grad_norm_(params, 0.5, {.norm_type = p})});
        return std::vector{params[0].grad(), params[1].grad(), params[2].grad(), found};
      });
      for (int i = 0; i < 3; ++i) CHECK(relative_error(results[i], rg::tensor(expected[i])) < 1e-6);
      CHECK(results[3].item() == doctest::Approx(norm).epsilon(1e-6));
    });
  }
}

TEST_CASE("clipping leaves small gradients alone, and tames ones whose squares overflow") {
  const Tensor small = holding_gradient(rg::tensor({3.0, -4.0})),
               huge = holding_gradient(rg::tensor({3e30, -4e30}));
  CHECK(clip_grad_norm_({small}, 6) == 5);
  CHECK(same_bits(small.grad(), rg::tensor({3.0, -4.0})));
  clip_grad_norm_({huge}, 5);
  CHECK(relative_error(huge.grad(), small.grad()) < 1e-6);
  CHECK(clip_grad_norm_({}, 1) == 0);
}

TEST_CASE("a NaN gradient gives a NaN norm, or an error if asked") {
  for (const double p : {2.0, double{INFINITY}}) {
    const Tensor param = holding_gradient(rg::tensor({1.0, NAN, 2.0}));
    check_error([&] { clip_grad_norm_({param}, 1, {.norm_type = p, .error_if_nonfinite = true}); }, {"nan"});
    CHECK(param.grad().data<float>()[0] == 1);
    CHECK(std::isnan(clip_grad_norm_({param}, 1, {.norm_type = p})));
  }
  check_error([] { clip_grad_norm_({}, -1); }, {"max_norm is -1"});
}

TEST_CASE("clipping refuses to count and scale a gradient twice") {
  const Tensor param = holding_gradient(rg::tensor({3.0, -4.0}));
  for (const Tensor& again : {param, holding_gradient(param.grad())})
    check_error([&] { clip_grad_norm_({param, again}, 1); }, {"parameter 1 [2]", "twice"});
  CHECK(same_bits(param.grad(), rg::tensor({3.0, -4.0})));
}
