#pragma once

// What `log` calls. It names no fmt, as the spdlog behind it may bring a copy of its own that clashes with
// ours.

#include <reelgrad/core/runtime.h>

namespace reelgrad::detail {

bool log_enabled(LogLevel level);
void log_message(LogLevel level, std::string_view message);

}  // namespace reelgrad::detail
