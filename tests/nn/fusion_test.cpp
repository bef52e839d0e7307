#include <reelgrad/reelgrad.h>

#include <cmath>

#include "autograd/src/trace.h"
#include "tests/support/testing.h"

using namespace rg::testing;
using rg::Tensor;
namespace nn = rg::nn;

namespace {

Tensor run_one_by_one(const nn::Sequential& model, Tensor x) {
  for (const auto& child : model.named_children()) x = child.second->forward(x);
  return x;
}

/// The output, first and second derivatives and buffers of a model from `make`, run fused or layer by layer.
std::vector<Tensor> all_results(const std::function<nn::Sequential()>& make, const rg::Shape& shape,
                                bool fused, bool training, rg::DType dtype) {
  rg::manual_seed(0);
  nn::Sequential model = make();
  for (const Tensor& parameter : model.parameters()) nn::init::uniform_(parameter, -1, 1);
  model.to(dtype);
  model.train(training);
  std::vector<Tensor> inputs = model.parameters();
  inputs.push_back(rg::randn(shape, {.dtype = dtype, .requires_grad = true}));
  const Tensor output = fused ? model(inputs.back()) : run_one_by_one(model, inputs.back());
  const Tensor loss = rg::sum(output * output * rg::randn(output.shape()));

  std::vector<Tensor> results = rg::autograd::grad({loss}, inputs, {.retain_graph = true});
  const Tensor slope = rg::autograd::grad({loss}, {inputs.back()}, {.create_graph = true})[0];
  for (const Tensor& second : rg::autograd::grad({rg::sum(slope * slope)}, inputs)) results.push_back(second);
  for (const Tensor& buffer : model.buffers()) results.push_back(buffer);
  results.push_back(output);
  return results;
}

void check_fusion(const rg::Shape& shape, const std::function<nn::Sequential()>& make) {
  INFO(to_string(make()));
  for (const bool training : {true, false}) {
    for (const rg::DType dtype : {rg::float32, rg::float64}) {
      const std::vector<Tensor> fused = all_results(make, shape, true, training, dtype);
      const std::vector<Tensor> plain = all_results(make, shape, false, training, dtype);
      for (std::size_t i = 0; i < plain.size(); ++i) {
        INFO("result ", i, ", ", dtype, training ? ", training" : ", evaluation");
        CHECK(relative_error(fused[i], plain[i]) < (dtype == rg::float32 ? 1e-5 : 1e-12));
      }
    }
  }
}

std::string ops_run_by(const nn::Module& model, const Tensor& input) {
  const rg::Profiler profiler;
  model(input);
  std::string ops;
  for (const auto& row : profiler.rows()) ops += row.op + " " + row.shapes + "\n";
  return ops;
}

}  // namespace

TEST_CASE("fused layers give the values, derivatives and statistics of separate ones") {
  using namespace nn;
  check_fusion({4, 3, 5, 7}, [] { return Sequential(BatchNorm2d(3), ReLU()); });
  check_fusion({9, 5},
               [] { return Sequential(BatchNorm1d(5, {.momentum = std::nullopt, .bias = false}), ReLU()); });
  check_fusion({4, 3, 6, 6}, [] { return Sequential(BatchNorm2d(3), ReLU(), MaxPool2d(2)); });
  check_fusion({2, 3, 5, 6},
               [] { return Sequential(BatchNorm2d(3), MaxPool2d(3, {.stride = 2, .padding = 1}), ReLU()); });
  check_fusion({2, 3, 5, 6}, [] { return Sequential(BatchNorm2d(3), MaxPool2d(2), Tanh()); });
  check_fusion({2, 2, 9, 10}, [] {
    return Sequential(Conv2d(2, 4, 3, {.bias = false}), BatchNorm2d(4), ReLU(), Conv2d(4, 3, 1));
  });
  check_fusion({2, 3, 19}, [] { return Sequential(Linear(19, 21), ReLU(), Linear(21, 4)); });
  check_fusion({2, 2, 7, 9}, [] { return Sequential(ReLU(), MaxPool2d(3, {.stride = 2, .padding = 1})); });
  check_fusion({2, 2, 6, 6},
               [] { return Sequential(Conv2d(2, 3, 3), ReLU(), MaxPool2d(2), Tanh(), ReLU()); });
  for (const double slope : {0.0, 0.1, 2.0, -0.5})
    check_fusion({6, 5}, [=] { return Sequential(Linear(5, 18), LeakyReLU(slope), LeakyReLU(slope)); });
}

TEST_CASE("pooling before ReLU treats ties, zeros, infinities and NaN as the plain order does") {
  const nn::Sequential model(nn::ReLU(), nn::MaxPool2d({1, 2}));
  const Tensor x =
      rg::tensor({-3.0, -1.0, -1.0, 0.0, 2.0, 2.0, 1.0, NAN, -INFINITY, -INFINITY}).reshape({1, 1, 1, 10});
  x.requires_grad_();
  const Tensor fused = model(x), plain = run_one_by_one(model, x);
  CHECK(relative_error(fused, plain) == 0);
  CHECK(relative_error(rg::autograd::grad({rg::sum(fused)}, {x})[0],
                       rg::autograd::grad({rg::sum(plain)}, {x})[0]) == 0);
}

TEST_CASE("fusions take place, but never write to the caller's tensor") {
  const Tensor x = rg::randn({2, 3, 4, 4}), before = x.clone();
  CHECK(ops_run_by(nn::Sequential(nn::BatchNorm2d(3), nn::ReLU()), x).find("\nrelu") == std::string::npos);
  CHECK(ops_run_by(nn::Sequential(nn::Linear(4, 4), nn::ReLU()), x).find("\nrelu") == std::string::npos);
  CHECK(ops_run_by(nn::Sequential(nn::ReLU(), nn::MaxPool2d(2)), x).find("relu [2, 3, 4, 4]") ==
        std::string::npos);
  CHECK(ops_run_by(nn::Sequential(nn::Tanh(), nn::ReLU()), x).find("\nrelu [2, 3, 4, 4]") !=
        std::string::npos);
  nn::Sequential(nn::Identity(), nn::ReLU())(x);
  nn::Sequential(nn::Flatten(), nn::LeakyReLU())(x);
  CHECK(same_bits(x, before));
}

TEST_CASE("a trace sees the layers as they were written") {
  const nn::Sequential model(nn::BatchNorm2d(3), nn::ReLU(), nn::ReLU(), nn::MaxPool2d(2), nn::Linear(2, 2),
                             nn::ReLU());
  const Tensor x = rg::randn({2, 3, 4, 4});
  const rg::detail::Trace trace;
  model(x);
  std::string names;
  for (const auto& traced : trace.ops) names += traced.op.name + " ";
  CHECK(names.starts_with("batch_norm "));
  CHECK(names.ends_with(" relu relu max_pool2d linear relu "));
}
