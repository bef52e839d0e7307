#include "data/src/array_sources.h"

#include <fmt/ranges.h>

namespace reelgrad::detail {
namespace {

/// What the words in a name such as "t10k-images-idx3-ubyte.gz" or "Y_train.npy" say about the file.
struct FileName {
  enum Role { other, images, labels, cifar_batch };

  Role role = other;
  Split split = Split::train;
  bool is_array = false;
  std::vector<std::string> common_words;  // those that images and their labels share

  explicit FileName(const std::filesystem::path& path) {
    const std::string name = lower_case(path.filename().string());
    is_array = name.ends_with(".npy") || is_npz(path);
    if (is_npz(path.parent_path())) {
      split = split_in_name(path.parent_path()).value_or(split);
      common_words = {path.parent_path().string()};
      role = name == "arr_0.npy" ? images : name == "arr_1.npy" ? labels : other;  // saved without names
      if (role != other) return;
    }
    for (const std::string& word : words_in_name(path)) {
      split = split_named(word).value_or(split);
      if (is_one_of(word, {"labels", "label", "targets", "y"})) {
        role = labels;
      } else if (is_one_of(word, {"images", "image", "imgs", "data", "x"})) {
        if (role != labels) role = images;
      } else if (is_one_of(word, {"idx", "idx1", "idx2", "idx3", "idx4", "ubyte"})) {
        is_array = true;
      } else if (word != "gz") {
        common_words.push_back(word);
      }
    }
    if (!is_array) role = name.ends_with(".bin") && name.find("batch") != name.npos ? cifar_batch : other;
  }
};

/// The one file that `wanted` accepts, or an empty path. A gzipped copy beside it does not count.
std::filesystem::path only_file(const Paths& files, const std::function<bool(const FileName&)>& wanted) {
  std::filesystem::path found;
  for (const std::filesystem::path& file : files) {
    if (!wanted(FileName(file)) || file.string() == found.string() + ".gz") continue;
    check_file(found.empty(), file.parent_path(), "has both {} and {}; keep one data set in a folder",
               found.filename().string(), file.filename().string());
    found = file;
  }
  return found;
}

/// The array that is named after a task, as "train_masks.npy" is beside "train_images.npy".
std::filesystem::path array_for_task(const FileName& images, const Paths& files, Task task) {
  const std::string plural = to_string(task), singular = plural.substr(0, plural.size() - 1);
  return only_file(files, [&](const FileName& other) {
    std::vector<std::string> words = other.common_words;
    return other.is_array && other.role != FileName::images &&
           std::erase(words, plural) + std::erase(words, singular) > 0 && words == images.common_words;
  });
}

DataSource with_labels(const std::filesystem::path& images, const Paths& files, std::optional<Task> task) {
  const FileName name(images);
  DataSource source = {DataSource::arrays, {images}};
  source.paths.push_back(only_file(files, [&](const FileName& other) {
    return other.role == FileName::labels && other.common_words == name.common_words;
  }));
  std::filesystem::path& labels = source.paths[1];
  for (const Task named : {Task::tags, Task::values, Task::masks}) {
    const std::filesystem::path file =
        task.value_or(named) == named ? array_for_task(name, files, named) : std::filesystem::path();
    if (file.empty()) continue;
    check_file(task || labels.empty(), images, "has both {} and {} beside it; choose with --task",
               labels.filename().string(), file.filename().string());
    labels = file, source.task = named;
  }
  check_file(!labels.empty(), images,
             "has no labels beside it: a file with \"labels\" or \"y\" where this has \"images\" or \"x\"");
  return source;
}

}  // namespace

bool is_array_or_batch(const std::filesystem::path& file) {
  const FileName name(file);
  return name.is_array || name.role != FileName::other;
}

Paths arrays_in_archives(const Paths& files) {
  Paths arrays;
  for (const std::filesystem::path& file : files) {
    if (!is_npz(file)) continue;
    const std::vector<std::string> names = npz_names(file);
    for (const std::string& name : names) arrays.push_back(names.size() == 1 ? file : file / name);
  }
  return arrays;
}

Sources find_file_sources(const Paths& files, std::optional<Task> task) {
  Sources sources;
  for (const Split split : {Split::train, Split::validation, Split::test}) {
    const std::filesystem::path images = only_file(
        files, [&](const FileName& name) { return name.role == FileName::images && name.split == split; });
    if (!images.empty()) sources[split] = with_labels(images, files, task);
  }
  if (!sources.empty()) return sources;
  for (const std::filesystem::path& file : files) {
    const FileName name(file);
    if (name.role != FileName::cifar_batch) continue;
    sources[name.split].kind = DataSource::cifar;
    sources[name.split].paths.push_back(file);
  }
  return sources;
}

Sources find_sources_of_file(const std::filesystem::path& path, const std::filesystem::path& folder,
                             std::optional<Task> task) {
  if (lower_case(path.extension().string()) == ".bin") return {{Split::train, {DataSource::cifar, {path}}}};
  if (is_npz(path) && npz_names(path).size() > 1) {
    Sources sources = find_file_sources(arrays_in_archives({path}), task);
    check_file(!sources.empty(), path,
               "holds {}, but images and labels need names such as \"images\" and \"labels\", or \"x_train\" "
               "and \"y_train\"",
               fmt::format("{}", fmt::join(npz_names(path), ", ")));
    return sources;
  }
  check_file(FileName(path).role == FileName::images, path,
             "is not a data set: name a folder, a table of labels, a CIFAR-10 .bin batch, an .npz archive, "
             "or an IDX or .npy file with \"images\" or \"x\" in its name. Unpack other archives");
  return {{Split::train,
           with_labels(path, is_npz(path) ? arrays_in_archives(files_in(folder)) : files_in(folder), task)}};
}

}  // namespace reelgrad::detail
