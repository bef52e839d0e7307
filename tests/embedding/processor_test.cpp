// CTest also runs this under qemu, on processors that lack something, and names the set that each should get.

#include <reelgrad/reelgrad.h>

#include <cstdlib>

#include "tests/support/testing.h"

using namespace rg::testing;

TEST_CASE("the processor gets its best kernels, and they train as the scalar ones do") {
  if (const char* expected = std::getenv("REELGRAD_TEST_ISA"))
    CHECK(to_string(rg::supported_isas().back()) == expected);
  rg::Tensor scalar_gradient;
  const rg::Isa before = rg::active_isa();
  for (const rg::Isa isa : rg::supported_isas()) {
    rg::set_max_isa(isa);
    rg::manual_seed(0);
    const rg::nn::Sequential model = rg::nn::make_model(
        "Conv2d(16, 3), BatchNorm2d(), SiLU(), Conv2d(16, 3, groups=16), Conv2d(16, 3), AvgPool2d(2), "
        "Flatten(), Dropout(), Linear(3)",
        {2, 12, 12}, 3);
    const rg::Tensor images = rg::randn({4, 2, 12, 12});
    rg::cross_entropy(model(images), rg::randint(0, 3, {4})).backward();
    if (isa == rg::Isa::scalar) scalar_gradient = model.parameters()[0].grad();
    CHECK(relative_error(model.parameters()[0].grad(), scalar_gradient) < 1e-4);
  }
  rg::set_max_isa(before);
}
