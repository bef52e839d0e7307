#pragma once

#include <string>
#include <string_view>

namespace reelgrad {

/// Text that cannot steer a terminal: control characters but the line break, and those that change the
/// direction of writing, are spelt as \uXXXX. JSON keeps its meaning.
std::string printable(std::string_view text);

}  // namespace reelgrad
