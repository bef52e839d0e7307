#include <reelgrad/autograd.h>
#include <reelgrad/ops.h>

#include <cmath>

#include "tests/support/op_case.h"

using namespace rg::testing;

namespace {

std::int64_t position_at(const rg::Tensor& index, const rg::Shape& at) {
  return static_cast<std::int64_t>(element(index, at));
}

std::vector<double> listed(const rg::Tensor& tensor) { return tensor.to_vector<double>(); }
using Listed = std::vector<double>;

/// Element `at` of the result is element `source(at)` of the input.
rg::autograd::TensorFunction moved_from(const rg::Shape& shape,
                                        const std::function<rg::Shape(rg::Shape)>& source) {
  return [=](const Inputs& x) {
    return tabulate(shape, [&](const rg::Shape& at) { return element(x[0], source(at)); });
  };
}

}  // namespace

TEST_CASE("index_select, gather and scatter along each dimension") {
  rg::manual_seed(1);
  for (std::int64_t dim = 0; dim < 3; ++dim) {
    const rg::Tensor input = rg::randn({3, 4, 5}), rows = rg::tensor({2, 0, 2, 1});
    rg::Shape shape = input.shape(), corner = {2, 3, 4};
    shape[dim] = 4;
    corner[dim] = 6;
    check_op({"index_select",
              [&](const Inputs& x) { return rg::index_select(x[0], dim, x[1]); },
              {input, rows},
              moved_from(shape, [&](rg::Shape at) {
                at[dim] = position_at(rows, {at[dim]});
                return at;
              })});
    const rg::Tensor index = rg::randint(0, 3, corner);
    check_op({"gather",
              [&](const Inputs& x) { return rg::gather(x[0], dim - 3, x[1]); },
              {input, index.to(rg::int32)},
              moved_from(corner, [&](rg::Shape at) {
                at[dim] = position_at(index, at);
                return at;
              })});
    for (const bool add : {true, false}) {
      const auto naive = [&](const Inputs& x) {
        return tabulate(input.shape(), [&](const rg::Shape& at) {
          double value = element(x[0], at);
          for (std::int64_t d = 0; d < 3; ++d) {
            if (at[d] >= x[1].size(d) && d != dim) return value;
          }
          rg::Shape from = at;
          for (from[dim] = 0; from[dim] < x[1].size(dim); ++from[dim]) {
            if (position_at(x[1], from) == at[dim]) value = (add ? value : 0) + element(x[2], from);
          }
          return value;
        });
      };
      const rg::Tensor distinct = rg::argsort(rg::rand({3, 3, 3}), dim).slice(dim, 0, 2);
      check_op({"scatter",
                [&](const Inputs& x) { return (add ? rg::scatter_add : rg::scatter)(x[0], dim, x[1], x[2]); },
                {input, add ? index : distinct, rg::randn({6, 6, 6})},
                naive});
    }
  }
}

TEST_CASE("scatter_add sums in one order on any thread count") {
  rg::manual_seed(2);
  const rg::Tensor index = rg::randint(0, 3, {2, 20, 1500}), source = rg::randn(index.shape());
  const auto sums = same_on_any_thread_count([&] {
    return std::vector{rg::scatter_add(rg::zeros({2, 3, 1500}), 1, index, source)};
  });
  CHECK(relative_error(sums[0][1][2], (source * (index == 2)).sum(1)[1]) < 2e-6);
}

