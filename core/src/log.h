#pragma once

#include "core/src/check.h"
#include "core/src/logger.h"

namespace reelgrad::detail {

template <class... Args>
void log(LogLevel level, fmt::string_view format, const Args&... args) {
  if (log_enabled(level)) log_message(level, fmt::vformat(format, fmt::make_format_args(args...)));
}

}  // namespace reelgrad::detail
