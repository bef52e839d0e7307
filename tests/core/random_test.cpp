#include <algorithm>
#include <cmath>
#include <thread>

#include "tests/support/testing.h"

using namespace rg::testing;

namespace {

double moment(const std::vector<double>& values, int order) {
  double sum = 0;
  for (const double value : values) sum += std::pow(value, order);
  return sum / static_cast<double>(values.size());
}

}  // namespace

TEST_CASE("a seed gives the same numbers on any thread count, and each draw new ones") {
  const std::vector<rg::Tensor> draws = same_on_any_thread_count([] {
    rg::manual_seed(5);
    return std::vector{rg::randn({50'000}), rg::randn({50'000}), rg::rand({50'000}),
                       rg::randint(0, 9, {50'000})};
  });
  CHECK_FALSE(same_bits(draws[0], draws[1]));
  rg::manual_seed(6);
  CHECK_FALSE(same_bits(draws[0], rg::randn({50'000})));
}

TEST_CASE("the random state can be put back, and belongs to one thread") {
  rg::manual_seed(1);
  rg::rand({3});
  const rg::RngState state = rg::get_rng_state();
  const rg::Tensor next = rg::rand({8});
  rg::set_rng_state(state);
  std::thread([] {
    rg::manual_seed(2);
    rg::rand({3});
  }).join();
  CHECK(same_bits(rg::rand({8}), next));
}

TEST_CASE("draws follow their distributions, within five standard errors") {
  constexpr int count = 100'000;
  const double error = 5 / std::sqrt(count);
  rg::manual_seed(0);
  const auto uniform = rg::rand({count}).to_vector<double>(), normal = rg::randn({count}).to_vector<double>();
  CHECK(*std::min_element(uniform.begin(), uniform.end()) >= 0);
  CHECK(*std::max_element(uniform.begin(), uniform.end()) < 1);
  CHECK(std::abs(moment(uniform, 1) - 0.5) < error * std::sqrt(1.0 / 12));
  CHECK(std::abs(moment(normal, 1)) < error);
  CHECK(std::abs(moment(normal, 2) - 1) < error * std::sqrt(2));
  CHECK(std::abs(moment(normal, 4) - 3) < error * std::sqrt(96));
  const auto dice = rg::randint(-2, 2, {count}).to_vector<std::int64_t>();
  for (int face = -2; face < 2; ++face)
    CHECK(std::abs(std::count(dice.begin(), dice.end(), face) / double{count} - 0.25) <
          error * std::sqrt(3.0 / 16));
}

TEST_CASE("randperm shuffles each number in once") {
  auto order = rg::randperm(100).to_vector<std::int64_t>();
  CHECK_FALSE(std::is_sorted(order.begin(), order.end()));
  std::sort(order.begin(), order.end());
  CHECK(order == rg::arange(100).to_vector<std::int64_t>());
  CHECK(rg::randperm(0).numel() == 0);
}

TEST_CASE("an impossible draw is refused") {
  check_error([] { rg::randint(3, 3, {1}); }, {"low 3", "high 3"});
  check_error([] { rg::randint(0, 300, {1}, {.dtype = rg::uint8}); }, {"uint8", "300"});
  check_error([] { rg::randn({1}, {.dtype = rg::int64}); }, {"randn", "int64"});
}

TEST_CASE("threads that set no seed draw different numbers, which follow from the latest seed") {
  const auto draws_in_turn = [] {
    rg::manual_seed(3);
    std::vector<rg::Tensor> draws = {rg::rand({8})};
    for (int i = 0; i < 3; ++i) std::thread([&] { draws.push_back(rg::rand({8})); }).join();
    return draws;
  };
  const std::vector<rg::Tensor> first = draws_in_turn(), again = draws_in_turn();
  for (std::size_t i = 0; i < first.size(); ++i) {
    for (std::size_t j = 0; j < first.size(); ++j) CHECK(same_bits(first[i], again[j]) == (i == j));
  }
  rg::Tensor seeded;
  std::thread([&] { rg::manual_seed(3), seeded = rg::rand({8}); }).join();
  CHECK(same_bits(seeded, first[0]));
  CHECK(rg::entropy_seed() != rg::entropy_seed());
}

TEST_CASE("a generator stands in for the thread's numbers, and leaves them where they were") {
  rg::manual_seed(7);
  const rg::Tensor first = rg::randn({4}), second = rg::randn({4});
  rg::manual_seed(1);
  const rg::Generator generator(7);
  for (const rg::Tensor& expected : {first, second}) {
    const rg::GeneratorGuard guard(generator);
    CHECK(same_bits(rg::randn({4}), expected));
  }
  CHECK(rg::get_rng_state().seed == 1);
  CHECK(rg::get_rng_state().draws == 0);
  CHECK(generator.get_state().draws == 2);
  generator.set_state({generator.initial_seed(), 1});
  const rg::GeneratorGuard guard(generator);
  CHECK(same_bits(rg::randn({4}), second));
}
