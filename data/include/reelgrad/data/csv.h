#pragma once

// The functions need the optional library reelgrad::images, which links libcsv.

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

namespace reelgrad {

struct CsvRow {
  /// From 1, as a spreadsheet shows it.
  std::int64_t number = 0;
  /// Without the spaces around them, and without empty ones at the end.
  std::vector<std::string> cells;
};

/// The rows that are not empty of a UTF-8 file of up to 256 MiB, whose cells are divided by commas,
/// semicolons, tabs or bars.
std::vector<CsvRow> read_csv(const std::filesystem::path& path);

/// A line of UTF-8 with its line break. A cell that a spreadsheet would run as a formula gets a ' before it.
std::string csv_line(const std::vector<std::string>& cells);

}  // namespace reelgrad
