// Groups and splits from tables, for pictures that their folders or masks label.

#include <algorithm>

#include "data/src/label_table.h"
#include "data/src/labelled_pictures.h"

namespace reelgrad::detail {
namespace {

struct SidePicture {
  Split home;        // of the source that has it
  std::string name;  // in that source
  // What the tables say.
  std::optional<Split> split = {};
  std::optional<std::uint64_t> group = {};
  const LabelTable* table = nullptr;
};

/// By their names under the root.
using SidePictures = std::map<std::string, SidePicture>;

std::filesystem::path name_under(const std::filesystem::path& root, const std::filesystem::path& path) {
  return path.lexically_relative(root).lexically_normal();
}

SidePictures pictures_without_table(const std::filesystem::path& root, const Sources& sources) {
  SidePictures pictures;
  for (const auto& entry : sources) {
    const DataSource& source = entry.second;
    const auto add = [&](const std::string& name) {
      pictures.emplace(name_under(root, source.paths[0] / name).string(), SidePicture{entry.first, name});
    };
    if (source.goes_by_folders()) {
      for (const LabelledPicture& picture : pictures_of(source)) add(picture.name);
    } else if (source.kind == DataSource::masks && !source.has_table) {
      for (const std::filesystem::path& name : find_pictures(source.paths[0])) {
        if (source.has(name.string())) add(name.string());
      }
    }
  }
  return pictures;
}

/// Masks have the names of their pictures, so they are left out. Pictures without labels stay in, or the rows
/// about them could be taken for others.
Paths pictures_to_name(const std::filesystem::path& root, const Sources& sources) {
  Paths pictures = find_pictures(root);
  for (const auto& entry : sources) {
    if (entry.second.kind != DataSource::masks) continue;
    const std::string masks = (name_under(root, entry.second.paths[1]) / "").string();
    std::erase_if(pictures, [&](const auto& picture) { return picture.string().starts_with(masks); });
  }
  return pictures;
}

class SideReader {
 public:
  SideReader(const std::filesystem::path& root, Sources sources, SidePictures pictures,
             const DataOptions& options)
      : root_(root),
        options_(options),
        before_(std::move(sources)),
        pictures_(std::move(pictures)),
        index_(pictures_to_name(root, before_), options) {}

  Sources read(const Paths& paths) {
    for (const std::filesystem::path& path : paths) {
      LabelTable table(path, index_, options_, nullptr, LabelTable::beside_labels);
      if (table.has_groups() || table.has_splits() || (table.names_pictures() && split_of_all_rows(table)))
        tables_.push_back(std::move(table));
    }
    for (const LabelTable& table : tables_) {
      const std::optional<Split> home = split_of_table(table.path(), root_), usual = split_of_all_rows(table);
      table.for_each_row([&](const CsvRow& row) {
        const std::optional<Split> split = table.has_splits() ? table.split(row) : usual;
        read_row(table, row, split, split.value_or(home.value_or(Split::train)));
      });
    }
    return tables_.empty() ? before_ : divided_sources();
  }

 private:
  /// "train.csv" often lists all the pictures, so it gives them no split.
  std::optional<Split> split_of_all_rows(const LabelTable& table) const {
    const std::optional<Split> split = split_of_table(table.path(), root_);
    return split == Split::train || options_.labels.split_column == "none" ? std::nullopt : split;
  }

  /// `near` is the split in whose folder to look first.
  void read_row(const LabelTable& table, const CsvRow& row, std::optional<Split> split, Split near) {
    const std::string& file = table.file(row);
    std::vector<size_t> found = index_.find(file, near);
    if (found.empty()) found = index_.find(file, Split::test);  // which a search for training passes over
    if (found.empty()) {
      if (split.value_or(Split::train) != Split::train)
        lost_rows_[table.path()].add({row.number, {file, "p"}});
      return;
    }
    const auto entry = pictures_.find(index_.name(found[0]));
    check_file(found.size() == 1, table.path(),
               "\"{}\" in row {} may be {} or {}; give its folder and extension", file, row.number,
               index_.name(found[0]), index_.name(found.back()));
    if (entry == pictures_.end()) return;
    SidePicture& picture = entry->second;
    const auto take = [&](auto& known, const auto& given, const char* what) {
      if (known && given && known != given) {
        fail_file(table.path(), "row {} puts {} in another {} than a row of {} does", row.number,
                  entry->first, what, picture.table->path().string());
      }
      if (given) known = given;
    };
    take(picture.split, split, "split");
    take(picture.group, table.group(row), "group");
    if (picture.table == nullptr || table.has_groups()) picture.table = &table;
  }

  /// A table may divide the training folder, but not go against the folder of another split.
  Sources divided_sources() {
    Sources sources = before_;
    for (const auto& entry : pictures_) sources.at(entry.second.home).only.emplace();
    bool some_have_no_row = false;
    for (const auto& [path, picture] : pictures_) {
      const Split split = picture.split.value_or(picture.home);
      if (split != picture.home && (picture.home != Split::train || before_.contains(split))) {
        fail_file(picture.table->path(), "puts {} in the {} split, but its folder is that of the {} split",
                  path, to_string(split), to_string(picture.home));
      }
      DataSource& source = sources.try_emplace(split, before_.at(picture.home)).first->second;
      (source.only ? *source.only : source.only.emplace()).insert(picture.name);
      source.has_table = source.has_table || picture.table != nullptr;
      some_have_no_row = some_have_no_row || (picture.table == nullptr && picture.home == Split::train);
      if (!picture.group) continue;
      GroupSource& groups =
          source.groups ? *source.groups : source.groups.emplace(picture.table->group_source());
      groups.of_picture[picture.name] = *picture.group;
    }
    std::erase_if(sources, [](const auto& entry) { return entry.second.only && entry.second.only->empty(); });
    DataSource& first = sources.begin()->second;
    // A misspelt row would leave its picture in training.
    if (some_have_no_row) first.faulty_rows.merge(lost_rows_);
    for (const LabelTable& table : tables_) first.notes.push_back(table.description(first.task));
    return sources;
  }

  const std::filesystem::path& root_;
  const DataOptions& options_;
  const Sources before_;
  SidePictures pictures_;
  const PictureIndex index_;
  std::vector<LabelTable> tables_;
  std::map<std::filesystem::path, CsvTable> lost_rows_;  // as `DataSource::faulty_rows`
};

}  // namespace

bool is_side_table(const std::filesystem::path& root, const std::filesystem::path& path,
                   const DataOptions& options) {
  if (options.earlier_run || !is_folder(root)) return false;
  check_can_read(path, options);
  const LabelTable table(path, PictureIndex(find_pictures(root), options), options, nullptr,
                         options.task == Task::masks ? LabelTable::beside_labels : LabelTable::for_labels);
  return !table.has_labels() && (table.has_groups() || table.has_splits());
}

Sources apply_side_tables(const std::filesystem::path& root, const Paths& tables, Sources sources,
                          const DataOptions& options) {
  const bool wants_splits = options.labels.split_column != "none";
  if (tables.empty() || options.earlier_run || (!wants_splits && !wants_groups(options))) return sources;
  SidePictures pictures = pictures_without_table(root, sources);
  if (pictures.empty()) return sources;
  check_can_read(tables[0], options);
  try {
    return SideReader(root, std::move(sources), std::move(pictures), options).read(tables);
  } catch (const FileError& error) {
    if (wants_groups(options)) throw;
    throw FileError(
        fmt::format("{}. To take the splits from the folders alone, add --split-column none", error.what()));
  }
}

}  // namespace reelgrad::detail
