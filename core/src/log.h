#pragma once

#include <reelgrad/core/runtime.h>

#include "core/src/check.h"

namespace reelgrad::detail {

bool log_enabled(LogLevel level);
void log_message(LogLevel level, std::string_view message);

template <class... Args>
void log(LogLevel level, fmt::string_view format, const Args&... args) {
  if (log_enabled(level)) log_message(level, fmt::vformat(format, fmt::make_format_args(args...)));
}

}  // namespace reelgrad::detail
