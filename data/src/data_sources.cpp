#include "data/src/data_sources.h"

#include <algorithm>

#include "data/src/picture_format.h"

namespace reelgrad::detail {
namespace {

using Sources = std::map<Split, DataSource>;

bool is_one_of(std::string_view word, std::initializer_list<std::string_view> choices) {
  return std::find(choices.begin(), choices.end(), word) != choices.end();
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

/// In lower case.
std::vector<std::string> words_in_name(const std::filesystem::path& path) {
  const std::string name = lower_case(path.filename().string());
  std::vector<std::string> words;
  for (size_t begin = 0, end = 0; begin < name.size(); begin = end + 1) {
    end = std::min(name.find_first_of("-_. ", begin), name.size());
    words.push_back(name.substr(begin, end - begin));
  }
  return words;
}

/// What the words in a name such as "t10k-images-idx3-ubyte.gz" or "Y_train.npy" say about the file.
struct FileName {
  enum Role { other, images, labels, cifar_batch };

  Role role = other;
  Split split = Split::train;
  std::vector<std::string> common_words;  // those that images and their labels share

  explicit FileName(const std::filesystem::path& path) {
    const std::string name = lower_case(path.filename().string());
    bool is_array = name.ends_with(".npy");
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

DataSource with_labels(const std::filesystem::path& images, const Paths& files) {
  const FileName name(images);
  std::filesystem::path labels = only_file(files, [&](const FileName& other) {
    return other.role == FileName::labels && other.common_words == name.common_words;
  });
  check_file(!labels.empty(), images,
             "has no labels beside it: a file with \"labels\" or \"y\" where this has \"images\" or \"x\"");
  return {DataSource::arrays, {images, labels}};
}

Paths files_in(const std::filesystem::path& folder) {
  Paths files = list_folder(folder);
  std::erase_if(files, is_folder);
  return files;
}

Sources find_file_sources(const Paths& files) {
  Sources sources;
  for (const Split split : {Split::train, Split::validation, Split::test}) {
    const std::filesystem::path images = only_file(
        files, [&](const FileName& name) { return name.role == FileName::images && name.split == split; });
    if (!images.empty()) sources[split] = with_labels(images, files);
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

/// The data in a folder such as "train". There is none if it holds only pictures: then it is a class of
/// vehicles, or has no labels.
std::optional<DataSource> find_split_source(const std::filesystem::path& folder) {
  const Sources sources = find_file_sources(files_in(folder));
  if (!sources.empty()) return sources.begin()->second;
  const Paths entries = list_folder(folder);
  if (std::none_of(entries.begin(), entries.end(), is_folder)) return {};
  if (entries.size() == 1 && entries[0].filename() == folder.filename()) {  // as "train.zip" unpacks
    return find_split_source(entries[0]);
  }
  return DataSource{DataSource::class_folders, {folder}};
}

std::optional<Split> split_in_name(const std::filesystem::path& folder) {
  for (const std::string& word : words_in_name(folder)) {
    if (const std::optional<Split> split = split_named(word)) return split;
  }
  return {};
}

/// The data in each folder whose name has a word for a split.
std::multimap<Split, DataSource> find_split_folders(const Paths& subfolders) {
  std::multimap<Split, DataSource> found;
  for (const std::filesystem::path& subfolder : subfolders) {
    const std::optional<Split> split = split_in_name(subfolder);
    const std::optional<DataSource> source = split ? find_split_source(subfolder) : std::nullopt;
    if (source) found.emplace(*split, *source);
  }
  return found;
}

/// "train" goes before "train_extra". A class may be a "freight train", so longer names count only where
/// there are a training split and another.
Sources choose_split_folders(const std::filesystem::path& folder, const Paths& subfolders) {
  Paths plain = subfolders;
  std::erase_if(plain, [](const std::filesystem::path& path) { return words_in_name(path).size() > 1; });
  std::multimap<Split, DataSource> found = find_split_folders(plain);
  if (found.size() < 2) {
    std::multimap<Split, DataSource> all = find_split_folders(subfolders);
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

bool holds_pictures(const std::filesystem::path& folder) {
  const Paths files = files_in(folder);
  return std::any_of(files.begin(), files.end(), is_picture);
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

Sources find_folder_sources(const std::filesystem::path& folder) {
  Sources sources = find_file_sources(files_in(folder));
  if (!sources.empty()) return sources;
  Paths subfolders = list_folder(folder);
  std::erase_if(subfolders, std::not_fn(is_folder));
  check_file(!subfolders.empty(), folder,
             "holds no data: expected a folder of pictures per class, IDX files, CIFAR-10 binary batches, or "
             "images.npy and labels.npy");
  sources = choose_split_folders(folder, subfolders);
  if (sources.size() == 1 && sources.begin()->second.kind == DataSource::class_folders) {
    check_not_a_class(sources.begin()->second.paths[0], subfolders);
  }
  if (!sources.empty()) return sources;
  if (subfolders.size() == 1) {  // as unpacking an archive leaves it
    const Paths inside = list_folder(subfolders[0]);
    if (!inside.empty() && std::none_of(inside.begin(), inside.end(), is_picture)) {
      return find_folder_sources(subfolders[0]);
    }
  }
  return {{Split::train, {DataSource::class_folders, {folder}}}};
}

}  // namespace

std::string lower_case(std::string text) {
  for (char& c : text) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  return text;
}

bool is_folder(const std::filesystem::path& path) {
  std::error_code ignored;
  return std::filesystem::is_directory(path, ignored);
}

Paths list_folder(const std::filesystem::path& folder) {
  Paths entries;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder, error), end; entry != end; entry.increment(error)) {
    const std::string name = lower_case(entry->path().filename().string());
    if (name.starts_with('.') || is_one_of(name, {"thumbs.db", "desktop.ini", "__macosx", "@eadir"}))
      continue;
    entries.push_back(entry->path());
  }
  check_file(!error, folder, "cannot list: {}", error.message());
  std::sort(entries.begin(), entries.end());
  return entries;
}

bool is_picture(const std::filesystem::path& file) {
  // Kinds that cannot be decoded count too, so that they are reported rather than silently left out.
  if (is_one_of(lower_case(file.extension().string()),
                {".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".heic", ".avif",
                 ".ppm", ".pgm"})) {
    return true;
  }
  std::error_code ignored;
  if (!std::filesystem::is_regular_file(file, ignored)) return false;
  const InputFile input(file);
  return picture_format(input.read(0, std::min<int64_t>(input.size(), 8))) != PictureFormat::unknown;
}

std::map<Split, DataSource> find_sources(const std::filesystem::path& path) {
  if (is_folder(path)) return find_folder_sources(path);
  const InputFile readable(path);
  if (lower_case(path.extension().string()) == ".bin") return {{Split::train, {DataSource::cifar, {path}}}};
  check_file(
      FileName(path).role == FileName::images, path,
      "is not a data set: name a folder, a CIFAR-10 .bin batch, or an IDX or .npy file with \"images\" "
      "or \"x\" in its name. Unpack archives, .npz included");
  return {{Split::train, with_labels(path, files_in(std::filesystem::absolute(path).parent_path()))}};
}

}  // namespace reelgrad::detail
