#include <reelgrad/nn/sequential.h>

#include "core/src/check.h"

namespace reelgrad::nn {

ModuleList& ModuleList::append(const AnyModule& module) {
  register_module(std::to_string(size()), module);
  return *this;
}

Module& ModuleList::operator[](std::int64_t index) const {
  if (index < -size() || index >= size())
    detail::fail("{}: index {} is out of range for {} layers", name(), index, size());
  return *named_children()[index < 0 ? index + size() : index].second;
}

Tensor Sequential::forward(const Tensor& input) const {
  Tensor x = input;
  for (const auto& child : named_children()) x = (*child.second)(x);
  return x;
}

}  // namespace reelgrad::nn
