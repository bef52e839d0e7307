#include "data/src/cells.h"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "data/src/data_sources.h"
#include "io/src/text.h"

namespace reelgrad::detail {
namespace {

constexpr std::string_view decimal_digits = "0123456789";

size_t leading_digits(std::string_view text) {
  return std::min(text.find_first_not_of(decimal_digits), text.size());
}

bool take_prefix(std::string_view& text, std::string_view prefix) {
  const bool found = text.starts_with(prefix);
  if (found) text.remove_prefix(prefix.size());
  return found;
}

/// With one plain space for each run of spaces, no-break ones included.
std::string with_plain_spaces(std::string_view text) {
  std::string plain;
  while (!text.empty()) {
    if (take_prefix(text, " ") || take_prefix(text, "\u00a0") || take_prefix(text, "\u202f")) {
      if (!plain.ends_with(' ')) plain += ' ';
    } else {
      plain += text[0];
      text.remove_prefix(1);
    }
  }
  return plain;
}

}  // namespace

bool is_missing(std::string_view cell) {
  return is_one_of(cell, {"", "NaN", "nan", "NAN", "NA", "N/A", "n/a", "<NA>", "NULL", "null", "\\N", "#N/A",
                          "#NV", "#VALUE!", "#DIV/0!", "#REF!", "#NAME?", "#NUM!", "#NULL!"});
}

std::string without_zero_decimals(std::string text) {
  const size_t sign = text.starts_with('-') ? 1 : 0, mark = text.find_first_not_of(decimal_digits, sign);
  if (mark > sign && mark < text.size() - 1 && mark != text.npos &&
      (text[mark] == '.' || text[mark] == ',') && text.find_first_not_of('0', mark + 1) == text.npos) {
    text.resize(mark);
  }
  return text;
}

std::string name_key(std::string_view name) {
  std::string key = without_zero_decimals(with_plain_spaces(case_folded(name)));
  if (key.size() > 1 && key.ends_with('.')) key.pop_back();
  return key;
}

std::optional<bool> truth_of(const std::string& cell) {
  const std::string text = without_zero_decimals(lower_case(cell));
  if (is_one_of(text, {"1", "true", "yes"})) return true;
  if (is_one_of(text, {"0", "false", "no", ""})) return false;
  return {};
}

std::optional<double> number_in(std::string_view cell, char mark) {
  const std::string spaced = with_plain_spaces(cell);
  std::string_view rest = spaced;
  const bool negative = take_prefix(rest, "-") || take_prefix(rest, "\u2212");
  if (!negative) take_prefix(rest, "+");
  std::string plain(rest.substr(0, leading_digits(rest)));
  rest.remove_prefix(plain.size());
  if (plain.empty() && !rest.starts_with(mark)) return {};
  const bool may_group = !plain.empty() && plain.size() <= 3 && plain[0] != '0';
  for (const std::string_view gap : {mark == '.' ? "," : ".", " ", "'", "\u2019"}) {
    while (may_group && rest.starts_with(gap) && leading_digits(rest.substr(gap.size())) == 3) {
      plain += rest.substr(gap.size(), 3);
      rest.remove_prefix(gap.size() + 3);
    }
  }
  if (take_prefix(rest, {&mark, 1})) plain += '.';
  if (rest.find('.') != rest.npos) return {};
  plain += rest;
  double value = 0;
  const std::from_chars_result read = std::from_chars(plain.data(), plain.data() + plain.size(), value);
  if (read.ec != std::errc() || read.ptr != plain.data() + plain.size()) return {};
  return negative ? -value : value;
}

std::optional<double> number_in(std::string_view cell) {
  const std::optional<double> with_point = number_in(cell, '.');
  return with_point ? with_point : number_in(cell, ',');
}

bool is_bracketed_list(std::string_view cell) {
  return (cell.starts_with('[') && cell.ends_with(']')) ||
         (cell.starts_with("{\"choices\"") && cell.ends_with("]}") && cell.find('[') != cell.npos);
}

std::vector<std::string> list_in(std::string_view cell, char separator) {
  const bool bracketed = is_bracketed_list(cell);
  if (bracketed) {
    cell = cell.substr(0, cell.rfind(']')).substr(cell.find('[') + 1);
    separator = cell.find_first_of(",'\"") == cell.npos ? ' ' : ',';
  }
  const std::string text = with_plain_spaces(cell);
  std::vector<std::string> parts;
  for (size_t begin = 0, end = 0; begin < text.size(); begin = end + 1) {
    end = std::min(text.find(separator, begin), text.size());
    std::string_view part = trimmed(std::string_view(text).substr(begin, end - begin));
    if (bracketed && part.size() > 1 && (part[0] == '\'' || part[0] == '"') && part.back() == part[0])
      part = part.substr(1, part.size() - 2);
    if (!part.empty()) parts.emplace_back(part);
  }
  return parts;
}

}  // namespace reelgrad::detail
