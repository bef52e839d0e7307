#pragma once

#include <doctest/doctest.h>
#include <reelgrad/core.h>

#include <algorithm>
#include <functional>
#include <initializer_list>
#include <ostream>
#include <string_view>

namespace rg = reelgrad;

namespace reelgrad::testing {

/// The largest difference between two tensors of one shape, over the largest magnitude in `expected` or
/// `floor` if that is more. NaNs and infinities must match, or else the result is infinite.
double relative_error(const Tensor& actual, const Tensor& expected, double floor = 1e-30);

/// Whether shape, dtype and every bit agree.
bool same_bits(const Tensor& a, const Tensor& b);

/// Runs `body` on each instruction set that the machine has.
void on_each_isa(const std::function<void()>& body);

/// Runs `compute` on 1, 2 and 5 threads, checks that the results have the same bits, and returns them.
std::vector<Tensor> same_on_any_thread_count(const std::function<std::vector<Tensor>()>& compute);

/// Checks that `action` throws a `reelgrad::Error` whose message has each of `parts`.
void check_error(const std::function<void()>& action, std::initializer_list<std::string_view> parts);

}  // namespace reelgrad::testing
