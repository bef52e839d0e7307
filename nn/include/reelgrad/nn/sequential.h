#pragma once

#include <reelgrad/nn/module.h>

namespace reelgrad::nn {

/// Runs its children in order. Children are named "0", "1" and so on, unless added with `register_module`.
class Sequential : public Module {
 public:
  Sequential() = default;
  /// From temporary modules or `shared_ptr`s to modules. A lone `Sequential` is moved, not nested.
  template <std::convertible_to<AnyModule>... Layers>
  explicit Sequential(Layers... layers) {
    (append(std::move(layers)), ...);
  }

  Sequential& append(const AnyModule& layer);

  std::int64_t size() const { return std::ssize(named_children()); }
  /// A negative index counts from the last.
  Module& operator[](std::int64_t index) const;

  Tensor forward(const Tensor& input) const override;
};

}  // namespace reelgrad::nn
