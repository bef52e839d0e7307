#include <reelgrad/nn/pool.h>

#include "nn/src/settings.h"

namespace reelgrad::nn {
namespace {

template <int Dims, class Options>
std::string describe_pool(const WindowPool<Dims, Options>& pool) {
  const Options& options = pool.options();
  Settings settings;
  settings.add("kernel_size", pool.kernel_size())
      .add("stride", options.stride.value_or(pool.kernel_size()))
      .add_unless("padding", options.padding, 0)
      .add_unless("ceil_mode", options.ceil_mode, false);
  if constexpr (requires { options.dilation; }) {
    settings.add_unless("dilation", options.dilation, 1);
  } else {
    settings.add_unless("count_include_pad", options.count_include_pad, true);
  }
  if constexpr (requires { options.divisor_override; })
    settings.add_unless("divisor_override", options.divisor_override.value_or(0), 0);
  return settings.text();
}

}  // namespace

template <int Dims>
Tensor MaxPool<Dims>::forward(const Tensor& input) const {
  if constexpr (Dims == 1) return max_pool1d(input, this->kernel_size(), this->options());
  if constexpr (Dims == 2) return max_pool2d(input, this->kernel_size(), this->options());
  if constexpr (Dims == 3) return max_pool3d(input, this->kernel_size(), this->options());
}

template <int Dims>
ValuesAndIndices MaxPool<Dims>::forward_with_indices(const Tensor& input) const {
  if constexpr (Dims == 1) return max_pool1d_with_indices(input, this->kernel_size(), this->options());
  if constexpr (Dims == 2) return max_pool2d_with_indices(input, this->kernel_size(), this->options());
  if constexpr (Dims == 3) return max_pool3d_with_indices(input, this->kernel_size(), this->options());
}

template <int Dims>
std::string MaxPool<Dims>::extra_repr() const {
  return describe_pool(*this);
}

template <int Dims>
Tensor AvgPool<Dims>::forward(const Tensor& input) const {
  if constexpr (Dims == 1) return avg_pool1d(input, this->kernel_size(), this->options());
  if constexpr (Dims == 2) return avg_pool2d(input, this->kernel_size(), this->options());
  if constexpr (Dims == 3) return avg_pool3d(input, this->kernel_size(), this->options());
}

template <int Dims>
std::string AvgPool<Dims>::extra_repr() const {
  return describe_pool(*this);
}

template <int Dims>
std::string AdaptivePool<Dims>::extra_repr() const {
  return Settings().add("output_size", output_size_).text();
}

template <int Dims>
Tensor AdaptiveMaxPool<Dims>::forward(const Tensor& input) const {
  if constexpr (Dims == 1) return adaptive_max_pool1d(input, this->output_size());
  if constexpr (Dims == 2) return adaptive_max_pool2d(input, this->output_size());
  if constexpr (Dims == 3) return adaptive_max_pool3d(input, this->output_size());
}

template <int Dims>
ValuesAndIndices AdaptiveMaxPool<Dims>::forward_with_indices(const Tensor& input) const {
  if constexpr (Dims == 1) return adaptive_max_pool1d_with_indices(input, this->output_size());
  if constexpr (Dims == 2) return adaptive_max_pool2d_with_indices(input, this->output_size());
  if constexpr (Dims == 3) return adaptive_max_pool3d_with_indices(input, this->output_size());
}

template <int Dims>
Tensor AdaptiveAvgPool<Dims>::forward(const Tensor& input) const {
  if constexpr (Dims == 1) return adaptive_avg_pool1d(input, this->output_size());
  if constexpr (Dims == 2) return adaptive_avg_pool2d(input, this->output_size());
  if constexpr (Dims == 3) return adaptive_avg_pool3d(input, this->output_size());
}

template struct MaxPool<1>;
template struct MaxPool<2>;
template struct MaxPool<3>;
template struct AvgPool<1>;
template struct AvgPool<2>;
template struct AvgPool<3>;
template class AdaptivePool<1>;
template class AdaptivePool<2>;
template class AdaptivePool<3>;
template struct AdaptiveMaxPool<1>;
template struct AdaptiveMaxPool<2>;
template struct AdaptiveMaxPool<3>;
template struct AdaptiveAvgPool<1>;
template struct AdaptiveAvgPool<2>;
template struct AdaptiveAvgPool<3>;

}  // namespace reelgrad::nn
