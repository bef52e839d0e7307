#include "io/src/text.h"

#include <reelgrad/io/printable.h>
#include <utf8proc.h>

#include <algorithm>
#include <cstdlib>
#include <memory>

#include "core/src/check.h"

namespace reelgrad::detail {
namespace {

constexpr std::string_view base64_digits = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

bool is_ascii(std::string_view text) {
  return std::all_of(text.begin(), text.end(), [](unsigned char c) { return c < 128; });
}

const utf8proc_uint8_t* utf8_bytes(std::string_view text) {
  return reinterpret_cast<const utf8proc_uint8_t*>(text.data());
}

/// Takes the first character off `text`. A byte that starts none gives -1.
utf8proc_int32_t take_character(std::string_view& text) {
  utf8proc_int32_t character = -1;
  text.remove_prefix(
      std::max<utf8proc_ssize_t>(utf8proc_iterate(utf8_bytes(text), std::ssize(text), &character), 1));
  return character;
}

std::string mapped_text(std::string_view text, utf8proc_option_t options) {
  utf8proc_uint8_t* result = nullptr;
  const utf8proc_ssize_t size = utf8proc_map(utf8_bytes(text), std::ssize(text), &result, options);
  const std::unique_ptr<void, void (*)(void*)> owner(result, std::free);
  return size < 0 ? std::string(text) : std::string(result, result + size);
}

}  // namespace

std::string valid_utf8(std::string_view text) {
  std::string valid;
  while (!text.empty()) {
    const char* start = text.data();
    valid += take_character(text) < 0 ? "\uFFFD" : std::string_view(start, text.data());
  }
  return valid;
}

void check_class_name(std::string_view name) {
  const std::string valid = valid_utf8(name);
  check(valid == name, "the class name \"{}\" is not UTF-8", valid);
}

std::string composed(std::string_view text) {
  return is_ascii(text) ? std::string(text) : mapped_text(text, UTF8PROC_COMPOSE);
}

std::string case_folded(std::string_view text) {
  if (!is_ascii(text))
    return mapped_text(
        text, static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_COMPAT | UTF8PROC_CASEFOLD));
  std::string folded(text);
  for (char& c : folded) c = static_cast<char>(utf8proc_tolower(c));
  return folded;
}

std::string_view trimmed(std::string_view text) {
  size_t begin = text.size(), end = 0;
  for (std::string_view rest = text; !rest.empty();) {
    const size_t at = text.size() - rest.size();
    const utf8proc_int32_t c = take_character(rest);
    // Zero-width spaces and byte order marks count too.
    const bool space = (c >= '\t' && c <= '\r') || c == 0x200b || c == 0xfeff ||
                       (c > 0 && utf8proc_category(c) == UTF8PROC_CATEGORY_ZS);
    if (!space) begin = std::min(begin, at);
    if (!space) end = text.size() - rest.size();
  }
  return begin < end ? text.substr(begin, end - begin) : std::string_view();
}

std::string to_base64(std::string_view bytes) {
  std::string text;
  for (size_t i = 0; i < bytes.size(); i += 3) {
    const std::string_view group = bytes.substr(i, 3);
    std::uint32_t bits = 0;
    for (size_t k = 0; k < group.size(); ++k) bits |= static_cast<std::uint8_t>(group[k]) << (16 - 8 * k);
    for (size_t k = 0; k < 4; ++k) text += k <= group.size() ? base64_digits[bits >> (18 - 6 * k) & 63] : '=';
  }
  return text;
}

std::string from_base64(std::string_view text) {
  std::string bytes;
  std::uint32_t bits = 0, count = 0;
  for (const char c : text.substr(0, text.find('='))) {
    const size_t digit = base64_digits.find(c);
    check(digit != std::string_view::npos, "it is damaged: it has text that is not in base 64");
    bits = bits << 6 | digit, count += 6;
    if (count >= 8) bytes += static_cast<char>(bits >> (count -= 8));
  }
  return bytes;
}

}  // namespace reelgrad::detail

std::string reelgrad::printable(std::string_view text) {
  std::string shown;
  while (!text.empty()) {
    const char* start = text.data();
    const utf8proc_int32_t c = detail::take_character(text);
    const bool turns = c == 0x61c || c == 0x200e || c == 0x200f || (c >= 0x2028 && c <= 0x202e) ||
                       (c >= 0x2066 && c <= 0x2069);
    if (c < 0) {
      shown += "\uFFFD";
    } else if (turns || (c != '\n' && utf8proc_category(c) == UTF8PROC_CATEGORY_CC)) {
      shown += fmt::format("\\u{:04x}", c);
    } else {
      shown.append(start, text.data());
    }
  }
  return shown;
}
