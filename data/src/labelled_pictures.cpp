#include "data/src/labelled_pictures.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "data/src/cells.h"
#include "data/src/label_reader.h"

namespace reelgrad::detail {
namespace {

bool is_named_labels(const std::filesystem::path& table) {
  return lower_case(table.stem().string()).find("label") != std::string::npos;
}

bool is_named_dev(const std::filesystem::path& table) { return lower_case(table.stem().string()) == "dev"; }

/// One for each split that has labels, in the splits' order.
std::vector<SplitTable> open_tables(const std::filesystem::path& root, const Paths& paths,
                                    const PictureIndex& pictures, const DataOptions& options) {
  std::map<Split, Paths> by_split;
  const auto split_of = [&](const std::filesystem::path& table) {
    return options.earlier_run && is_named_dev(table) ? std::nullopt : split_of_table(table, root);
  };
  for (const std::filesystem::path& path : paths)
    by_split[split_of(path).value_or(Split::train)].push_back(path);
  const auto may_have_labels = [&](const std::filesystem::path& table) {
    try {
      return LabelTable(table, pictures, options, nullptr).has_labels();
    } catch (const FileError&) {
      return options.labels.label_column.empty();
    }
  };
  std::vector<SplitTable> tables;
  for (auto& entry : by_split) {
    Paths& candidates = entry.second;
    const auto prefer = [&](const auto& is_better) {
      if (std::any_of(candidates.begin(), candidates.end(), is_better))
        std::erase_if(candidates, std::not_fn(is_better));
    };
    if (candidates.size() > 1 && !options.earlier_run) prefer(may_have_labels);
    prefer([&](const std::filesystem::path& table) { return split_of(table).has_value(); });
    prefer(is_named_labels);
    check_file(candidates.size() == 1, root, "has both {} and {}; name the table of labels with --labels",
               candidates[0].filename().string(), candidates.back().filename().string());
    LabelTable table(candidates[0], pictures, options, tables.empty() ? nullptr : &tables[0].table);
    if (tables.empty()) table.require_labels();
    if (table.has_labels()) tables.push_back({std::move(table), split_of(candidates[0])});
  }
  return tables;
}

class LabelCollector {
 public:
  LabelCollector(const std::filesystem::path& root, const PictureIndex& pictures, const LabelReader& reader,
                 const DataOptions& options)
      : root_(root),
        pictures_(pictures),
        reader_(reader),
        folders_divide_(!options.earlier_run && options.labels.split_column != "none") {}

  void add(const SplitTable& entry) {
    const LabelTable& table = entry.table;
    bool labels_tests = false;  // if not, an empty cell is to be predicted, rather than without tags
    table.for_each_row([&](const CsvRow& row) {
      labels_tests = labels_tests || (entry.split_of(row) == Split::test && !table.is_blank(row));
    });
    table.for_each_row([&](const CsvRow& row) { add_row(table, row, entry.split_of(row), labels_tests); });
  }

  /// For a first table that says nothing of splits, and so may list the pictures of the others too.
  void keep_other_splits_out_of_training() {
    std::unordered_set<std::string> others;
    for (const auto& entry : result.sources) {
      if (entry.first == Split::train) continue;
      for (const LabelledPicture& picture : entry.second.pictures) others.insert(picture.name);
    }
    if (const auto train = result.sources.find(Split::train); train != result.sources.end())
      std::erase_if(train->second.pictures,
                    [&](const auto& picture) { return others.contains(picture.name); });
  }

  TableSources result;

 private:
  /// The first row that names a picture.
  struct Mention {
    const LabelTable* table;
    int64_t row;
    Split split;
    size_t position;  // in that split
    std::array<bool, 3> in_split = {};
  };

  void add_row(const LabelTable& table, const CsvRow& row, std::optional<Split> given, bool labels_tests) {
    const std::string& file = table.file(row);
    std::vector<size_t> found = pictures_.find(file, given.value_or(Split::train));
    const bool by_folder = !given && folders_divide_;
    if (by_folder && found.empty() && pictures_.knows(file)) found = pictures_.find(file, Split::test);
    const Split split =
        (by_folder && found.size() == 1 ? pictures_.split(found[0]) : given).value_or(Split::train);
    if (found.size() == 1) result.named.insert(pictures_.name(found[0]));
    std::optional<LabelledPicture> picture = reader_.read(table, row);
    if (split == Split::test && (!picture || (!labels_tests && table.is_blank(row)))) return;
    if (found.size() > 1) {
      fail_file(table.path(), "\"{}\" in row {} may be {} or {}; give its folder and extension", file,
                row.number, pictures_.name(found[0]), pictures_.name(found[1]));
    }
    DataSource& source = source_for(split, table);
    const std::optional<std::uint64_t> group = table.group(row);
    if (found.empty() || !picture || (table.has_groups() && !group)) {
      return source.faulty_rows[table.path()].add({row.number,
                                                   {file, found.empty() ? "p"
                                                          : !picture    ? "l"
                                                                        : "g"}});
    }
    picture->name = pictures_.name(found[0]);
    picture->group = group;
    const auto [first, is_new] =
        mentions_.emplace(found[0], Mention{&table, row.number, split, source.pictures.size()});
    if (!is_new) check_agrees(*picture, table, row, first->second);
    if (!std::exchange(first->second.in_split[static_cast<size_t>(split)], true))
      source.pictures.push_back(std::move(*picture));
  }

