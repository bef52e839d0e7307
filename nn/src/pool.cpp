#include <reelgrad/nn/pool.h>

#include "nn/src/settings.h"

namespace reelgrad::nn {
namespace {

template <class Size, class Options>
std::string describe_pool(const WindowPool<Size, Options>& pool) {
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

template <class Size>
std::string describe_pool(const AdaptivePool<Size>& pool) {
  return Settings().add("output_size", pool.output_size()).text();
}

}  // namespace

Tensor MaxPool1d::forward(const Tensor& input) const { return max_pool1d(input, kernel_size(), options()); }
ValuesAndIndices MaxPool1d::forward_with_indices(const Tensor& input) const {
  return max_pool1d_with_indices(input, kernel_size(), options());
}
std::string MaxPool1d::extra_repr() const { return describe_pool(*this); }

Tensor MaxPool2d::forward(const Tensor& input) const { return max_pool2d(input, kernel_size(), options()); }
ValuesAndIndices MaxPool2d::forward_with_indices(const Tensor& input) const {
  return max_pool2d_with_indices(input, kernel_size(), options());
}
std::string MaxPool2d::extra_repr() const { return describe_pool(*this); }

Tensor MaxPool3d::forward(const Tensor& input) const { return max_pool3d(input, kernel_size(), options()); }
ValuesAndIndices MaxPool3d::forward_with_indices(const Tensor& input) const {
  return max_pool3d_with_indices(input, kernel_size(), options());
}
std::string MaxPool3d::extra_repr() const { return describe_pool(*this); }

Tensor AvgPool1d::forward(const Tensor& input) const { return avg_pool1d(input, kernel_size(), options()); }
std::string AvgPool1d::extra_repr() const { return describe_pool(*this); }

Tensor AvgPool2d::forward(const Tensor& input) const { return avg_pool2d(input, kernel_size(), options()); }
std::string AvgPool2d::extra_repr() const { return describe_pool(*this); }

Tensor AvgPool3d::forward(const Tensor& input) const { return avg_pool3d(input, kernel_size(), options()); }
std::string AvgPool3d::extra_repr() const { return describe_pool(*this); }

Tensor AdaptiveMaxPool1d::forward(const Tensor& input) const {
  return adaptive_max_pool1d(input, output_size());
}
ValuesAndIndices AdaptiveMaxPool1d::forward_with_indices(const Tensor& input) const {
  return adaptive_max_pool1d_with_indices(input, output_size());
}
std::string AdaptiveMaxPool1d::extra_repr() const { return describe_pool(*this); }

Tensor AdaptiveMaxPool2d::forward(const Tensor& input) const {
  return adaptive_max_pool2d(input, output_size());
}
ValuesAndIndices AdaptiveMaxPool2d::forward_with_indices(const Tensor& input) const {
  return adaptive_max_pool2d_with_indices(input, output_size());
}
std::string AdaptiveMaxPool2d::extra_repr() const { return describe_pool(*this); }

Tensor AdaptiveMaxPool3d::forward(const Tensor& input) const {
  return adaptive_max_pool3d(input, output_size());
}
ValuesAndIndices AdaptiveMaxPool3d::forward_with_indices(const Tensor& input) const {
  return adaptive_max_pool3d_with_indices(input, output_size());
}
std::string AdaptiveMaxPool3d::extra_repr() const { return describe_pool(*this); }

Tensor AdaptiveAvgPool1d::forward(const Tensor& input) const {
  return adaptive_avg_pool1d(input, output_size());
}
std::string AdaptiveAvgPool1d::extra_repr() const { return describe_pool(*this); }

Tensor AdaptiveAvgPool2d::forward(const Tensor& input) const {
  return adaptive_avg_pool2d(input, output_size());
}
std::string AdaptiveAvgPool2d::extra_repr() const { return describe_pool(*this); }

Tensor AdaptiveAvgPool3d::forward(const Tensor& input) const {
  return adaptive_avg_pool3d(input, output_size());
}
std::string AdaptiveAvgPool3d::extra_repr() const { return describe_pool(*this); }

}  // namespace reelgrad::nn
