#pragma once

// What the text in a table's cell means.

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace reelgrad::detail {

/// Whether it is empty, or what pandas, R, databases and spreadsheets write for a missing value.
bool is_missing(std::string_view cell);

/// "1001" for "1001.0" or "1001,00". Anything else stays as it is.
std::string without_zero_decimals(std::string text);

/// The same for all spellings of a name: "Cat" and "cat.", or "1" and "1.0".
std::string name_key(std::string_view name);

/// For 0 and 1, however they are written. An empty cell is false.
std::optional<bool> truth_of(const std::string& cell);

/// A finite number whose decimals follow `mark`, a point or a comma. Its thousands may be set apart by the
/// other, a space or an apostrophe.
std::optional<double> number_in(std::string_view cell, char mark);
/// With either mark, and a point where both fit.
std::optional<double> number_in(std::string_view cell);

/// Whether it is written as a list in Python or JSON, or as Label Studio writes several choices.
bool is_bracketed_list(std::string_view cell);
/// The parts of a list that are not empty, without its brackets and quotes.
std::vector<std::string> list_in(std::string_view cell, char separator);

}  // namespace reelgrad::detail
