#include <reelgrad/core/random.h>
#include <reelgrad/nn/init.h>
#include <reelgrad/ops/linear.h>
#include <reelgrad/ops/math.h>
#include <reelgrad/ops/reduce.h>

#include <algorithm>
#include <cmath>
#include <numbers>

#include "core/src/check.h"
#include "core/src/parallel.h"
#include "core/src/random_stream.h"
#include "core/src/tensor_impl.h"

namespace reelgrad::nn::init {
namespace {

/// tensor = offset + scale * draw. Drawn in float64, so that a seed gives one model in either dtype.
Tensor fill_scaled(const Tensor& tensor, const Tensor& draw, double offset, double scale) {
  auto* values = detail::writable<double>(draw);
  for (int64_t i = 0, count = draw.numel(); i < count; ++i) values[i] = offset + scale * values[i];
  detail::copy_into(tensor, draw);
  return tensor;
}

double fan_of(std::string_view caller, const Tensor& tensor, FanMode mode) {
  detail::check(tensor.dim() >= 2, "{}: tensor {} needs two dimensions to have a fan", caller,
                tensor.shape());
  Shape rest = tensor.shape();
  rest.erase(mode == FanMode::fan_in ? 0 : 1);
  return static_cast<double>(std::max<int64_t>(rest.numel(), 1));
}

double kaiming_deviation(std::string_view caller, const Tensor& tensor, const KaimingOptions& options) {
  return std::sqrt(2 / ((1 + options.a * options.a) * fan_of(caller, tensor, options.mode)));
}

double xavier_deviation(std::string_view caller, const Tensor& tensor, double gain) {
  return gain *
         std::sqrt(2 / (fan_of(caller, tensor, FanMode::fan_in) + fan_of(caller, tensor, FanMode::fan_out)));
}

Tensor uniform_with_deviation(const Tensor& tensor, double deviation) {
  return uniform_(tensor, -std::sqrt(3) * deviation, std::sqrt(3) * deviation);
}

/// The value below which `share` of a standard normal's mass from `low` to `high` lies.
double truncated_quantile(double share, double low, double high) {
  if (low + high > 0) return -truncated_quantile(share, -high, -low);  // only the lower tail keeps its digits
  constexpr double beyond_any_mass = 40;
  const auto below = [](double x) { return std::erfc(-x / std::numbers::sqrt2); };
  const double wanted = std::lerp(below(low), below(high), share);
  low = std::max(low, std::min(high, 0.0) - beyond_any_mass), high = std::min(high, beyond_any_mass);
  for (int halving = 0; halving < 50; ++halving) {
    const double middle = (low + high) / 2;
    (below(middle) <= wanted ? low : high) = middle;
  }
  return high;
}

/// Gram-Schmidt in place, by halves, so that nearly all the work is in matrix products.
void orthonormalize_rows(const Tensor& rows) {
  if (rows.size(0) == 1) {
    div_(rows, sqrt(sum(rows * rows)));
    return;
  }
  const Tensor upper = rows.slice(0, 0, rows.size(0) / 2), lower = rows.slice(0, rows.size(0) / 2);
  orthonormalize_rows(upper);
  // The second pass takes out what rounding left in the first.
  for (int pass = 0; pass < 2; ++pass) sub_(lower, matmul(linear(lower, upper), upper));
  orthonormalize_rows(lower);
}

}  // namespace

Tensor constant_(const Tensor& tensor, double value) {
  detail::check_floating("constant_", "tensor", tensor);
  detail::copy_into(tensor, from_blob(&value, {}));
  return tensor;
}

Tensor uniform_(const Tensor& tensor, double low, double high) {
  detail::check_floating("uniform_", "tensor", tensor);
  detail::check(low <= high, "uniform_: low {} is above high {}", low, high);
  return fill_scaled(tensor, rand(tensor.shape(), {.dtype = float64}), low, high - low);
}

Tensor normal_(const Tensor& tensor, double mean, double std) {
  detail::check_floating("normal_", "tensor", tensor);
  detail::check(std >= 0, "normal_: std is {}, but must not be negative", std);
  return fill_scaled(tensor, randn(tensor.shape(), {.dtype = float64}), mean, std);
}

Tensor kaiming_uniform_(const Tensor& tensor, const KaimingOptions& options) {
  return uniform_with_deviation(tensor, kaiming_deviation("kaiming_uniform_", tensor, options));
}

Tensor kaiming_normal_(const Tensor& tensor, const KaimingOptions& options) {
  return normal_(tensor, 0, kaiming_deviation("kaiming_normal_", tensor, options));
}

Tensor xavier_uniform_(const Tensor& tensor, double gain) {
  return uniform_with_deviation(tensor, xavier_deviation("xavier_uniform_", tensor, gain));
}

Tensor xavier_normal_(const Tensor& tensor, double gain) {
  return normal_(tensor, 0, xavier_deviation("xavier_normal_", tensor, gain));
}

Tensor trunc_normal_(const Tensor& tensor, double mean, double std, double a, double b) {
  detail::check_floating("trunc_normal_", "tensor", tensor);
  detail::check(std > 0, "trunc_normal_: std is {}, but must be positive", std);
  detail::check(a <= b, "trunc_normal_: a {} is above b {}", a, b);
  const Tensor draw = randn(tensor.shape(), {.dtype = float64});
  const detail::RandomStream redraws = detail::next_random_stream();
  const double low = (a - mean) / std, high = (b - mean) / std;
  auto* values = detail::writable<double>(draw);
  detail::parallel_ranges(draw.numel(), detail::elements_per_task, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      if (values[i] < low || values[i] > high) values[i] = truncated_quantile(redraws.uniform(i), low, high);
      values[i] = std::clamp(mean + std * values[i], a, b);
    }
  });
  detail::copy_into(tensor, draw);
  return tensor;
}

Tensor orthogonal_(const Tensor& tensor, double gain) {
  detail::check_floating("orthogonal_", "tensor", tensor);
  detail::check(tensor.dim() >= 2, "orthogonal_: tensor {} needs two dimensions to be a matrix",
                tensor.shape());
  if (tensor.numel() == 0) return tensor;
  const int64_t rows = tensor.size(0), columns = tensor.numel() / rows;
  const Tensor wide = randn({std::min(rows, columns), std::max(rows, columns)}, {.dtype = float64});
  orthonormalize_rows(wide);
  detail::copy_into(tensor, (rows > columns ? wide.transpose(0, 1) : wide).reshape(tensor.shape()) * gain);
  return tensor;
}

}  // namespace reelgrad::nn::init
