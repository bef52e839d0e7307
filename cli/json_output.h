#pragma once

#include <reelgrad/io/printable.h>

#include <nlohmann/json.hpp>

namespace reelgrad::cli {

using Json = nlohmann::ordered_json;

/// File names need not be UTF-8.
inline std::string json_text(const Json& value) {
  return printable(value.dump(2, ' ', false, Json::error_handler_t::replace));
}

}  // namespace reelgrad::cli