TEST_CASE("lists of indices and masks read and write as in NumPy") {
  const rg::Tensor x = rg::arange(24).reshape({2, 3, 4}), ends = rg::tensor({0, -1}),
                   mask = rg::tensor({1, 0, 1}).to(rg::bool_);
  CHECK(rg::index(x, {{}, ends, ends}).shape() == rg::Shape{2, 2});
  CHECK(listed(rg::index(x, {{}, ends, ends})) == Listed{0, 11, 12, 23});
  CHECK(listed(rg::index(x, {ends, {}, ends})) == Listed{0, 4, 8, 15, 19, 23});
  CHECK(listed(rg::index(x, {ends.unsqueeze(1), mask, ends})) == Listed{0, 11, 12, 23});
  CHECK(listed(x[x > 20]) == Listed{21, 22, 23});
  CHECK(x[x > 30].shape() == rg::Shape{0});
  CHECK(listed(rg::index_put(x, {x > 2}, -1)[0][0]) == Listed{0, 1, 2, -1});
  CHECK(listed(rg::index_put(x, {x > 21}, rg::tensor({5, 6}))[1][2]) == Listed{20, 21, 5, 6});
  CHECK(listed(rg::index_put(x, {ends, {}, ends}, rg::tensor({7, 8, 9})).select(2, 3)) ==
        Listed{3, 7, 11, 7, 8, 9});
  CHECK(listed(rg::index_put(rg::zeros({2}), {rg::tensor({1, 1})}, 2, {.accumulate = true})) == Listed{0, 4});
  CHECK(listed(rg::index_put(rg::zeros({2}), {rg::tensor({1, 1})}, rg::tensor({3, 4}))) == Listed{0, 4});
  CHECK(listed(rg::nonzero(rg::remainder(x, 11) == 1)) == Listed{0, 0, 1, 1, 0, 0, 1, 2, 3});
  CHECK(same_bits(rg::nonzero(rg::remainder(rg::arange(40000), 7) == 0).flatten(), rg::arange(5715) * 7));
  CHECK(same_bits(rg::one_hot(rg::tensor({2, 0})), rg::tensor({0, 0, 1, 1, 0, 0}).reshape({2, 3})));

  rg::manual_seed(3);
  const auto both = [&](const Inputs& v) {
    return rg::index(rg::index_put(v[0], {ends, {}, ends}, v[1]).exp(), {{}, mask});
  };
  const Inputs values = {rg::randn({2, 3, 4}, {.dtype = rg::float64, .requires_grad = true}),
                         rg::randn({3}, {.dtype = rg::float64, .requires_grad = true})};
  CHECK_NOTHROW(rg::autograd::gradcheck(both, values));
  CHECK_NOTHROW(rg::autograd::gradgradcheck(both, values));
}

TEST_CASE("bad indices are errors that show the values") {
  const rg::Tensor x = rg::zeros({2, 3}), three = rg::tensor({3});
  check_error([&] { x.index_select(1, three); }, {"index_select", "index 3", "size 3"});
  check_error([&] { x.index_select(1, -three); }, {"index_select", "index -3"});
  check_error([&] { x.gather(1, three); }, {"gather", "[1]", "[2, 3]"});
  check_error([&] { x.gather(1, x); }, {"gather", "float32", "int64"});
  check_error([&] { x.scatter_(1, three.view({1, 1}), 1); }, {"scatter", "index 3"});
  check_error([&] { x[-three]; }, {"index -3", "size 2"});
  check_error([&] { x[x[0] > 0]; }, {"mask [3]", "[2, 3]"});
  check_error([&] { x.index({three, three, three}); }, {"too many", "[2, 3]"});
  check_error([&] { x.index_put_({x == 0}, rg::ones({4})); }, {"index_put", "[4]", "[6]"});
  check_error([&] { rg::one_hot(three, 3); }, {"one_hot", "3"});
  CHECK(x.abs().sum().item() == 0);
}

TEST_CASE("flip, roll, repeat and the ops that split") {
  rg::manual_seed(4);
  for (const std::int64_t width : {1, 5, 37}) {
    const Inputs input = {rg::randn({2, 3, width})};
    check_ops({
        {"flip",
         [](const Inputs& x) {
           return x[0].flip({0, -1});
         },
         input,
         moved_from({2, 3, width},
                    [=](const rg::Shape& at) {
                      return rg::Shape{1 - at[0], at[1], width - 1 - at[2]};
                    })},
        {"roll",
         [](const Inputs& x) {
           return rg::roll(x[0], {4, -2}, {1, 2});
         },
         input,
         moved_from({2, 3, width},
                    [=](const rg::Shape& at) {
                      return rg::Shape{at[0], (at[1] + 2) % 3, (at[2] + 2) % width};
                    })},
        {"repeat",
         [](const Inputs& x) {
           return x[0].repeat({2, 1, 2, 2});
         },
         input,
         moved_from({2, 2, 6, 2 * width},
                    [=](const rg::Shape& at) {
                      return rg::Shape{at[1], at[2] % 3, at[3] % width};
                    })},
    });
  }
  const rg::Tensor x = rg::arange(5);
  CHECK(listed(x.to(rg::uint8).flip({0})) == Listed{4, 3, 2, 1, 0});
  CHECK(x.chunk(4).size() == 3);
  CHECK(listed(x.chunk(2)[1]) == Listed{3, 4});
  CHECK(listed(x.split(2)[2]) == Listed{4});
  CHECK(listed(x.narrow(0, -3, 2)) == Listed{2, 3});
  CHECK(x.unbind()[3].item() == 3);
  check_error([&] { rg::split_with_sizes(x, {2, 2}); }, {"split", "4", "[5]"});
  check_error([&] { x.flip({0, -1}); }, {"flip", "repeats"});
}

