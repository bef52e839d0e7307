#pragma once

#include <functional>

namespace reelgrad::testing {

/// Runs `body` with the calling thread's `operator new` failing from its call number `first` on, counted from
/// 0. Returns whether it came to that.
bool with_new_failing_from(long first, const std::function<void()>& body);

}  // namespace reelgrad::testing
