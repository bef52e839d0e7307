#include <cmath>

#include "core/src/tensor_impl.h"
#include "tests/support/testing.h"

using namespace rg::testing;

TEST_CASE("a transposing copy moves every element, at sizes around the quad and the block") {
  on_each_isa([] {
    for (const std::int64_t rows : {2, 7, 16, 33, 130}) {
      for (const std::int64_t columns : {3, 4, 17, 64, 65}) {
        const rg::Tensor source = rg::randn({3, rows, columns});
        const rg::Tensor view =
            rg::detail::raw_view(source, {3, columns, rows}, {rows * columns, 1, columns});
        const rg::Tensor copy =
            same_on_any_thread_count([&] { return std::vector{rg::detail::raw_copy(view)}; })[0];
        CHECK(copy.to_vector<double>() == view.to_vector<double>());
      }
    }
  });
}

TEST_CASE("floats convert to integers toward zero, and saturate") {
  CHECK(rg::tensor({-1.9, 2.9, 1e30, NAN}).to_vector<std::int64_t>() ==
        std::vector<std::int64_t>{-1, 2, INT64_MAX, 0});
}

TEST_CASE("a copy between overlapping views reads the old values") {
  const rg::Tensor values = rg::arange(5);
  rg::detail::raw_view(values, {4}, {1}, 1).copy_(rg::detail::raw_view(values, {4}, {1}));
  CHECK(values.to_vector<std::int64_t>() == std::vector<std::int64_t>{0, 0, 1, 2, 3});
}
