#include <reelgrad/ops.h>

#include <algorithm>

#include "tests/support/op_case.h"

using namespace rg::testing;

namespace {

using Index = const rg::Shape&;

/// A case of an op that only moves elements: the output has `shape`, and copies the input at `source(index)`.
OpCase moving(const char* name, const rg::Shape& input,
              const std::function<rg::Tensor(const rg::Tensor&)>& op, const rg::Shape& shape,
              const std::function<rg::Shape(Index)>& source) {
  return {
      name,
      [=](const Inputs& x) { return op(x[0]); },
      {rg::randn(input)},
      [=](const Inputs& x) { return tabulate(shape, [&](Index i) { return element(x[0], source(i)); }); }};
}

}  // namespace

TEST_CASE("views and copies") {
  using rg::Shape, rg::Tensor;
  rg::manual_seed(11);
  check_ops({
      moving(
          "reshape", {2, 6},
          [](const Tensor& x) {
            return x.reshape({2, -1, 2});
          },
          {2, 3, 2},
          [](Index i) {
            return Shape{i[0], 2 * i[1] + i[2]};
          }),
      moving(
          "flatten", {2, 3, 4}, [](const Tensor& x) { return x.flatten(1); }, {2, 12},
          [](Index i) {
            return Shape{i[0], i[1] / 4, i[1] % 4};
          }),
      moving("flatten nothing", {0, 3, 4}, [](const Tensor& x) { return x.flatten(1); }, {0, 12}, {}),
      moving(
          "NHWC in", {2, 9, 8, 17},
          [](const Tensor& x) {
            return x.permute({0, 3, 1, 2}).contiguous();
          },
          {2, 17, 9, 8},
          [](Index i) {
            return Shape{i[0], i[2], i[3], i[1]};
          }),
      moving(
          "CHWN out", {5, 2, 3, 4},
          [](const Tensor& x) {
            return x.permute({1, 2, -1, 0}).clone();
          },
          {2, 3, 4, 5},
          [](Index i) {
            return Shape{i[3], i[0], i[1], i[2]};
          }),
      moving(
          "slice", {2, 9}, [](const Tensor& x) { return x.slice(-1, 1, -1, 3); }, {2, 3},
          [](Index i) {
            return Shape{i[0], 1 + 3 * i[1]};
          }),
      moving("empty slice", {2, 3}, [](const Tensor& x) { return x.slice(1, 5, 2); }, {2, 0}, {}),
      moving(
          "select", {3, 4}, [](const Tensor& x) { return x.select(0, -1); }, {4},
          [](Index i) {
            return Shape{2, i[0]};
          }),
      moving(
          "expand", {3, 1},
          [](const Tensor& x) {
            return x.expand({2, -1, 4});
          },
          {2, 3, 4}, [](Index i) { return i; }),
      moving(
          "squeeze", {1, 3}, [](const Tensor& x) { return x.squeeze(0).squeeze(0).unsqueeze(-1); }, {3, 1},
          [](Index i) {
            return Shape{0, i[0]};
          }),
  });
}

TEST_CASE("reshape keeps the order of any view, and copies only when it must") {
  rg::manual_seed(12);
  const rg::Tensor base = rg::arange(144).reshape({4, 6, 6});
  for (int trial = 0; trial < 300; ++trial) {
    const rg::Tensor view = base.slice(random_size(0, 2), random_size(0, 2), 6, random_size(1, 2))
                                .transpose(random_size(0, 2), random_size(0, 2));
    rg::Shape shape;
    for (std::int64_t rest = view.numel(); rest > 1;) {
      const std::int64_t size = shape.size() < 5 ? random_size(1, 12) : rest;
      if (rest % size != 0) continue;
      shape.push_back(size);
      rest /= size;
    }
    CHECK(view.reshape(shape).to_vector<float>() == view.to_vector<float>());
  }
  CHECK(base.slice(2, 0, 6, 2).reshape({8, 9}).data_ptr() == base.data_ptr());
  CHECK(base.permute({2, 0, 1}).reshape({2, 3, 24}).data_ptr() == base.data_ptr());
}

