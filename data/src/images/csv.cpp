#include <csv.h>
#include <reelgrad/data/csv.h>

#include <algorithm>
#include <exception>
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
  CsvParser(std::string_view text, char delimiter) {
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

  std::vector<CsvRow> rows;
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
      if (!cells.empty()) parser.rows.push_back({parser.current.number, std::exchange(cells, {})});
      ++parser.current.number;
    });
  }

  int last_ending_ = 0;
  std::exception_ptr error_;
};

/// The one that divides the most of the first rows into the same number of cells.
char find_delimiter(std::string_view text) {
  char best = ',';
  int64_t most = 0;
  for (const char delimiter : {'\t', ';', ',', '|'}) {
    std::map<size_t, int64_t> rows_of_width;
    for (const CsvRow& row : CsvParser(text.substr(0, 1 << 16), delimiter).rows) {
      if (row.cells.size() < 2 || ++rows_of_width[row.cells.size()] <= most) continue;
      best = delimiter;
      most = rows_of_width[row.cells.size()];
    }
  }
  return best;
}

bool would_run_as_formula(const std::string& cell) {
  const bool number = cell.size() > 1 && cell.find_first_not_of("0123456789.", 1) == std::string::npos;
  const std::string_view start = trimmed(cell).substr(0, 1);
  return start == "=" || start == "@" || ((start == "+" || start == "-") && !number);
}

}  // namespace
}  // namespace detail

std::vector<CsvRow> read_csv(const std::filesystem::path& path) {
  const detail::InputFile file(path);
  detail::check_file(file.size() <= detail::max_csv_bytes, path, "has {} bytes, and the limit is {}",
                     file.size(), detail::max_csv_bytes);
  const std::string bytes = file.read(0, file.size());
  detail::check_file(bytes.find('\0') == std::string::npos, path,
                     "is not UTF-8 text, but perhaps UTF-16 or a workbook; save it as \"CSV UTF-8\"");
  const std::string_view text = std::string_view(bytes).substr(bytes.starts_with("\xef\xbb\xbf") ? 3 : 0);
  detail::CsvParser parser(text, detail::find_delimiter(text));
  detail::check_file(parser.complete, path,
                     "row {} has a stray quote; put the cell in quotes, and double those inside it",
                     parser.current.number);
  for (const CsvRow& row : parser.rows) {
    detail::check_file(row.cells.size() <= detail::max_csv_columns, path, "row {} has more than {} cells",
                       row.number, detail::max_csv_columns);
    for (const std::string& cell : row.cells) {
      const std::string valid = detail::valid_utf8(cell);
      detail::check_file(valid == cell, path,
                         "\"{:.60}\" in row {} is not UTF-8; save the file as \"CSV UTF-8\"", valid,
                         row.number);
    }
  }
  return std::move(parser.rows);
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
