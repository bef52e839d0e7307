// Pictures that both their folders and a table could label.

#include <algorithm>
#include <set>

#include "data/src/cells.h"
#include "data/src/labelled_pictures.h"

namespace reelgrad::detail {
namespace {

/// Whether each picture lies in a folder with the name of its class.
bool repeats_folders(const Sources& listed) {
  return std::ranges::all_of(listed, [](const auto& entry) {
    return entry.second.task == Task::classes &&
           std::ranges::all_of(entry.second.pictures, [](const LabelledPicture& picture) {
             const std::filesystem::path folders = std::filesystem::path(picture.name).parent_path();
             return std::any_of(folders.begin(), folders.end(), [&](const std::filesystem::path& folder) {
               return name_key(folder.string()) == name_key(picture.classes[0]);
             });
           });
  });
}

std::set<std::string> class_keys(const DataSource& source) {
  std::set<std::string> keys;
  for (const LabelledPicture& picture : pictures_of(source)) {
    for (const std::string& name : picture.classes) keys.insert(name_key(name));
  }
  return keys;
}

bool share_a_class(const DataSource& a, const DataSource& b) {
  const std::set<std::string> keys = class_keys(a);
  return std::ranges::any_of(class_keys(b), [&](const std::string& key) { return keys.contains(key); });
}

Sources weigh_tables(const std::filesystem::path& root, const Paths& all_tables, Sources by_folders,
                     const DataOptions& options) {
  const Paths tables = tables_about_pictures(root, all_tables, options);
  if (tables.empty()) return by_folders;
  TableSources listed = read_label_tables(root, tables, options);
  if (listed.says_so && names_columns(options)) return std::move(listed.sources);
  const bool agrees = repeats_folders(listed.sources);
  const bool counts = agrees || listed.says_so || options.task.value_or(Task::classes) != Task::classes;
  for (auto& [split, source] : by_folders) {
    const std::vector<LabelledPicture> pictures = pictures_of(source);
    const std::filesystem::path under = source.paths[0].lexically_relative(root);
    const auto named = std::ranges::count_if(pictures, [&](const LabelledPicture& picture) {
      return listed.named.contains((under / picture.name).lexically_normal().string());
    });
    if (named == std::ssize(pictures) && counts) continue;
    const bool adds_nothing = agrees && std::ranges::all_of(listed.sources, [&](const auto& entry) {
                                return by_folders.contains(entry.first);
                              });
    if (adds_nothing) return by_folders;
    if (named > 0 || listed.sources.contains(split)) {
      const std::string share = fmt::format("{} of the {} pictures in the folders of {}", named,
                                            pictures.size(), source.paths[0].string());
      if (tables.size() > 1)
        fail_file(root, "its tables label {}. If they have the labels, name their column with --label-column",
                  share);
      fail_file(tables[0], "labels {}. If it has the labels, add --labels {}", share, tables[0].string());
    }
    // Folders that have no class in common with the training pictures are no labels.
    if (split == Split::train || share_a_class(source, listed.sources.begin()->second))
      listed.sources[split] = source;
  }
  return std::move(listed.sources);
}

}  // namespace

Sources weigh_tables_against_folders(const std::filesystem::path& root, const Paths& tables,
                                     Sources by_folders, const DataOptions& options) {
  try {
    return weigh_tables(root, tables, std::move(by_folders), options);
  } catch (const FileError& error) {
    throw FileError(fmt::format("{}. If the folders are the classes, add --labels none", error.what()));
  }
}

void check_no_rival_to_masks(const std::filesystem::path& root, const Paths& tables,
                             const DataOptions& options) {
  try {
    const Paths rivals = tables_about_pictures(root, tables, options);
    if (!rivals.empty()) fail_file(rivals[0], "labels pictures that have masks too; choose with --task");
  } catch (const FileError& error) {
    throw FileError(fmt::format("{}. To learn the masks, add --task masks", error.what()));
  }
}

}  // namespace reelgrad::detail
