#pragma once

// The kinds of data on disk, and how a path leads to them.

#include <reelgrad/data/data_files.h>

#include <map>
#include <unordered_map>
#include <unordered_set>

#include "data/src/array_file.h"

namespace reelgrad::detail {

using Paths = std::vector<std::filesystem::path>;

struct LabelledPicture {
  std::string name;  // under the root
  /// Its class, or its tags.
  std::vector<std::string> classes = {};
  std::vector<double> values = {};
  std::optional<std::uint64_t> group = {};
};

/// Where the groups of a source's pictures come from.
struct GroupSource {
  std::filesystem::path table;
  /// Of its column. Empty without a header.
  std::string title;
  /// By the pictures' names, unless they are listed with their groups.
  std::unordered_map<std::string, std::uint64_t> of_picture = {};
};

/// A table that has given a source labels, groups or splits.
struct UsedTable {
  std::filesystem::path path;
  /// Its columns, as a message lists them.
  std::string titles;
  bool has_splits = false;

  [[noreturn]] void fail_for_lack_of(const std::string& column) const {
    fail_file(path, "has no single column \"{}\"; name one of {}, or give its number", column, titles);
  }
};

struct DataSource {
  enum Kind { arrays, cifar, class_folders, listed_pictures, masks };

  Kind kind = arrays;
  /// The images and the labels; the batches; the root of the pictures; or the folders of the images and of
  /// the masks. An array in an archive is "ARCHIVE.npz/NAME.npy".
  Paths paths = {};
  /// The task that a table or the name of an array gives.
  Task task = Task::classes;

  // These two are for listed pictures.
  std::vector<LabelledPicture> pictures = {};
  /// The tags or values, if each has a column.
  std::vector<std::string> columns = {};

  // These are for class folders and masks too.
  /// Why others were not listed.
  std::vector<FileError> faults = {};
  /// The same for each table's rows, which may be millions: the picture's name, and the initial of what the
  /// row lacks, its picture, label or group.
  std::map<std::filesystem::path, CsvTable> faulty_rows = {};
  std::vector<UsedTable> tables = {};
  /// How the tables were understood.
  std::vector<std::string> notes = {};
  std::optional<GroupSource> groups = {};
  /// The names of its pictures, where others in its folder are masks or of other splits.
  std::optional<std::unordered_set<std::string>> only = {};

  /// Whether the pictures' folders are their classes, and no table has been read for it.
  bool goes_by_folders() const {
    return (kind == class_folders || kind == listed_pictures) && tables.empty();
  }
  bool has(const std::string& picture) const { return !only || only->contains(picture); }
};
using Sources = std::map<Split, DataSource>;

/// Whether the column of the pictures or of the splits is named.
inline bool names_columns(const DataOptions& options) {
  return !(options.labels.file_column + options.labels.split_column).empty();
}
/// Whether a column of groups is named, or the model has trained on groups.
inline bool wants_groups(const DataOptions& options) {
  const std::string& column = options.labels.group_column;
  return column.empty() ? !options.history.groups.titles.empty() : column != "none";
}
/// Whether the data must have groups.
inline bool names_groups(const DataOptions& options) {
  return wants_groups(options) && !options.labels.group_column.empty();
}

/// Never empty.
Sources find_sources(const std::filesystem::path& path, const DataOptions& options);
/// Empty unless folders of images lie beside folders of masks, or pictures beside their masks.
Sources find_mask_sources(const std::filesystem::path& folder);
/// Throws if masks lie beside their pictures in several folders.
void check_masks_are_in_no_classes(const DataSource& source);
/// For class folders that hold their pictures' masks too.
void leave_out_masks(DataSource& source);
/// Empty unless each class's folder holds folders for the splits.
Sources find_splits_within_classes(const std::filesystem::path& folder);

/// In lower case.
std::vector<std::string> words_in_name(const std::filesystem::path& path);
/// From a word in lower case.
std::optional<Split> split_named(std::string_view word);
std::optional<Split> split_in_name(const std::filesystem::path& path);

/// What a folder holds, sorted, without hidden files, those that desktops leave behind, a run's metrics and
/// folders of predictions.
Paths list_folder(const std::filesystem::path& folder);
/// The same without its folders.
Paths files_in(const std::filesystem::path& folder);
/// Not counting those in its folders.
bool holds_pictures(const std::filesystem::path& folder);
using FileTest = bool (*)(const std::filesystem::path&);
/// Those at any depth, by their names under the folder.
Paths find_files(const std::filesystem::path& folder, FileTest is_wanted);
/// Whether `predict` wrote it.
bool is_table_of_predictions(const std::filesystem::path& file);
/// Whether it is a run's table of metrics, or a folder that `predict` wrote.
bool is_own_output(const std::filesystem::directory_entry& entry);
/// Whether its extension or its content says so.
bool is_picture(const std::filesystem::path& file);
bool has_picture_extension(const std::filesystem::path& file);
bool is_table(const std::filesystem::path& file);
bool is_npz(const std::filesystem::path& file);
bool is_folder(const std::filesystem::path& path);
std::string lower_case(std::string text);
bool is_one_of(std::string_view word, std::initializer_list<std::string_view> choices);

Dataset marked_part(const Dataset& dataset, const std::vector<bool>& marks);
/// `stratified_split` as versions 0.1 and 0.2 drew it, with no regard to copies.
TrainingData earlier_split(const Dataset& dataset, double fraction, std::uint64_t seed);

/// The same on every machine.
std::uint64_t hash_of_text(std::string_view text);
std::uint64_t hash_of_file(const std::filesystem::path& path);

DatasetParts open_cifar(const Paths& batches);
/// Those of class folders or of a list.
std::vector<LabelledPicture> pictures_of(const DataSource& source);
// These take what they keep in memory from `options.cache_bytes`.
DatasetParts open_pictures(const DataSource& source, DataOptions& options);
DatasetParts open_masks(const DataSource& source, DataOptions& options);

}  // namespace reelgrad::detail
