#pragma once

#include <string>
#include <string_view>

namespace reelgrad::detail {

/// With U+FFFD for each byte that is not UTF-8.
std::string valid_utf8(std::string_view text);

/// Throws unless `name` is UTF-8, as a model file needs it.
void check_class_name(std::string_view name);

/// In Unicode's form NFC, where "é" is one character even if macOS stored it as two. Text that is not UTF-8
/// stays as it is.
std::string composed(std::string_view text);

/// `composed`, and without capitals in any script.
std::string case_folded(std::string_view text);

/// Without the spaces around it, those of other scripts and widths included.
std::string_view trimmed(std::string_view text);

std::string to_base64(std::string_view bytes);
/// Throws for a character that base 64 lacks.
std::string from_base64(std::string_view text);

}  // namespace reelgrad::detail
