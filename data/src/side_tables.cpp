// Groups and splits from tables, for pictures that have their labels from elsewhere.

#include <algorithm>
#include <set>

#include "data/src/label_table.h"
#include "data/src/labelled_pictures.h"
#include "data/src/split_lists.h"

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

SidePictures pictures_of_sources(const std::filesystem::path& root, const Sources& sources) {
  SidePictures pictures;
  for (const auto& entry : sources) {
    const DataSource& source = entry.second;
    const auto add = [&](const std::string& name) {
      pictures.emplace(name_under(root, source.paths[0] / name).string(), SidePicture{entry.first, name});
    };
    if (source.kind == DataSource::class_folders || source.kind == DataSource::listed_pictures) {
      for (const LabelledPicture& picture : pictures_of(source)) add(picture.name);
    } else if (source.kind == DataSource::masks) {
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
    const DataSource& source = entry.second;
    if (source.kind != DataSource::masks) continue;
    const std::filesystem::path masks = name_under(root, source.paths[1]);
    std::erase_if(pictures, [&](const std::filesystem::path& picture) {
      const std::filesystem::path name = picture.lexically_relative(masks);
      return *name.begin() != ".." && (source.paths[0] != source.paths[1] || !source.has(name.string()));
    });
  }
  return pictures;
}

bool lack_groups(const Sources& sources, const DataOptions& options) {
  return wants_groups(options) &&
         std::ranges::any_of(sources, [](const auto& entry) { return !entry.second.groups; });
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
    for (const std::filesystem::path& path : paths) open(path);
    for (const LabelTable& table : tables_) {
      const std::optional<Split> home = split_of_table(table.path(), root_), usual = split_of_all_rows(table);
      table.for_each_row([&](const CsvRow& row) {
        const std::optional<Split> split = table.has_splits() ? table.split(row) : usual;
        read_row(table, row, split, split.value_or(home.value_or(Split::train)));
      });
      if (!used_.contains(&table)) lost_rows_.erase(table.path());
    }
    check_lists();
    Sources sources = used_.empty() ? before_ : divided_sources();
    if (unread_ && lack_groups(sources, options_)) throw FileError(*unread_);
    return sources;
  }

 private:
  bool wants_splits() const { return options_.labels.split_column != "none"; }

  /// A word in the name of any other table, such as "test_errors.csv", makes no split.
  std::optional<Split> split_of_all_rows(const LabelTable& table) const {
    const bool is_list =
        is_split_list(table.path()) || table.has_groups() || table.path() == options_.labels.file;
    return wants_splits() && is_list && !table.has_splits() ? split_of_list(table.path(), root_)
                                                            : std::nullopt;
  }

  /// Keeps the table if it has something to add. One that cannot be understood matters only if it may have.
  void open(const std::filesystem::path& path) {
    DataOptions options = options_;
    options.read_csv = [&](const std::filesystem::path& list) { return read_list(list, index_, options_); };
    std::optional<LabelTable> table;
    try {
      table.emplace(path, index_, options, nullptr, LabelTable::beside_labels);
    } catch (const FileError& error) {
      if (wants_splits() && mentions_splits(path, options_)) throw;
      unread_ = error;
      return;
    }
    const std::optional<Split> split = split_of_all_rows(*table);
    if (table->names_pictures()) {
      if (table->has_groups() || table->has_splits() || split) tables_.push_back(std::move(*table));
      return;
    }
    bool gives_splits = table->has_splits();
    if (split == Split::validation) {  // a list of test pictures often comes without them
      table->for_each_row(
          [&](const CsvRow& row) { gives_splits = gives_splits || has_picture_extension(row.cells[0]); });
    }
    check_file(!gives_splits || before_.size() > 1 || !before_.contains(Split::train), path,
               "gives splits, but no column names pictures that are there");
  }

  /// Training and test pictures may be numbered alike.
  void check_is_test_picture(const LabelTable& table, const std::string& file, size_t picture,
                             Split home) const {
    const bool has_its_folder = file.find('/') != file.npos && index_.name(picture).find(file) != file.npos;
    const bool is_for_training = index_.split(picture) == Split::train ||
                                 std::ranges::any_of(before_.at(home).tables, [&](const UsedTable& used) {
                                   return split_of_table(used.path, root_) == Split::train;
                                 });
    check_file(has_its_folder || !is_for_training, table.path(),
               "names {}, but may mean a test picture of the same name that is not there",
               index_.name(picture));
  }

  void check_lists() const {
    std::map<std::optional<Split>, const LabelTable*> firsts;
    for (const auto& [table, pictures] : moved_) {
      check_file(
          split_of_all_rows(*table) != Split::validation || 4 * pictures.size() <= 3 * pictures_.size(),
          table->path(),
          "lists {} of the {} pictures, so they may be the valid ones rather than a split. If they are one, "
          "give them a column of splits",
          pictures.size(), pictures_.size());
      const LabelTable* const first = firsts.try_emplace(split_of_all_rows(*table), table).first->second;
      check_file(pictures == moved_.at(first), table->path(), "lists other pictures than {} does; keep one{}",
                 first->path().string(),
                 before_.begin()->second.tables.empty() ? ", or name it with --labels" : "");
    }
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
    used_.insert(&table);
    if (split && split != picture.home && !table.has_splits()) {
      if (split == Split::test) check_is_test_picture(table, file, found[0], picture.home);
      moved_[&table].insert(found[0]);
    }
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
        fail_file(picture.table->path(),
                  "puts {} in the {} split, but its folder or its label's table is that of the {} split",
                  path, to_string(split), to_string(picture.home));
      }
      const auto [entry, is_new] = sources.try_emplace(split, before_.at(picture.home));
      DataSource& source = entry->second;
      if (is_new) source.only.emplace(), source.faulty_rows.clear(), source.notes.clear();
      source.only->insert(picture.name);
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
    for (const LabelTable* table : used_) {
      const std::optional<Split> split = split_of_all_rows(*table);
      first.notes.push_back(table->description(first.task) +
                            (split ? ", all for the " + to_string(*split) + " split" : ""));
      first.tables.push_back(table->usage());
    }
    return sources;
  }

  const std::filesystem::path& root_;
  const DataOptions& options_;
  const Sources before_;
  SidePictures pictures_;
  const PictureIndex index_;
  std::vector<LabelTable> tables_;
  std::set<const LabelTable*> used_;                     // those that name any of `pictures_`
  std::map<const LabelTable*, std::set<size_t>> moved_;  // the pictures that each list takes out of training
  std::optional<FileError> unread_;                      // about a table that was passed over
  std::map<std::filesystem::path, CsvTable> lost_rows_;  // as `DataSource::faulty_rows`
};

}  // namespace

