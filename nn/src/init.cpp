#include <reelgrad/core/random.h>
#include <reelgrad/nn/init.h>

#include <cmath>

#include "core/src/check.h"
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

}  // namespace reelgrad::nn::init