TEST_CASE("cat and stack") {
  rg::manual_seed(13);
  check_ops({
      {"cat",
       [](const Inputs& x) { return cat(x, -2); },
       {rg::randn({2, 3, 5}), rg::randn({2, 0, 5}), rg::randn({2, 1, 5})},
       [](const Inputs& x) {
         return tabulate({2, 4, 5}, [&](Index i) { return element(x[i[1] < 3 ? 0 : 2], i); });
       }},
      {"stack",
       [](const Inputs& x) { return stack(x, -1); },
       {rg::randn({3}), rg::randn({3})},
       [](const Inputs& x) {
         return tabulate({3, 2}, [&](Index i) { return element(x[i[1]], {i[0]}); });
       }},
  });
  CHECK(same_bits(rg::cat({rg::tensor({1}), rg::tensor({0.5})}), rg::tensor({1.0, 0.5})));
}

TEST_CASE("pad and interpolate") {
  using rg::Shape, rg::Tensor;
  rg::manual_seed(14);
  for (const std::int64_t width : {3, 8, 17, 70}) {
    const std::int64_t batch = width == 8 ? 0 : width / 3;
    const Shape input = {batch, 3, 4, width}, padded = {batch, 3, 7, width + 3};
    const auto padding = [](rg::PadMode mode) {
      return [=](const Tensor& x) { return pad(x, {2, 1, 0, 3}, {.mode = mode}); };
    };
    const auto along_both = [&](std::int64_t (*source)(std::int64_t i, std::int64_t size)) {
      return [=](Index i) { return Shape{i[0], i[1], source(i[2], 4), source(i[3] - 2, width)}; };
    };
    check_ops({
        moving("reflect", input, padding(rg::PadMode::reflect), padded,
               along_both([](auto i, auto n) { return n - 1 - std::abs(n - 1 - std::abs(i)); })),
        moving("replicate", input, padding(rg::PadMode::replicate), padded,
               along_both([](auto i, auto n) { return std::clamp<std::int64_t>(i, 0, n - 1); })),
        moving("circular", input, padding(rg::PadMode::circular), padded,
               along_both([](auto i, auto n) { return (i + n) % n; })),
        moving(
            "scale", input,
            [](const Tensor& x) {
              return interpolate(x, {.scale_factor = {3, 2}});
            },
            {batch, 3, 12, 2 * width},
            [](Index i) {
              return Shape{i[0], i[1], i[2] / 3, i[3] / 2};
            }),
        moving(
            "size", input, [](const Tensor& x) { return interpolate(x, {.size = {2}}); }, {batch, 3, 2, 2},
            [=](Index i) {
              return Shape{i[0], i[1], 2 * i[2], i[3] * width / 2};
            }),
        {"constant",
         [](const Inputs& x) {
           return pad(x[0], {2, -1, -1, 1}, {.value = 7});
         },
         {rg::randn(input)},
         [&](const Inputs& x) {
           return tabulate({batch, 3, 4, width + 1}, [&](Index i) {
             return i[2] == 3 || i[3] < 2 ? 7 : element(x[0], {i[0], i[1], i[2] + 1, i[3] - 2});
           });
         }},
    });
  }
}

TEST_CASE("errors of layout ops show the values") {
  const rg::Tensor x = rg::ones({2, 3, 4});
  check_error([&] { x.reshape({5, -1}); }, {"reshape", "[2, 3, 4]", "24", "[5, -1]"});
  check_error([&] { x.reshape({-1, -1}); }, {"reshape", "[-1, -1]"});
  check_error([&] { x.permute({0, 0, 1}); }, {"permute", "repeats"});
  check_error([&] { x.select(1, 3); }, {"select", "index 3", "[2, 3, 4]"});
  check_error([&] { x.slice(0, 0, 2, 0); }, {"slice", "step 0"});
  check_error([&] { x.expand({2, 3, 5}); }, {"expand", "[2, 3, 5]"});
  check_error([&] { rg::cat({x, rg::ones({2, 4, 4})}); }, {"cat", "[2, 4, 4]", "[2, 3, 4]"});
  check_error([&] { rg::stack({}); }, {"stack", "empty"});
  check_error([&] { pad(x, {1}); }, {"pad", "1 values"});
  check_error([&] { pad(x, {-3, -2}); }, {"pad", "-3", "[2, 3, 4]"});
  check_error([&] { pad(x, {4, 0}, {.mode = rg::PadMode::reflect}); }, {"pad", "at most 3"});
  check_error([&] { interpolate(x, {}); }, {"size or scale_factor"});
  check_error([&] { interpolate(x, {.scale_factor = {0.1}}); }, {"interpolate", "[2, 3, 0]"});
}
