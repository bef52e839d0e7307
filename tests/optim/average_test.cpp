#include <reelgrad/core.h>
#include <reelgrad/optim.h>

#include "tests/support/testing.h"

TEST_CASE("a moving average follows the weights, copies counts, and resumes") {
  using namespace rg::testing;
  const rg::Tensor weight = rg::ones({3, 5}).transpose(0, 1), count = rg::zeros({}, {.dtype = rg::int64});
  const rg::StateDict weights = {{"weight", weight}, {"count", count}};
  rg::optim::MovingAverage average(weights, 0.75);
  weight.fill_(5);
  count.fill_(7);
  average.update();
  CHECK(same_bits(average.state_dict().at("weight"), rg::full({5, 3}, 2)));
  CHECK(average.state_dict().at("count").item() == 7);

  rg::optim::MovingAverage resumed(weights, 0.75);
  resumed.load_state_dict(average.state_dict());
  resumed.update();
  CHECK(same_bits(resumed.state_dict().at("weight"), rg::full({5, 3}, 2.75)));
  check_error([&] { resumed.load_state_dict({{"count", count}}); }, {"\"weight\""});
  check_error([&] { resumed.load_state_dict({{"count", count}, {"weight", rg::ones({2})}}); }, {"[2]"});
  check_error([&] { rg::optim::MovingAverage(weights, 1.5); }, {"1.5"});
}