  void check_agrees(const LabelledPicture& picture, const LabelTable& table, const CsvRow& row,
                    const Mention& mention) const {
    const LabelledPicture& before = result.sources.at(mention.split).pictures[mention.position];
    const auto keys = [](const LabelledPicture& of) {
      std::set<std::string> all;
      for (const std::string& name : of.classes) all.insert(name_key(name));
      return all;
    };
    const auto text = [](const LabelledPicture& of) {
      return fmt::format("{}{}", fmt::join(of.classes, ", "), fmt::join(of.values, ", "));
    };
    if (picture.values != before.values ||
        (picture.classes != before.classes && keys(picture) != keys(before))) {
      fail_file(table.path(), "row {} labels {} \"{}\", but row {} of {} labels it \"{}\"", row.number,
                picture.name, text(picture), mention.row, mention.table->path().filename().string(),
                text(before));
    }
    check_file(picture.group == before.group, table.path(),
               "row {} puts {} in another group than row {} does", row.number, picture.name, mention.row);
  }

  DataSource& source_for(Split split, const LabelTable& table) {
    const auto [entry, is_new] = result.sources.try_emplace(split);
    if (is_new) {
      entry->second = {.kind = DataSource::listed_pictures,
                       .paths = {root_},
                       .task = reader_.task(),
                       .columns = reader_.columns(table),
                       .notes = {table.description(reader_.task())}};
      if (table.has_groups()) entry->second.groups = table.group_source();
      first_tables_[split] = &table;
    }
    std::vector<UsedTable>& used = entry->second.tables;
    if (used.empty() || used.back().path != table.path()) used.push_back(table.usage());
    const LabelTable& first = *first_tables_[split];
    if (&first != &table &&
        (reader_.columns(table) != entry->second.columns || table.has_groups() != first.has_groups())) {
      fail_file(table.path(), "has other columns than {}, and both have rows of the {} split",
                first.path().filename().string(), to_string(split));
    }
    return entry->second;
  }

  const std::filesystem::path& root_;
  const PictureIndex& pictures_;
  const LabelReader& reader_;
  /// Whether a row that has no split takes that of its picture's folder.
  bool folders_divide_;
  std::unordered_map<size_t, Mention> mentions_;  // by picture
  std::map<Split, const LabelTable*> first_tables_;
};

}  // namespace

std::optional<Split> split_of_table(const std::filesystem::path& table, const std::filesystem::path& root) {
  const std::optional<Split> split = is_named_dev(table) ? Split::validation : split_in_name(table);
  const std::filesystem::path folder = table.parent_path();
  std::error_code ignored;
  const bool under_root = !folder.empty() && std::filesystem::equivalent(folder / "..", root, ignored);
  return split || !under_root ? split : split_in_name(folder);
}

void check_can_read(const std::filesystem::path& table, const DataOptions& options) {
  check(options.read_csv != nullptr,
        "{} may label pictures: link reelgrad::images and start from picture_options()", table.string());
}

TableSources read_label_tables(const std::filesystem::path& root, const Paths& tables,
                               const DataOptions& options) {
  check_can_read(tables[0], options);
  const PictureIndex pictures(find_pictures(root), options);
  const std::vector<SplitTable> opened = open_tables(root, tables, pictures, options);
  const LabelReader reader(opened, options);
  LabelCollector collector(root, pictures, reader, options);
  for (const SplitTable& entry : opened) collector.add(entry);
  check_file(!collector.result.sources.empty(), tables[0], "gives no picture a label");
  const LabelTable& first = opened[0].table;
  if (!opened[0].split && !first.has_splits() && !options.earlier_run)
    collector.keep_other_splits_out_of_training();
  collector.result.says_so = is_named_labels(first.path()) || first.has_titled_labels();
  return std::move(collector.result);
}

Paths tables_about_pictures(const std::filesystem::path& root, Paths tables, const DataOptions& options) {
  if (tables.empty()) return tables;
  check_can_read(tables[0], options);
  const PictureIndex pictures(find_pictures(root), options);
  std::erase_if(tables, [&](const std::filesystem::path& path) {
    return !LabelTable(path, pictures, options, nullptr).has_labels();
  });
  return tables;
}

}  // namespace reelgrad::detail
