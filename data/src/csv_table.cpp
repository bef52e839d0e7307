#include <reelgrad/data/csv.h>

#include "core/src/check.h"

namespace reelgrad {
namespace {

// Bytes that UTF-8 never has. An empty row is its end alone.
constexpr char cell_end = '\xfe', row_end = '\xff';

}  // namespace

void CsvTable::add(const CsvRow& row) {
  detail::check(row.number > last_number_ && !row.cells.empty(),
                "CsvTable: row {} needs cells, and a number above {}", row.number, last_number_);
  packed_.append(row.number - last_number_ - 1, row_end);
  last_number_ = row.number;
  for (const std::string& cell : row.cells) packed_.append(cell).push_back(cell_end);
  packed_.back() = row_end;
}

CsvTable::Iterator& CsvTable::Iterator::operator++() {
  row_.cells.clear();
  for (++row_.number; rest_.starts_with(row_end); rest_.remove_prefix(1)) ++row_.number;
  for (bool more = !rest_.empty(); more;) {
    size_t end = 0;
    while (rest_[end] != cell_end && rest_[end] != row_end) ++end;
    row_.cells.emplace_back(rest_.substr(0, end));
    more = rest_[end] == cell_end;
    rest_.remove_prefix(end + 1);
  }
  return *this;
}

}  // namespace reelgrad
