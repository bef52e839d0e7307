#include <cmath>
#include <sstream>

#include "tests/support/testing.h"

using namespace rg::testing;
using Ints = std::vector<std::int64_t>;

TEST_CASE("factories give the shape, dtype and values asked for") {
  const rg::Tensor filled = rg::full({2, 3}, 1.5, {.dtype = rg::float64});
  CHECK(filled.shape() == rg::Shape{2, 3});
  CHECK(filled.strides() == rg::Shape{3, 1});
  CHECK(filled.size(-1) == 3);
  CHECK(filled.to_vector<double>() == std::vector<double>(6, 1.5));
  CHECK(rg::zeros_like(filled).dtype() == rg::float64);
  CHECK(rg::ones_like(filled, {.dtype = rg::uint8}).to_vector<std::int64_t>() == Ints(6, 1));
  CHECK(rg::tensor({3, 1}).dtype() == rg::int64);
  CHECK(rg::tensor({0.5}).dtype() == rg::float32);
  CHECK(rg::tensor(Ints{INT64_MAX}).item<std::int64_t>() == INT64_MAX);
  CHECK(rg::arange(3).to_vector<std::int64_t>() == Ints{0, 1, 2});
  CHECK(rg::ones({}).numel() == 1);
  CHECK(rg::ones({4, 0}).to_vector<float>().empty());
  CHECK(reinterpret_cast<std::uintptr_t>(filled.data_ptr()) % 64 == 0);
}

TEST_CASE("a shape counts negative positions from its end") {
  rg::Shape shape = {2, 3, 4};
  shape[-3] = 5;
  CHECK(rg::zeros(shape).shape()[-1] == 4);
  CHECK(shape == rg::Shape{5, 3, 4});
}

TEST_CASE("a misused tensor gives an error that shows the values") {
  check_error([] { rg::zeros({2, -3}); }, {"[2, -3]", "negative"});
  check_error([] { rg::zeros({1 << 30, 1 << 30, 1 << 30}); }, {"2^56"});
  check_error([] { rg::zeros({1, 1, 1, 1, 1, 1, 1, 1, 1}); }, {"9", "8"});
  check_error([] { rg::zeros({2}).item(); }, {"[2]", "2 elements"});
  check_error([] { rg::zeros({2}).data<double>(); }, {"float32", "float64"});
  check_error([] { rg::zeros({2}).size(1); }, {"dimension 1", "[2]"});
  check_error([] { rg::arange(2).requires_grad_(); }, {"int64"});
  check_error([] { rg::zeros({2}).set_grad(rg::zeros({3})); }, {"[2]", "[3]"});
  check_error([] { rg::zeros({2}).copy_(rg::zeros({3})); }, {"[2]", "[3]"});
  check_error([] { rg::Tensor().numel(); }, {"undefined"});
}

TEST_CASE("views share memory with their base, and keep it alive") {
  rg::Tensor base = rg::arange(12).reshape({3, 4});
  const rg::Tensor column = base.select(1, -1), corner = base.slice(0, 1).slice(1, 0, 4, 2);
  CHECK(base.transpose(0, 1).strides() == rg::Shape{1, 4});
  CHECK_FALSE(corner.is_contiguous());
  column.fill_(-1);
  const rg::Tensor copy = corner.clone();
  base.select(0, 2).zero_();
  base = {};
  CHECK(column.to_vector<std::int64_t>() == Ints{-1, -1, 0});
  CHECK(corner.to_vector<std::int64_t>() == Ints{4, 6, 0, 0});
  CHECK(copy.to_vector<std::int64_t>() == Ints{4, 6, 8, 10});
}

TEST_CASE("copy_ broadcasts and converts, but does not write to a broadcast view") {
  CHECK(rg::empty({2, 2}, {.dtype = rg::int64}).copy_(rg::tensor({1.5, -2.5})).to_vector<std::int64_t>() ==
        Ints{1, -2, 1, -2});
  check_error([] { rg::zeros({1}).expand({3}).fill_(1); }, {"broadcast", "[3]"});
}

TEST_CASE("from_blob wraps the caller's memory with no copy") {
  std::vector<float> memory = {0, 1, 2, 3, 4, 5};
  const rg::Tensor columns = rg::from_blob(memory.data(), {3, 2}, {.strides = rg::Shape{1, 3}});
  CHECK(columns.to_vector<float>() == std::vector<float>{0, 3, 1, 4, 2, 5});
  columns.select(1, 1).fill_(9);
  CHECK(memory == std::vector<float>{0, 1, 2, 9, 9, 9});

  check_error([] { rg::from_blob(nullptr, rg::float32, {2}); }, {"null"});
  check_error([&] { rg::from_blob(reinterpret_cast<char*>(memory.data()) + 1, rg::float32, {2}); },
              {"aligned"});
  check_error([&] { rg::from_blob(memory.data(), {2}, {.strides = rg::Shape{-1}}); }, {"[-1]"});
  check_error([&] { rg::from_blob(memory.data(), {2}, {.strides = rg::Shape{1, 1}}); }, {"[1, 1]", "[2]"});
}

TEST_CASE("the owner of wrapped memory lives as long as the last view") {
  auto owner = std::make_shared<std::vector<double>>(4, 7.0);
  const std::weak_ptr<void> watch = owner;
  rg::Tensor view = rg::from_blob(owner->data(), {4}, {.owner = owner}).slice(0, 3);
  owner.reset();
  CHECK(view.item() == 7);
  CHECK_FALSE(watch.expired());
  view = {};
  CHECK(watch.expired());
}

TEST_CASE("tensors print their values, shape and dtype") {
  CHECK(to_string(rg::tensor({0.5, -2.0, 1e-9, INFINITY}).reshape({2, 2}).transpose(0, 1)) ==
        "tensor([[0.5, 1e-09],\n        [-2, inf]], shape=[2, 2], dtype=float32)");
  CHECK(to_string(rg::arange(2000)) == "tensor([0, 1, 2, ..., 1997, 1998, 1999], shape=[2000], dtype=int64)");
  CHECK(to_string(rg::ones({}, {.requires_grad = true})) ==
        "tensor(1, shape=[], dtype=float32, requires_grad=true)");
  CHECK(to_string(rg::ones({0, 2})) == "tensor([], shape=[0, 2], dtype=float32)");
  std::ostringstream out;
  out << rg::Tensor() << ' ' << rg::full({1}, 65, {.dtype = rg::uint8});
  CHECK(out.str() == "tensor(undefined) tensor([65], shape=[1], dtype=uint8)");
}
