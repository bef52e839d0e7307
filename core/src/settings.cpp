#include "core/src/settings.h"

#include <fmt/ranges.h>
#include <reelgrad/core/runtime.h>

#include <algorithm>
#include <charconv>
#include <cstdlib>

#include "core/src/check.h"
#include "core/src/threads.h"

namespace reelgrad {
namespace {

std::string_view setting_text(const char* name) {
  const char* text = std::getenv(name);
  return text != nullptr ? text : "";
}

}  // namespace

std::optional<int> detail::word_setting(const char* name, std::span<const std::string_view> words) {
  const std::string_view text = setting_text(name);
  if (text.empty()) return {};
  std::string word(text);
  for (char& c : word) c = c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c;
  if (word == "1" || word == "true" || word == "yes") word = "on";
  if (word == "0" || word == "false" || word == "no") word = "off";
  const auto found = std::ranges::find(words, word);
  if (found == words.end())
    fail("{} is \"{}\", but must be one of {}", name, text, fmt::format("{}", fmt::join(words, ", ")));
  return found - words.begin();
}

bool detail::switch_setting(const char* name, bool if_unset) {
  constexpr std::string_view words[] = {"off", "on"};
  return word_setting(name, words).value_or(if_unset ? 1 : 0) == 1;
}

std::optional<int> num_threads_from_environment() {
  const std::string_view text = setting_text("REELGRAD_NUM_THREADS");
  if (text.empty()) return {};
  int count = 0;
  const bool whole = std::from_chars(text.begin(), text.end(), count).ptr == text.end();
  detail::check(whole && count >= 1 && count <= detail::max_threads,
                "REELGRAD_NUM_THREADS is \"{}\", but must be a number from 1 to {}", text,
                detail::max_threads);
  return count;
}

}  // namespace reelgrad
