#include "io/src/text.h"

#include <utf8proc.h>

#include <algorithm>
#include <cstdlib>
#include <memory>

#include "io/src/json.h"

namespace reelgrad::detail {
namespace {

bool is_ascii(std::string_view text) {
  return std::all_of(text.begin(), text.end(), [](unsigned char c) { return c < 128; });
}

const utf8proc_uint8_t* utf8_bytes(std::string_view text) {
  return reinterpret_cast<const utf8proc_uint8_t*>(text.data());
}

}  // namespace

std::string valid_utf8(std::string_view text) {
  return is_ascii(text) ? std::string(text) : Json::parse(json_text(text)).get<std::string>();
}

std::string composed(std::string_view text) {
  if (is_ascii(text)) return std::string(text);
  utf8proc_uint8_t* result = nullptr;
  const utf8proc_ssize_t size = utf8proc_map(utf8_bytes(text), std::ssize(text), &result, UTF8PROC_COMPOSE);
  const std::unique_ptr<void, void (*)(void*)> owner(result, std::free);
  return size < 0 ? std::string(text) : std::string(result, result + size);
}

std::string_view trimmed(std::string_view text) {
  size_t begin = text.size(), end = 0;
  for (size_t at = 0; at < text.size();) {
    utf8proc_int32_t c = 0;
    const utf8proc_ssize_t size = std::max<utf8proc_ssize_t>(
        utf8proc_iterate(utf8_bytes(text) + at, std::ssize(text.substr(at)), &c), 1);
    // Zero-width spaces and byte order marks count too.
    const bool space = (c >= '\t' && c <= '\r') || c == 0x200b || c == 0xfeff ||
                       (c > 0 && utf8proc_category(c) == UTF8PROC_CATEGORY_ZS);
    if (!space) begin = std::min(begin, at);
    at += size;
    if (!space) end = at;
  }
  return begin < end ? text.substr(begin, end - begin) : std::string_view();
}

}  // namespace reelgrad::detail
