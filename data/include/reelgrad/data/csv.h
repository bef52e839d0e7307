#pragma once

// The functions need the optional library reelgrad::images, which links libcsv.

#include <cstdint>
#include <filesystem>
#include <iterator>
#include <string>
#include <string_view>
#include <vector>

namespace reelgrad {

struct CsvRow {
  /// From 1, as a spreadsheet shows it.
  std::int64_t number = 0;
  /// Without the spaces around them, and without empty ones at the end.
  std::vector<std::string> cells;
};

/// Rows that take about as much memory as their text, and are unpacked one at a time.
class CsvTable {
 public:
  class Iterator {
   public:
    explicit Iterator(std::string_view packed) : rest_(packed) { ++*this; }

    /// Valid until the next step.
    const CsvRow& operator*() const { return row_; }
    Iterator& operator++();
    bool operator==(std::default_sentinel_t) const { return row_.cells.empty(); }

   private:
    std::string_view rest_;
    CsvRow row_;
  };

  /// The row has cells, in UTF-8, and a higher number than the last.
  void add(const CsvRow& row);
  Iterator begin() const { return Iterator(packed_); }
  std::default_sentinel_t end() const { return {}; }
  /// The one between the cells in the file.
  char delimiter = ',';

 private:
  std::string packed_;
  std::int64_t last_number_ = 0;
};

/// The rows that are not empty of a UTF-8 file of up to 256 MiB, whose cells are divided by commas,
/// semicolons, tabs or bars.
CsvTable read_csv(const std::filesystem::path& path);

/// A line of UTF-8 with its line break. A cell that a spreadsheet would run as a formula gets a ' before it.
std::string csv_line(const std::vector<std::string>& cells);

}  // namespace reelgrad
