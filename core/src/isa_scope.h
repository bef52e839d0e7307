#pragma once

#include <reelgrad/core/runtime.h>

#include <optional>

namespace reelgrad::detail {

/// Makes `isa` the active instruction set of this thread, for work that an op left for later.
class IsaScope {
 public:
  explicit IsaScope(Isa isa);
  ~IsaScope();
  IsaScope(const IsaScope&) = delete;
  IsaScope& operator=(const IsaScope&) = delete;

 private:
  std::optional<Isa> outer_;
};

}  // namespace reelgrad::detail
