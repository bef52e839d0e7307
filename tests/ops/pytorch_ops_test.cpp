#include <reelgrad/io/safetensors.h>

#include <cmath>

#include "tests/support/op_catalog.h"
#include "tests/support/testing.h"

using namespace rg::testing;

namespace {

void check_against_fixture(const CatalogEntry& entry, const rg::StateDict& fixture, rg::DType dtype) {
  INFO(entry.name, " in ", dtype);
  const double tolerance = dtype == rg::float32 ? 3e-6 : 1e-7;  // the fixture is rounded to float32
  const rg::StateDict tensors = catalog_tensors(fixture, dtype);
  const rg::Tensor output = entry.op(tensors.at(entry.input), tensors);
  CHECK(relative_error(output, fixture.at(entry.name + ".output")) <= tolerance);
  std::vector<double> weights = rg::arange(output.numel()).to_vector<double>();
  for (double& weight : weights) weight = std::cos(weight);
  if (output.requires_grad()) output.backward(rg::tensor(weights).to(dtype).reshape(output.shape()));
  for (const auto& named : tensors) {
    INFO("the gradient of ", named.first);
    const auto expected = fixture.find(entry.name + "." + named.first);
    REQUIRE(named.second.grad().defined() == (expected != fixture.end()));
    if (expected != fixture.end())
      CHECK(relative_error(named.second.grad(), expected->second, 1) <= tolerance);
  }
}

}  // namespace

TEST_CASE("every op gives PyTorch's values and gradients") {
  const rg::StateDict fixture = rg::load(REELGRAD_FIXTURES "/ops.safetensors");
  for (const auto& entries : {exportable_ops(), training_ops()}) {
    for (const CatalogEntry& entry : entries) {
      check_against_fixture(entry, fixture, rg::float64);
      on_each_isa([&] { check_against_fixture(entry, fixture, rg::float32); });
    }
  }
}
