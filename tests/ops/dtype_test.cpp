#include <reelgrad/io/safetensors.h>
#include <reelgrad/ops.h>

#include <array>
#include <cmath>

#include "tests/support/files.h"
#include "tests/support/op_case.h"

using namespace rg::testing;

namespace {

constexpr std::array rising_dtypes = {rg::bool_, rg::uint8, rg::int32, rg::int64, rg::float32, rg::float64};

rg::Tensor truths(std::initializer_list<int> values) { return rg::tensor(values, {.dtype = rg::bool_}); }
rg::Tensor int32s(std::initializer_list<int> values) { return rg::tensor(values, {.dtype = rg::int32}); }

}  // namespace

TEST_CASE("every pair of dtypes converts, promotes, compares and selects") {
  rg::manual_seed(1);
  const rg::Tensor a = rg::randint(0, 2, {3, 1500}), b = rg::randint(0, 2, {1500});
  const rg::Tensor product = each_element([](const auto& x) { return x[0] * x[1]; })({a, b});
  const rg::Tensor less = each_element([](const auto& x) { return x[0] < x[1]; })({a, b});
  for (std::size_t i = 0; i < rising_dtypes.size(); ++i) {
    for (std::size_t j = 0; j < rising_dtypes.size(); ++j) {
      const rg::Tensor x = a.to(rising_dtypes[i]), y = b.to(rising_dtypes[j]);
      const rg::DType result = rising_dtypes[std::max(i, j)];
      INFO(x.dtype(), " and ", y.dtype());
      CHECK(same_bits(x.to(y.dtype()).to(rg::int64), a));
      CHECK(same_bits(x * y, product.to(result)));
      CHECK(same_bits(x < y, less.to(rg::bool_)));
      CHECK(same_bits(rg::compare(rg::Comparison::gt, y, x), less.to(rg::bool_)));
      CHECK(same_bits(where(x.to(rg::bool_), y, x), product.to(result)));
    }
  }
}

TEST_CASE("bool and int32 beside numbers") {
  const rg::Tensor mask = truths({1, 0, 1}), small = int32s({INT32_MAX, -2, 0});
  CHECK(same_bits(rg::tensor({0.5, -0.0, NAN, 256.0}).to(rg::bool_), truths({1, 0, 1, 1})));
  CHECK(same_bits(rg::tensor(std::vector<bool>{true, false, true}), mask));
  CHECK(same_bits(mask + mask, mask));
  CHECK(same_bits(mask + 1, rg::tensor({2, 1, 2})));
  CHECK(same_bits(mask * 0.5, rg::tensor({0.5, 0.0, 0.5})));
  CHECK(same_bits(small + 1, int32s({INT32_MIN, -1, 1})));
  CHECK((small + rg::full({}, 1, {.dtype = rg::int64})).dtype() == rg::int32);
  CHECK((mask + rg::full({}, 1, {.dtype = rg::int32})).dtype() == rg::int32);
  CHECK(sum(small < std::int64_t{1} << 32).item() == 3);
  CHECK(same_bits(sum(mask), rg::full({}, 2, {.dtype = rg::int64})));
  CHECK(sum(abs(small)).item<std::int64_t>() == std::int64_t{INT32_MAX} + 2);
  CHECK(same_bits(amax(mask), rg::ones({}, {.dtype = rg::bool_})));
  CHECK(same_bits(min(small, 0).values, rg::full({}, -2, {.dtype = rg::int32})));
  CHECK(argmin(mask).item() == 1);
  CHECK(to_string(mask) == "tensor([true, false, true], shape=[3], dtype=bool)");
  check_error([&] { mask - truths({1}); }, {"sub", "bool", "logical_xor"});
  check_error([&] { -mask; }, {"neg", "bool", "logical_not"});
  check_error([] { rg::randint(0, 3, {2}, {.dtype = rg::bool_}); }, {"bool", "0 to 3"});
}

TEST_CASE("logical and bitwise ops") {
  const rg::Tensor a = rg::tensor({0.0, 0.0, -1.5, 2.0}), b = int32s({0, 6, 0, 3});
  CHECK(same_bits(rg::logical_and(a, b), truths({0, 0, 0, 1})));
  CHECK(same_bits(rg::logical_or(a, b), truths({0, 1, 1, 1})));
  CHECK(same_bits(rg::logical_xor(a, b), truths({0, 1, 1, 0})));
  CHECK(same_bits(rg::logical_not(a), truths({1, 1, 0, 0})));
  CHECK(same_bits(b & 5, int32s({0, 4, 0, 1})));
  CHECK(same_bits(b | 5, int32s({5, 7, 5, 7})));
  CHECK(same_bits(b ^ 5, int32s({5, 3, 5, 6})));
  CHECK(same_bits(rg::bitwise_not(b), int32s({-1, -7, -1, -4})));
  CHECK(same_bits(rg::masked_fill(b, a < 0, 9), int32s({0, 6, 9, 3})));
  check_error([&] { (void)(a & b); }, {"bitwise_and", "float32"});
  check_error([&] { rg::masked_fill(a, truths({1, 0}), 0); }, {"masked_fill", "[2]", "[4]"});
}

TEST_CASE("safetensors holds bool and int32") {
  const TempFolder folder;
  const auto path = folder / "exact.safetensors";
  const rg::StateDict saved = {{"mask", truths({1, 0})}, {"counts", int32s({-3, INT32_MAX})}};
  rg::save(saved, path);
  const rg::StateDict loaded = rg::load(path);
  for (const auto& [name, tensor] : saved) CHECK(same_bits(loaded.at(name), tensor));
}
