#pragma once

#include <reelgrad/nn/module.h>

namespace reelgrad::nn {

/// Holds modules under the names "0", "1" and so on, for a `forward` of your own to call.
class ModuleList : public Module {
 public:
  ModuleList() = default;
  /// From temporary modules or `shared_ptr`s to modules.
  template <std::convertible_to<AnyModule>... Modules>
  explicit ModuleList(Modules... modules) {
    (append(std::move(modules)), ...);
  }

  ModuleList& append(const AnyModule& module);

  std::int64_t size() const { return std::ssize(named_children()); }
  /// A negative index counts from the last.
  Module& operator[](std::int64_t index) const;

  struct Iterator {
    const ModuleList* list;
    std::int64_t index;

    Module& operator*() const { return (*list)[index]; }
    void operator++() { ++index; }
    bool operator==(const Iterator&) const = default;
  };
  Iterator begin() const { return {this, 0}; }
  Iterator end() const { return {this, size()}; }
};

/// Runs its children in order. They are named "0", "1" and so on, unless added with `register_module`.
class Sequential : public ModuleList {
 public:
  Sequential() = default;
  /// From temporary modules or `shared_ptr`s to modules. A lone `Sequential` is moved, not nested.
  template <std::convertible_to<AnyModule>... Layers>
  explicit Sequential(Layers... layers) {
    (append(std::move(layers)), ...);
  }

  // NOLINTNEXTLINE(bugprone-derived-method-shadowing-base-method): a chain of calls keeps its type
  Sequential& append(const AnyModule& layer) { return static_cast<Sequential&>(ModuleList::append(layer)); }

  Tensor forward(const Tensor& input) const override;
};

}  // namespace reelgrad::nn
