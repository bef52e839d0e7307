// A data set from a folder of pictures per class.

#include <reelgrad/data/preprocessing.h>

#include <algorithm>

#include "core/src/parallel.h"
#include "core/src/tensor_impl.h"
#include "data/src/data_sources.h"

namespace reelgrad::detail {
namespace {

constexpr int max_folder_depth = 16;

struct Picture {
  std::string name;  // under the root
  std::string class_name;
  Tensor cached = {};
};

void collect_pictures(const std::filesystem::path& root, const std::filesystem::path& folder, int depth,
                      std::vector<Picture>& pictures) {
  check_file(depth <= max_folder_depth, root / folder, "is more than {} folders deep; do links form a loop?",
             max_folder_depth);
  for (const std::filesystem::path& entry : list_folder(root / folder)) {
    const std::filesystem::path name = folder / entry.filename();
    if (is_folder(entry)) {
      collect_pictures(root, name, depth + 1, pictures);
    } else if (depth > 0 && is_picture(entry)) {
      pictures.push_back({name.string(), name.begin()->string()});
    }
  }
}

/// The size that a sample of the pictures has, or a square if they differ or are large.
std::array<int64_t, 2> choose_image_size(const std::filesystem::path& root,
                                         const std::vector<Picture>& pictures, const DataOptions& options) {
  const int64_t count = std::min<int64_t>(std::ssize(pictures), 32);
  std::vector<std::array<int64_t, 2>> sizes(count);
  parallel_for(count, [&](int64_t i) {
    try {
      const Tensor image = options.read_image(root / pictures[i * std::ssize(pictures) / count].name);
      sizes[i] = {image.size(1), image.size(2)};
    } catch (const FileError&) {
      sizes[i] = {};  // the pass over all pictures reports it
    }
  });
  std::erase(sizes, std::array<int64_t, 2>{});
  const int64_t limit = options.max_default_side;
  if (sizes.empty()) return {limit, limit};
  std::sort(sizes.begin(), sizes.end());
  const std::array<int64_t, 2> median = sizes[sizes.size() / 2];
  const int64_t longer = std::max(median[0], median[1]);
  if (sizes.front() == sizes.back() && longer <= limit) return median;
  return {std::min(longer, limit), std::min(longer, limit)};
}

/// Decodes each picture, keeps those that fit in the cache, drops damaged ones, and returns the most
/// channels.
int64_t check_and_cache(std::vector<Picture>& pictures, const std::function<Tensor(const Picture&)>& read,
                        DataOptions& options) {
  constexpr int64_t group = 128;  // what may be in memory beside the cache
  int64_t channels = 1;
  std::vector<Picture> readable;
  for (int64_t first = 0; first < std::ssize(pictures); first += group) {
    std::vector<std::optional<FileError>> errors(std::min(group, std::ssize(pictures) - first));
    parallel_for(std::ssize(errors), [&](int64_t i) {
      try {
        pictures[first + i].cached = read(pictures[first + i]);
      } catch (const FileError& error) {
        errors[i] = error;
      }
    });
    for (int64_t i = 0; i < std::ssize(errors); ++i) {
      if (errors[i]) {
        if (!options.on_damaged) throw FileError(*errors[i]);
        options.on_damaged(*errors[i]);
        continue;
      }
      Picture& picture = readable.emplace_back(std::move(pictures[first + i]));
      channels = std::max(channels, picture.cached.size(0));
      const auto bytes = static_cast<int64_t>(size_in_bytes(picture.cached) + sizeof(TensorImpl));
      if (bytes <= options.cache_bytes) {
        options.cache_bytes -= bytes;
      } else {
        picture.cached = {};
      }
    }
  }
  pictures = std::move(readable);
  return channels;
}

}  // namespace

DatasetParts open_class_folders(const std::filesystem::path& root, DataOptions& options) {
  const auto pictures = std::make_shared<std::vector<Picture>>();
  collect_pictures(root, {}, 0, *pictures);
  check_file(!pictures->empty(), root, "none of its folders holds a picture");
  check(options.read_image != nullptr,
        "{} holds pictures: link reelgrad::images and set DataOptions::read_image to reelgrad::read_image",
        root.string());

  const std::array<int64_t, 2> size =
      options.image_size ? *options.image_size : choose_image_size(root, *pictures, options);
  const auto read = [root = std::filesystem::absolute(root), size,
                     decode = options.read_image](const Picture& picture) {
    const Tensor image = decode(root / picture.name);
    return resize_image(image, {image.size(0), size[0], size[1]});
  };
  const int64_t channels = check_and_cache(*pictures, read, options);
  check_file(!pictures->empty(), root, "none of its pictures can be read");

  const auto image = [pictures, read](int64_t index) {
    const Picture& picture = (*pictures)[index];
    return picture.cached.defined() ? picture.cached : read(picture);
  };
  DatasetParts parts = {.image_shape = {channels, size[0], size[1]},
                        .labels = {},
                        .image = image,
                        .name = [pictures](int64_t index) { return (*pictures)[index].name; }};
  for (const Picture& picture : *pictures) {
    if (parts.classes.empty() || parts.classes.back() != picture.class_name) {
      parts.classes.push_back(picture.class_name);
    }
    parts.labels.push_back(std::ssize(parts.classes) - 1);
  }
  return parts;
}

}  // namespace reelgrad::detail