TEST_CASE("sort and topk are stable, and put NaN highest") {
  const rg::Tensor x = rg::tensor({2.0, NAN, -1.0, 2.0, 0.0, -0.0, -INFINITY});
  CHECK(listed(x.argsort()) == Listed{6, 2, 4, 5, 0, 3, 1});
  CHECK(listed(x.argsort(0, true)) == Listed{1, 0, 3, 4, 5, 2, 6});
  CHECK(listed(x.topk(2, 0, false).values) == Listed{-INFINITY, -1});
  CHECK(listed(rg::tensor({3, -4, 1}).sort().values) == Listed{-4, 1, 3});
  check_error([&] { x.topk(8); }, {"topk", "8", "[7]"});
  rg::manual_seed(5);
  for (const std::int64_t k : {2, 20, 40}) {
    check_op({"topk",
              [=](const Inputs& v) { return v[0].topk(k, 1).values; },
              {rg::randn({2, 40, 3})},
              [=](const Inputs& v) {
                return tabulate({2, k, 3}, [&](const rg::Shape& at) {
                  Listed line = listed(v[0][at[0]].select(1, at[2]));
                  std::sort(line.rbegin(), line.rend());
                  return line[at[1]];
                });
              }});
  }
}

TEST_CASE("statistics of lines") {
  struct Row {
    const char* name;
    rg::Tensor (*op)(const rg::Tensor&);
    double (*reference)(double, double);  // of a line of two
  };
  using rg::Tensor;
  const Row table[] = {
      {"var", [](const Tensor& x) { return x.var(1); },
       [](double a, double b) { return (a - b) * (a - b) / 2; }},
      {"std", [](const Tensor& x) { return rg::std(x, 1, {.correction = 0}); },
       [](double a, double b) { return std::abs(a - b) / 2; }},
      {"norm", [](const Tensor& x) { return x.norm(2, 1); },
       [](double a, double b) { return std::hypot(a, b); }},
      {"norm 3", [](const Tensor& x) { return x.norm(3, 1); },
       [](double a, double b) { return std::cbrt(std::abs(a * a * a) + std::abs(b * b * b)); }},
      {"norm inf", [](const Tensor& x) { return x.norm(INFINITY, 1); },
       [](double a, double b) { return std::max(std::abs(a), std::abs(b)); }},
      {"logsumexp", [](const Tensor& x) { return rg::logsumexp(x, {1}); },
       [](double a, double b) { return std::log(std::exp(a) + std::exp(b)); }},
      {"cumsum", [](const Tensor& x) { return x.cumsum(1).sum(1); },
       [](double a, double b) { return 2 * a + b; }},
      {"any", [](const Tensor& x) { return x.gt(0).any(1); },
       [](double a, double b) -> double { return a > 0 || b > 0; }},
      {"all", [](const Tensor& x) { return x.gt(0).all(1); },
       [](double a, double b) -> double { return a > 0 && b > 0; }},
  };
  rg::manual_seed(6);
  for (const Row& row : table) {
    const auto naive = each_element([&](const auto& x) { return row.reference(x[0], x[1]); });
    check_op({row.name,
              [&](const Inputs& x) { return row.op(x[0]); },
              {rg::randn({3, 2, 5})},
              [&](const Inputs& x) { return naive(x[0].unbind(1)); }});
  }
  const Tensor level = rg::full({4}, 1e4, {.requires_grad = true});
  (level.std() + (level - 1e4).norm()).backward();
  CHECK(listed(level.grad()) == Listed{0, 0, 0, 0});
  CHECK(std::isnan(rg::ones({1}).var().item()));
  CHECK(rg::logsumexp(rg::tensor({1e30, -INFINITY})).item<float>() == 1e30F);
  CHECK(listed(rg::ones({3}, {.dtype = rg::bool_}).cumsum(0)) == Listed{1, 2, 3});
}

TEST_CASE("member forms, in place too, are recorded") {
  const rg::Tensor w = rg::tensor({-1.0, 2.0, 3.0, 4.0}, {.requires_grad = true}), y = w.mul(1).view({2, 2});
  y[1].mul_(3);
  y.clamp_(0);
  y.index_put_({y > 10}, 5);
  CHECK(listed(w.detach().clone().relu_()) == Listed{0, 2, 3, 4});
  CHECK(listed(y.t()) == Listed{0, 9, 2, 5});
  CHECK(y.sum({0, 1}, true).shape() == rg::Shape{1, 1});
  CHECK(y.sum({}).item() == 16);
  CHECK(listed(y.mean(0)) == Listed{4.5, 3.5});
  CHECK(listed(y.max(1).indices) == Listed{1, 0});
  CHECK(y.argmax().item() == 2);
  CHECK(y.view({1, 4, 1}).squeeze().shape() == rg::Shape{4});
  y.square().sum().backward();
  CHECK(listed(w.grad()) == Listed{0, 4, 54, 0});
  check_error([&] { w.tanh_(); }, {"in place", "no_grad"});
}
