#include <reelgrad/nn/sequential.h>

#include "core/src/check.h"

namespace reelgrad::nn {

Sequential& Sequential::append(const AnyModule& layer) {
  register_module(std::to_string(size()), layer);
  return *this;
}

Module& Sequential::operator[](std::int64_t index) const {
  detail::check(index >= -size() && index < size(), "Sequential: index {} is out of range for {} layers",
                index, size());
  return *named_children()[index < 0 ? index + size() : index].second;
}

Tensor Sequential::forward(const Tensor& input) const {
  Tensor x = input;
  for (const auto& child : named_children()) x = (*child.second)(x);
  return x;
}

}  // namespace reelgrad::nn
