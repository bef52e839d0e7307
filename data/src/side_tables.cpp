// Groups and splits from a table, for pictures that their folders or masks label.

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

/// Masks are not among them, though they have the same names.
std::vector<SidePicture> pictures_without_rows(const Sources& sources) {
  std::vector<SidePicture> pictures;
  for (const auto& [split, source] : sources) {
    if (!source.note.empty()) continue;
    if (source.kind == DataSource::masks) {
      for (const std::filesystem::path& name : find_pictures(source.paths[0]))
        pictures.push_back({split, name.string()});
    } else if (source.goes_by_folders()) {
      for (const LabelledPicture& picture : pictures_of(source)) pictures.push_back({split, picture.name});
    }
  }
  return pictures;
}

/// A row whose picture is not there does no harm.
void read_side_row(const LabelTable& table, const CsvRow& row, const PictureIndex& index,
                   std::vector<SidePicture>& pictures) {
  const std::string& file = table.file(row);
  const std::optional<Split> split = table.split(row);
  std::vector<size_t> found =
      index.find(file, split.value_or(split_in_name(table.path()).value_or(Split::train)));
  if (found.empty()) found = index.find(file, Split::test);
  if (found.empty()) return;
  check_file(found.size() == 1, table.path(),
             "\"{}\" in row {} may be {} or {}; give its folder and extension", file, row.number,
             index.name(found[0]), index.name(found.back()));
  SidePicture& picture = pictures[found[0]];
  const auto take = [&](auto& known, const auto& given, const char* what) {
    check_file(!known || !given || known == given, table.path(),
               "row {} puts {} in another {} than an earlier row does", row.number, index.name(found[0]),
               what);
    if (given) known = given;
  };
  take(picture.split, split, "split");
  take(picture.group, table.group(row), "group");
  if (picture.table == nullptr || table.has_groups()) picture.table = &table;
}

/// A table may divide the training folder, but not go against the folder of another split.
Sources with_side_rows(const Sources& before, const std::vector<SidePicture>& pictures) {
  Sources sources = before;
  for (const SidePicture& picture : pictures) sources.at(picture.home).only.emplace();
  for (const SidePicture& picture : pictures) {
    const Split split = picture.split.value_or(picture.home);
    if (split != picture.home && (picture.home != Split::train || before.contains(split))) {
      fail_file(
          picture.table->path(),
          "puts {} in the {} split, but its folder is that of the {} split; --split-column none goes by "
          "the folders",
          picture.name, to_string(split), to_string(picture.home));
    }
    DataSource& source = sources.try_emplace(split, before.at(picture.home)).first->second;
    (source.only ? *source.only : source.only.emplace()).insert(picture.name);
    if (picture.table != nullptr && source.note.empty())
      source.note = picture.table->description(source.task);
    if (!picture.group) continue;
    GroupSource& groups =
        source.groups ? *source.groups : source.groups.emplace(picture.table->group_source());
    groups.of_picture[picture.name] = *picture.group;
  }
  std::erase_if(sources, [](const auto& entry) { return entry.second.only && entry.second.only->empty(); });
  return sources;
}

}  // namespace

bool are_side_tables(const std::filesystem::path& root, const Paths& tables, const DataOptions& options) {
  if (options.earlier_run || !is_folder(root)) return false;
  check_can_read(tables[0], options);
  const PictureIndex pictures(find_pictures(root), options);
  const LabelTable::Use use =
      options.task == Task::masks ? LabelTable::beside_labels : LabelTable::for_labels;
  bool found = options.labels.file.empty() && options.labels.split_column == "none";
  for (const std::filesystem::path& path : tables) {
    const LabelTable table(path, pictures, options, nullptr, use);
    if (table.has_labels()) return false;
    found = found || table.has_groups() || table.has_splits();
  }
  return found;
}

Sources apply_side_tables(const std::filesystem::path& root, const Paths& tables, Sources sources,
                          const DataOptions& options) {
  const LabelOptions& labels = options.labels;
  const bool wants_splits = labels.file != "none" && labels.split_column != "none";
  if (tables.empty() || options.earlier_run || (!wants_splits && !wants_groups(options))) return sources;
  std::vector<SidePicture> pictures = pictures_without_rows(sources);
  if (pictures.empty()) return sources;
  Paths paths;
  for (const SidePicture& picture : pictures) {
    const std::filesystem::path folder = sources.at(picture.home).paths[0].lexically_relative(root);
    paths.push_back((folder / picture.name).lexically_normal());
  }
  check_can_read(tables[0], options);
  const PictureIndex index(paths, options);
  std::vector<LabelTable> opened;
  for (const std::filesystem::path& path : tables) {
    LabelTable table(path, index, options, nullptr, LabelTable::beside_labels);
    if (table.has_groups() || table.has_splits()) opened.push_back(std::move(table));
  }
  for (const LabelTable& table : opened)
    table.for_each_row([&](const CsvRow& row) { read_side_row(table, row, index, pictures); });
  return opened.empty() ? sources : with_side_rows(sources, pictures);
}

}  // namespace reelgrad::detail
