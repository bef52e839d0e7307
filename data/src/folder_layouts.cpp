// Folders that are not simply one for each class: images beside masks, and splits within classes.

#include <set>

#include "data/src/mask_names.h"

namespace reelgrad::detail {
namespace {

enum class FolderRole { other, images, masks };

/// By its name without any word for a split.
FolderRole role_of_folder(const std::filesystem::path& folder) {
  std::string name;
  for (const std::string& word : words_in_name(folder)) name += split_named(word) ? "" : word;
  if (is_one_of(name, {"images", "image", "imgs", "img", "pictures", "photos", "jpegimages"}))
    return FolderRole::images;
  const bool masks = is_one_of(name, {"masks", "mask", "labels", "label", "annotations", "segmentations",
                                      "segmentation", "segmentationclass", "groundtruth", "gt"});
  return masks ? FolderRole::masks : FolderRole::other;
}

Paths folders_in(const std::filesystem::path& folder) {
  Paths folders = list_folder(folder);
  std::erase_if(folders, std::not_fn(is_folder));
  return folders;
}

/// The folders of images and of masks, with the splits above them, below them or in their names.
class MaskFolders {
 public:
  explicit MaskFolders(const std::filesystem::path& root) {
    for (const std::filesystem::path& folder : folders_in(root)) {
      const std::optional<Split> split = split_in_name(folder);
      const FolderRole role = role_of_folder(folder);
      if (role == FolderRole::other && !split) continue;
      const Paths inside = folders_in(folder);
      bool divided = false;
      for (const std::filesystem::path& inner : inside) {
        if (role == FolderRole::other) add(role_of_folder(inner), *split, inner);
        const std::optional<Split> inner_split = split ? std::nullopt : split_in_name(inner);
        if (inner_split) add(role, *inner_split, inner), divided = true;
      }
      if (!divided) add(role, split.value_or(Split::train), folder);
      if (role == FolderRole::other && inside.empty()) bare_splits[*split].push_back(folder);
    }
  }

  std::map<Split, Paths> images, masks;
  /// Such as "train" beside "train_masks".
  std::map<Split, Paths> bare_splits;

 private:
  void add(FolderRole role, Split split, const std::filesystem::path& folder) {
    if (role == FolderRole::images) images[split].push_back(folder);
    if (role == FolderRole::masks && !find_pictures(folder).empty()) masks[split].push_back(folder);
  }
};

/// For masks in their pictures' own folders.
Sources find_mixed_mask_sources(const std::filesystem::path& root) {
  const auto source_in = [](const std::filesystem::path& folder) -> std::optional<DataSource> {
    const MixedFiles files = find_pictures_and_masks(folder);
    if (files.masks.empty()) return {};
    DataSource source = {DataSource::masks, {folder, folder}};
    source.only.emplace(files.pictures.begin(), files.pictures.end());
    return source;
  };
  const Paths folders = folders_in(root);
  const bool only_wraps = folders.size() == 1 && !split_in_name(folders[0]) && !holds_pictures(root) &&
                          !holds_pictures(folders[0]);
  if (only_wraps) return {};  // the search goes on within it
  Sources sources;
  for (const std::filesystem::path& folder : folders) {
    const std::optional<Split> split = split_in_name(folder);
    const std::optional<DataSource> source = split ? source_in(folder) : std::nullopt;
    check_file(!source || sources.emplace(*split, *source).second, root, "has two folders for the {} split",
               to_string(split.value_or(Split::train)));
  }
  if (!sources.empty()) return sources;
  const std::optional<DataSource> whole = source_in(root);
  if (!whole) return {};
  for (const auto& [split, listed] : find_splits_within_classes(root)) {
    DataSource& source = sources[split] = {DataSource::masks, whole->paths};
    source.only.emplace();
    for (const LabelledPicture& picture : listed.pictures) {
      if (whole->has(picture.name)) source.only->insert(picture.name);
    }
  }
  return sources.empty() ? Sources{{Split::train, *whole}} : sources;
}

}  // namespace

Sources find_mask_sources(const std::filesystem::path& folder) {
  MaskFolders found(folder);
  Sources sources;
  for (const auto& [split, masks] : found.masks) {
    // Beside a class that is called "mask", "train" is another class.
    if (split_in_name(masks[0]) && found.bare_splits.contains(split))
      found.images.emplace(split, found.bare_splits[split]);
  }
  if (found.images.empty() || found.masks.empty()) return find_mixed_mask_sources(folder);
  for (const auto& [split, masks] : found.masks) {
    const Paths& images = found.images[split];
    check_file(!images.empty(), masks[0],
               "has no folder of images for the {} split beside it. If it is a class, add --task classes",
               to_string(split));
    for (const Paths& rivals : {images, masks}) {
      check_file(rivals.size() == 1, folder, "has both {} and {} for the {} split; keep one",
                 rivals[0].string(), rivals.back().string(), to_string(split));
    }
    sources[split] = {DataSource::masks, {images[0], masks[0]}};
  }
  return sources;
}

void check_masks_are_in_no_classes(const DataSource& source) {
  if (!source.only) return;
  std::set<std::string> folders;
  for (const std::string& name : *source.only) {
    if (const size_t slash = name.find('/'); slash != name.npos) folders.insert(name.substr(0, slash));
  }
  check_file(folders.size() < 2, source.paths[0],
             "its pictures have masks, and lie in folders that may be classes; choose --task masks or --task "
             "classes");
}

void leave_out_masks(DataSource& source) {
  const MixedFiles files = find_pictures_and_masks(source.paths[0]);
  if (files.masks.empty()) return;
  std::unordered_set<std::string> masks;
  for (const std::filesystem::path& mask : files.masks) masks.insert(pairing_name(mask));
  source.only.emplace();
  for (const std::filesystem::path& picture : files.pictures) {
    const std::string name = pairing_name(picture);  // "7_mask_2" is a further mask
    if (!masks.contains(name.substr(0, name.find_last_of("_- ")))) source.only->insert(picture.string());
  }
  source.notes.push_back(fmt::format("left out the masks in {}", source.paths[0].string()));
}

Sources find_splits_within_classes(const std::filesystem::path& folder) {
  Sources sources;
  std::filesystem::path outside;
  for (const std::filesystem::path& name : find_pictures(folder)) {
    const auto depth = std::distance(name.begin(), name.end());
    const std::optional<Split> split = depth > 2 ? split_in_name(*std::next(name.begin())) : std::nullopt;
    if (!split && depth > 1) outside = name;
    if (!split) continue;
    DataSource& source = sources[*split];
    if (source.paths.empty()) source = {DataSource::listed_pictures, {folder}};
    source.pictures.push_back({name.string(), {name.begin()->string()}});
  }
  if (sources.size() < 2 || !sources.contains(Split::train)) return {};
  check_file(outside.empty(), folder / outside,
             "is in no split, though the classes have folders for their splits, as in {}; move it into one",
             sources[Split::train].pictures[0].name);
  return sources;
}

}  // namespace reelgrad::detail
