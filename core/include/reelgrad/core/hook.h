#pragma once

#include <functional>
#include <utility>

namespace reelgrad {

/// What registering a hook returns. The hook stays until `remove`, whatever becomes of the handle.
class HookHandle {
 public:
  HookHandle() = default;
  explicit HookHandle(std::function<void()> remover) : remover_(std::move(remover)) {}

  /// Does nothing if the hook is gone already.
  void remove() const {
    if (remover_) remover_();
  }

 private:
  std::function<void()> remover_;
};

}  // namespace reelgrad
