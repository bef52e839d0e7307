#pragma once

#include <nlohmann/json.hpp>
#include <string_view>

#include "io/src/file.h"

namespace reelgrad::detail {

using Json = nlohmann::json;

/// Parses `text`, the part of a file called `what`. Deep nesting is refused, as copying it would recurse.
inline Json parse_json(std::string_view text, const std::filesystem::path& path, std::string_view what) {
  constexpr int max_depth = 16;
  int depth = 0;
  bool in_string = false;
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (c == '\\') ++i;
    if (c == '"') in_string = !in_string;
    if (!in_string) depth += static_cast<int>(c == '[' || c == '{') - static_cast<int>(c == ']' || c == '}');
    check_file(depth <= max_depth, path, "{} is nested more than {} deep", what, max_depth);
  }
  try {
    return Json::parse(text);
  } catch (const Json::exception& error) {
    fail_file(path, "{} is not valid JSON: {:.200}", what, error.what());
  }
}

/// JSON text, with U+FFFD for the bytes of strings that are not UTF-8.
inline std::string json_text(const Json& value) {
  return value.dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace reelgrad::detail
