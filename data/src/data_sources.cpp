#include "data/src/data_sources.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "data/src/array_sources.h"
#include "data/src/labelled_pictures.h"
#include "data/src/split_lists.h"

namespace reelgrad::detail {
namespace {

/// False for an empty folder, a run's, and one with only such folders.
bool holds_data(const std::filesystem::path& folder, int depth = 0) {
  constexpr int deepest = 8;
  const Paths entries = list_folder(folder);
  return depth == deepest || std::any_of(entries.begin(), entries.end(), [&](const auto& entry) {
           if (is_folder(entry)) return holds_data(entry, depth + 1);
           return is_array_or_batch(entry) || is_picture(entry) ||
                  (is_table(entry) && !is_table_of_predictions(entry));
         });
}

Paths data_folders_in(const std::filesystem::path& folder) {
  Paths folders = list_folder(folder);
  std::erase_if(folders, [](const auto& entry) { return !is_folder(entry) || !holds_data(entry); });
  return folders;
}

/// The data in a folder such as "train". There is none if it holds only pictures: then it is a class of
/// vehicles, or has no labels.
std::optional<DataSource> find_split_source(const std::filesystem::path& folder, std::optional<Task> task) {
  const Paths files = files_in(folder), subfolders = data_folders_in(folder);
  Sources sources = find_file_sources(files, task);
  if (sources.empty() && subfolders.empty() && !holds_pictures(folder))
    sources = find_file_sources(arrays_in_archives(files), task);
  if (!sources.empty()) return sources.begin()->second;
  if (subfolders.empty()) return {};
  if (files.empty() && subfolders == Paths{folder / folder.filename()}) {  // as "train.zip" unpacks
    return find_split_source(subfolders[0], task);
  }
  return DataSource{DataSource::class_folders, {folder}};
}

/// The data in each folder whose name has a word for a split.
std::multimap<Split, DataSource> find_split_folders(const Paths& subfolders, std::optional<Task> task) {
  std::multimap<Split, DataSource> found;
  for (const std::filesystem::path& subfolder : subfolders) {
    const std::optional<Split> split = split_in_name(subfolder);
    const std::optional<DataSource> source = split ? find_split_source(subfolder, task) : std::nullopt;
    if (source) found.emplace(*split, *source);
  }
  return found;
}

/// "train" goes before "train_extra". A class may be a "freight train", so longer names count only where
/// there are a training split and another.
Sources choose_split_folders(const std::filesystem::path& folder, const Paths& subfolders,
                             std::optional<Task> task) {
  Paths plain = subfolders;
  std::erase_if(plain, [](const std::filesystem::path& path) { return words_in_name(path).size() > 1; });
  std::multimap<Split, DataSource> found = find_split_folders(plain, task);
  if (found.size() < 2) {
    std::multimap<Split, DataSource> all = find_split_folders(subfolders, task);
    for (const auto& entry : found) {
      all.erase(entry.first);
      all.insert(entry);
    }
    if (all.contains(Split::train) && all.count(Split::train) < all.size()) found = std::move(all);
  }
  for (const auto& entry : found) {
    check_file(found.count(entry.first) == 1, folder, "has two folders for the {} split",
               to_string(entry.first));
  }
  return {found.begin(), found.end()};
}

/// One folder of a split beside folders of pictures may as well be a class with folders of its own.
void check_not_a_class(const std::filesystem::path& split_folder, const Paths& subfolders) {
  for (const std::filesystem::path& other : subfolders) {
    check_file(
        split_in_name(other) || !holds_pictures(other), split_folder,
        "may be a split or a class, as \"{}\" beside it holds pictures. If it is a split, name it as the "
        "data; if it is a class, move its pictures out of their folders",
        other.filename().string());
  }
}

/// Whether a folder's name says what kind of files it holds, rather than their class.
bool names_no_class(const std::filesystem::path& folder) {
  const std::vector<std::string> words = words_in_name(folder);
  const bool number = folder.filename().string().find_first_not_of("0123456789-_. v") == std::string::npos;
  return !number && std::all_of(words.begin(), words.end(), [](std::string word) {
    word.erase(word.find_last_not_of("0123456789") + 1);  // as in "test1"
    return split_named(word) || word.empty() ||
           is_one_of(word, {"images", "image", "imgs", "img", "pictures", "photos", "data", "set", "part",
                            "v", "jpg", "jpeg", "png"});
  });
}

/// Those in the folder, and those beside the pictures of its folders.
Paths tables_in(const std::filesystem::path& folder, const Paths& subfolders, const DataOptions& options) {
  Paths tables = files_in(folder);
  for (const std::filesystem::path& subfolder : subfolders) {
    for (const std::filesystem::path& file : files_in(subfolder)) tables.push_back(file);
  }
  std::erase_if(tables, [&](const std::filesystem::path& file) {
    return !is_table(file) || lower_case(file.filename().string()).find("submission") != std::string::npos ||
           (!options.earlier_run && is_table_of_predictions(file));
  });
  return tables;
}

/// Whether there are pictures, but their folders do not sort them into classes.
bool has_flat_pictures(const std::filesystem::path& root) {
  std::set<std::filesystem::path> folders;
  for (const std::filesystem::path& picture : find_pictures(root)) folders.insert(picture.parent_path());
  const auto is_flat = [](const std::filesystem::path& folder) {
    return std::all_of(folder.begin(), folder.end(), names_no_class);
  };
  return folders.size() == 1 || (!folders.empty() && std::all_of(folders.begin(), folders.end(), is_flat));
}

/// Folders such as "train" and "test" are not two classes.
void check_not_unlabelled(const std::filesystem::path& folder, Paths subfolders) {
  std::erase_if(subfolders,
                [](const std::filesystem::path& subfolder) { return !holds_pictures(subfolder); });
  const bool splits = subfolders.size() > 1 &&
                      std::all_of(subfolders.begin(), subfolders.end(), names_no_class) &&
                      std::any_of(subfolders.begin(), subfolders.end(),
                                  [](const auto& path) { return split_in_name(path).has_value(); });
  check_file(!splits, folder,
             "its pictures have no labels: put them in a folder per class, or list them with their labels in "
             "a CSV file");
}

Sources find_folder_sources(const std::filesystem::path& folder, const DataOptions& options);

/// Where folders alone say which the splits and the classes are.
Sources find_sorted_sources(const std::filesystem::path& folder, const Paths& subfolders,
                            const DataOptions& options) {
  Sources sources = choose_split_folders(folder, subfolders, options.task);
  if (sources.size() == 1 && sources.begin()->second.kind == DataSource::class_folders) {
    check_not_a_class(sources.begin()->second.paths[0], subfolders);
  }
  if (!sources.empty()) return sources;
  if (subfolders.size() == 1 && !holds_pictures(subfolders[0])) {  // as unpacking an archive leaves it
    return find_folder_sources(subfolders[0], options);
  }
  check_not_unlabelled(folder, subfolders);
  if (!options.earlier_run) sources = find_splits_within_classes(folder);
  return sources.empty() ? Sources{{Split::train, {DataSource::class_folders, {folder}}}} : sources;
}

/// `tables` are those that may hold labels.
Sources find_labelled_sources(const std::filesystem::path& folder, const Paths& files,
                              const Paths& subfolders, const Paths& tables, const DataOptions& options) {
  if (!options.labels.label_column.empty() || (options.earlier_run && names_columns(options))) {
    check_file(!tables.empty(), folder, "has no CSV or TSV file for the columns that were named");
    return find_table_sources(folder, tables, options);
  }
  Sources sources;
  if (options.task.value_or(Task::masks) == Task::masks) sources = find_mask_sources(folder);
  if (!sources.empty()) {
    if (options.task) return sources;
    check_masks_are_in_no_classes(sources.begin()->second);
    check_no_rival_to_masks(folder, tables, options);
    return sources;
  }
  if (!tables.empty() && has_flat_pictures(folder)) return find_table_sources(folder, tables, options);
  if (std::any_of(files.begin(), files.end(), is_npz) && find_pictures(folder).empty()) {
    sources = find_file_sources(arrays_in_archives(files), options.task);
    if (!sources.empty()) return sources;
  }
  check_file(!subfolders.empty(), folder,
             "holds no data: expected a folder of pictures per class, pictures and a CSV file of labels, "
             "images/ beside masks/, IDX files, CIFAR-10 binary batches, images.npy and labels.npy, or an "
             ".npz archive of such arrays");
  sources = find_sorted_sources(folder, subfolders, options);
  if (!sources.begin()->second.goes_by_folders() || options.earlier_run) return sources;
  for (auto& entry : sources) {
    if (options.task && entry.second.goes_by_folders() && !entry.second.only) leave_out_masks(entry.second);
  }
  if (tables.empty()) return sources;
  return weigh_tables_against_folders(folder, tables, std::move(sources), options);
}

Sources find_folder_sources(const std::filesystem::path& folder, const DataOptions& options) {
  const Paths files = files_in(folder);
  Sources sources = find_file_sources(files, options.task);
  if (!sources.empty()) return sources;
  const std::filesystem::path& named = options.labels.file;  // if it is a table, it has no labels
  const Paths subfolders = data_folders_in(folder);
  const bool is_named = !named.empty() && named != "none";
  const Paths tables = is_named ? Paths{named} : tables_in(folder, subfolders, options);
  sources = find_labelled_sources(folder, files, subfolders, named == "none" ? Paths() : tables, options);
  return apply_side_tables(folder, is_named ? tables : with_split_lists(folder, tables), std::move(sources),
                           options);
}

Sources find_any_sources(const std::filesystem::path& path, const DataOptions& options) {
  const std::filesystem::path& table = options.labels.file;
  if (!table.empty() && table != "none" && !is_side_table(path, table, options)) {
    Sources sources = find_table_sources(path, {table}, options);
    const Paths others = with_split_lists(path, tables_in(path, data_folders_in(path), options));
    return apply_side_tables(path, others, std::move(sources), options);
  }
  if (is_folder(path)) return find_folder_sources(path, options);
  const InputFile readable(path);
  const std::filesystem::path folder = path.has_parent_path() ? path.parent_path() : ".";
  if (is_table(path)) {
    DataOptions with_table = options;
    if (table.empty()) with_table.labels.file = path;
    return find_any_sources(folder, with_table);
  }
  return find_sources_of_file(path, folder, options.task);
}

/// A column that was named must be in one of the tables.
void check_named_columns(const std::filesystem::path& path, const Sources& sources,
                         const DataOptions& options) {
  const UsedTable* first = nullptr;
  bool has_splits = false, has_groups = false;
  for (const auto& entry : sources) {
    has_groups = has_groups || entry.second.groups;
    for (const UsedTable& table : entry.second.tables) {
      has_splits = has_splits || table.has_splits;
      if (first == nullptr) first = &table;
    }
  }
  const LabelOptions& labels = options.labels;
  const bool needs_table =
      !labels.label_column.empty() || (names_columns(options) && labels.split_column != "none");
  check_file(first != nullptr || !needs_table, path,
             "has no CSV or TSV file that gives its pictures labels, groups or splits in the columns that "
             "were named");
  const auto require = [&](bool is_found, const std::string& column) {
    if (!is_found && first != nullptr && !column.empty() && column != "none") first->fail_for_lack_of(column);
  };
  require(has_splits, labels.split_column);
  require(has_groups, labels.group_column);
}

}  // namespace

std::vector<std::string> words_in_name(const std::filesystem::path& path) {
  const std::string name = lower_case(path.filename().string());
  std::vector<std::string> words;
  for (size_t begin = 0, end = 0; begin < name.size(); begin = end + 1) {
    end = std::min(name.find_first_of("-_. ", begin), name.size());
    words.push_back(name.substr(begin, end - begin));
  }
  return words;
}

std::optional<Split> split_named(std::string_view word) {
  for (const std::string_view suffix : {"set", "data", "images"}) {  // as in "TrainSet"
    if (word.ends_with(suffix)) word.remove_suffix(suffix.size());
  }
  if (is_one_of(word, {"train", "training"})) return Split::train;
  if (is_one_of(word, {"val", "valid", "validation"})) return Split::validation;
  if (is_one_of(word, {"test", "testing", "t10k"})) return Split::test;
  return {};
}

std::optional<Split> split_in_name(const std::filesystem::path& path) {
  for (const std::string& word : words_in_name(path)) {
    if (const std::optional<Split> split = split_named(word)) return split;
  }
  return {};
}

Sources find_sources(const std::filesystem::path& path, const DataOptions& options) {
  Sources sources = find_any_sources(path, options);
  if (!options.earlier_run) check_named_columns(path, sources, options);
  for (const auto& [split, source] : sources) {
    if (source.groups || !wants_groups(options)) continue;
    check_file(
        !names_groups(options), path,
        "has no CSV or TSV file that gives the pictures of its {} split groups, as --group-column needs",
        to_string(split));
    fail_file(path,
              "the model has trained on groups from the column \"{:.100}\", and the pictures of the {} split "
              "may be of the same ones. "
              "Name a table's column of their groups with --group-column, or add --group-column none",
              fmt::format("{}", fmt::join(options.history.groups.titles, "\" or \"")), to_string(split));
  }
  return sources;
}

}  // namespace reelgrad::detail