bool is_side_table(const std::filesystem::path& root, const std::filesystem::path& path,
                   const DataOptions& options) {
  if (options.earlier_run || !is_folder(root)) return false;
  check_can_read(path, options);
  const LabelTable table(path, PictureIndex(find_pictures(root), options), options, nullptr,
                         options.task == Task::masks ? LabelTable::beside_labels : LabelTable::for_labels);
  return table.names_pictures() && !table.has_labels() &&
         (table.has_groups() || table.has_splits() || split_of_list(path, root));
}

Sources apply_side_tables(const std::filesystem::path& root, Paths tables, Sources sources,
                          DataOptions options) {
  for (const auto& entry : sources) {
    for (const UsedTable& used : entry.second.tables) {
      std::error_code ignored;
      std::erase_if(tables,
                    [&](const auto& path) { return std::filesystem::equivalent(path, used.path, ignored); });
      if (used.has_splits) options.labels.split_column = "none";  // the question is settled
    }
  }
  const bool has_all = options.labels.split_column == "none" && !wants_groups(options);
  if (tables.empty() || options.earlier_run || has_all) return sources;
  SidePictures pictures = pictures_of_sources(root, sources);
  if (pictures.empty()) return sources;
  check_can_read(tables[0], options);
  try {
    return SideReader(root, std::move(sources), std::move(pictures), options).read(tables);
  } catch (const FileError& error) {
    if (options.labels.split_column == "none") throw;
    throw FileError(
        fmt::format("{}. If no other table should give splits, add --split-column none", error.what()));
  }
}

}  // namespace reelgrad::detail
