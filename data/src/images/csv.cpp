#include <csv.h>
#include <reelgrad/data/csv.h>

#include <algorithm>
#include <charconv>
#include <exception>
#include <functional>
#include <map>
#include <utility>

#include "io/src/file.h"
#include "io/src/text.h"

namespace reelgrad {
namespace detail {
namespace {

constexpr int64_t max_csv_bytes = 256 << 20;
constexpr size_t max_csv_columns = 16384;  // as in a spreadsheet

class CsvParser {
 public:
  CsvParser(std::string_view text, char delimiter, std::function<void(const CsvRow&)> take_row)
      : take_row_(std::move(take_row)) {
    csv_parser parser = {};
    csv_init(&parser, CSV_REPALL_NL | CSV_STRICT_FINI | CSV_STRICT);
    csv_set_delim(&parser, delimiter);
    csv_set_space_func(&parser, [](unsigned char c) { return static_cast<int>(c == ' '); });
    csv_set_blk_size(&parser, 1 << 16);
    complete = csv_parse(&parser, text.data(), text.size(), on_cell, on_row, this) == text.size() &&
               csv_fini(&parser, on_cell, on_row, this) == 0;
    csv_free(&parser);
    if (error_) std::rethrow_exception(error_);
  }

  CsvRow current = {1, {}};
  /// False if the quotes of the current row are wrong.
  bool complete = false;

 private:
  /// No exception may pass through libcsv.
  template <class Body>
  static void guarded(void* self, const Body& body) {
    auto& parser = *static_cast<CsvParser*>(self);
    try {
      if (!parser.error_) body(parser, parser.current.cells);
    } catch (...) {
      parser.error_ = std::current_exception();
    }
  }

  static void on_cell(void* text, size_t size, void* self) {
    guarded(self, [&](CsvParser&, std::vector<std::string>& cells) {
      if (cells.size() <= max_csv_columns)
        cells.emplace_back(trimmed({static_cast<const char*>(text), size}));
    });
  }

  static void on_row(int ending, void* self) {
    guarded(self, [&](CsvParser& parser, std::vector<std::string>& cells) {
      if (std::exchange(parser.last_ending_, ending) == '\r' && ending == '\n' && cells.empty()) return;
      while (cells.size() <= max_csv_columns && !cells.empty() && cells.back().empty()) cells.pop_back();
      if (!cells.empty()) parser.take_row_(parser.current);
      cells.clear();
      ++parser.current.number;
    });
  }

  std::function<void(const CsvRow&)> take_row_;
  int last_ending_ = 0;
  std::exception_ptr error_;
};

/// The one that divides the most of the first rows into the same number of cells.
char find_delimiter(std::string_view text) {
  char best = ',';
  int64_t most = 0;
  for (const char delimiter : {'\t', ';', ',', '|'}) {
    std::map<size_t, int64_t> rows_of_width;
    const CsvParser parser(text.substr(0, 1 << 16), delimiter, [&](const CsvRow& row) {
      if (row.cells.size() < 2 || ++rows_of_width[row.cells.size()] <= most) return;
      best = delimiter;
      most = rows_of_width[row.cells.size()];
    });
  }
  return best;
}

bool would_run_as_formula(const std::string& cell) {
  double value = 0;
  const char* const end = cell.data() + cell.size();
  const bool number =
      cell.find_first_of("0123456789.") == 1 && std::from_chars(cell.data() + 1, end, value).ptr == end;
  const std::string_view start = trimmed(cell).substr(0, 1);
  return start == "=" || start == "@" || ((start == "+" || start == "-") && !number);
}

}  // namespace
}  // namespace detail

CsvTable read_csv(const std::filesystem::path& path) {
  const detail::InputFile file(path);
  detail::check_file(file.size() <= detail::max_csv_bytes, path, "has {} bytes, and the limit is {}",
                     file.size(), detail::max_csv_bytes);
  const std::string bytes = file.read(0, file.size());
  detail::check_file(bytes.find('\0') == std::string::npos, path,
                     "is not UTF-8 text, but perhaps UTF-16 or a workbook; save it as \"CSV UTF-8\"");
  const std::string_view text = std::string_view(bytes).substr(bytes.starts_with("\xef\xbb\xbf") ? 3 : 0);
  CsvTable table;
  table.delimiter = detail::find_delimiter(text);
  const detail::CsvParser parser(text, table.delimiter, [&](const CsvRow& row) {
    detail::check_file(row.cells.size() <= detail::max_csv_columns, path, "row {} has more than {} cells",
                       row.number, detail::max_csv_columns);
    for (const std::string& cell : row.cells) {
      const std::string valid = detail::valid_utf8(cell);
      detail::check_file(valid == cell, path,
                         "\"{:.60}\" in row {} is not UTF-8; save the file as \"CSV UTF-8\"", valid,
                         row.number);
    }
    table.add(row);
  });
  detail::check_file(parser.complete, path,
                     "row {} has a stray quote; put the cell in quotes, and double those inside it",
                     parser.current.number);
  return table;
}

std::string csv_line(const std::vector<std::string>& cells) {
  std::string line;
  for (const std::string& cell : cells) {
    if (&cell != cells.data()) line += ',';
    const std::string text = (detail::would_run_as_formula(cell) ? "'" : "") + detail::valid_utf8(cell);
    if (text.find_first_of(",;\"\t\r\n") == std::string::npos && detail::trimmed(text) == text) {
      line += text;
      continue;
    }
    std::string quoted(2 * text.size() + 2, '\0');
    line.append(quoted, 0, csv_write(quoted.data(), quoted.size(), text.data(), text.size()));
  }
  return line + '\n';
}

}  // namespace reelgrad
