#pragma once

// The REELGRAD_* environment variables. Case does not matter, one that is empty counts as unset, and a bad
// value throws an `ArgumentError`.

#include <optional>
#include <span>
#include <string_view>

namespace reelgrad::detail {

/// The position in `words` of the variable's value. 1, true and yes spell "on"; 0, false and no, "off".
std::optional<int> word_setting(const char* name, std::span<const std::string_view> words);
bool switch_setting(const char* name, bool if_unset);

}  // namespace reelgrad::detail
