// Pictures whose classes and splits come from tables.

#include <algorithm>

#include "data/src/label_table.h"
#include "io/src/text.h"

namespace reelgrad::detail {
namespace {

/// That which its name marks, or else the name of its folder under the root.
std::optional<Split> split_of_table(const std::filesystem::path& table, const std::filesystem::path& root) {
  const std::optional<Split> split = split_in_name(table);
  const std::filesystem::path folder = table.parent_path();
  std::error_code ignored;
  const bool under_root = !folder.empty() && std::filesystem::equivalent(folder / "..", root, ignored);
  return split || !under_root ? split : split_in_name(folder);
}

class LabelCollector {
 public:
  LabelCollector(const std::filesystem::path& root, const DataOptions& options)
      : root_(root), options_(options), pictures_(root) {}

  void add(const std::filesystem::path& path, Split table_split, bool required) {
    LabelTable table(path, pictures_, options_, first_ ? &*first_ : nullptr);
    if (!required && !table.has_labels()) return;
    table.require_labels();
    for (const CsvRow& row : table.rows()) {
      const Split split = table.split(row).value_or(table_split);
      const std::string& file = table.file(row);
      const std::string label = table.label(row);
      if (label.empty() && split == Split::test) continue;  // to be predicted
      DataSource& source = source_for(split, table);
      const std::vector<size_t> found = pictures_.find(file, split);
      if (found.size() > 1) {
        fail_file(path, "\"{}\" in row {} may be {} or {}; give its folder and extension", file, row.number,
                  pictures_.name(found[0]), pictures_.name(found[1]));
      }
      if (found.empty() || label.empty()) {
        source.faults.emplace_back(fmt::format("{}: row {} names the picture \"{:.200}\", {}", path.string(),
                                               row.number, file,
                                               found.empty() ? "which is missing" : "but gives it no label"));
        continue;
      }
      const auto [first, is_new] =
          labels_.emplace(found[0], Mention{label, row.number, path.filename().string(), {}});
      Mention& mention = first->second;
      check_file(is_new || composed(mention.label) == composed(label), path,
                 "row {} labels {} \"{}\", but row {} of {} labels it \"{}\"", row.number,
                 pictures_.name(found[0]), label, mention.row, mention.table, mention.label);
      if (!std::exchange(mention.in_split[static_cast<size_t>(split)], true)) {
        source.pictures.push_back({pictures_.name(found[0]), label});
      }
    }
    if (!first_) first_ = std::move(table);
  }

  Sources sources;

 private:
  struct Mention {
    std::string label;
    int64_t row;
    std::string table;
    std::array<bool, 3> in_split;
  };

  DataSource& source_for(Split split, const LabelTable& table) {
    const auto [entry, is_new] = sources.try_emplace(split);
    if (is_new)
      entry->second = {.kind = DataSource::listed_pictures, .paths = {root_}, .note = table.description()};
    return entry->second;
  }

  const std::filesystem::path& root_;
  const DataOptions& options_;
  PictureIndex pictures_;
  std::optional<LabelTable> first_;
  std::unordered_map<size_t, Mention> labels_;  // by picture
};

}  // namespace

Sources find_table_sources(const std::filesystem::path& root, const Paths& tables,
                           const DataOptions& options) {
  check(options.read_csv != nullptr,
        "{} labels pictures: link reelgrad::images and start from picture_options()", tables[0].string());
  std::map<Split, Paths> by_split;
  for (const std::filesystem::path& table : tables)
    by_split[split_of_table(table, root).value_or(Split::train)].push_back(table);
  LabelCollector collector(root, options);
  for (auto& entry : by_split) {
    Paths& candidates = entry.second;
    const auto prefer = [&](const auto& is_better) {
      if (std::any_of(candidates.begin(), candidates.end(), is_better))
        std::erase_if(candidates, std::not_fn(is_better));
    };
    prefer([&](const std::filesystem::path& table) { return split_of_table(table, root).has_value(); });
    prefer([](const std::filesystem::path& table) {
      return lower_case(table.stem().string()).find("label") != std::string::npos;
    });
    check_file(candidates.size() == 1, root, "has both {} and {}; name the table of labels with --labels",
               candidates[0].filename().string(), candidates.back().filename().string());
    collector.add(candidates[0], entry.first, collector.sources.empty());
  }
  check_file(!collector.sources.empty(), tables[0], "gives no picture a label");
  return std::move(collector.sources);
}

}  // namespace reelgrad::detail
