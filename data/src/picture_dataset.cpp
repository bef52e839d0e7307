// A data set of picture files.

#include <reelgrad/data/preprocessing.h>

#include <algorithm>

#include "core/src/parallel.h"
#include "core/src/tensor_impl.h"
#include "data/src/picture_labels.h"

namespace reelgrad::detail {
namespace {

struct Picture {
  LabelledPicture listed;
  Tensor cached = {};
  std::uint64_t fingerprint = 0, file_fingerprint = 0;
};

void report_damage(const FileError& error, const DataOptions& options) {
  if (!options.on_damaged) throw FileError(error);
  options.on_damaged(error);
}

void report_faults(const DataSource& source, const DataOptions& options) {
  for (const FileError& fault : source.faults) report_damage(fault, options);
  for (const auto& [table, rows] : source.faulty_rows) {
    for (const CsvRow& row : rows) {
      const std::string& lacks = row.cells[1];
      report_damage(FileError(fmt::format("{}: row {} names the picture \"{:.200}\", {}", table.string(),
                                          row.number, row.cells[0],
                                          lacks == "p"   ? "which is missing"
                                          : lacks == "l" ? "but gives it no label"
                                                         : "but gives it no group")),
                    options);
    }
  }
}

/// Those that a table should give a group, but does not, count as damaged.
std::vector<Picture> pictures_with_groups(const DataSource& source, const DataOptions& options) {
  std::vector<Picture> pictures;
  for (LabelledPicture& listed : pictures_of(source)) {
    if (source.groups && !listed.group) {
      const auto found = source.groups->of_picture.find(listed.name);
      if (found == source.groups->of_picture.end()) {
        report_damage(
            FileError(fmt::format("{}: gives the picture {} no group", source.groups->table.string(),
                                  (source.paths[0] / listed.name).string())),
            options);
        continue;
      }
      listed.group = found->second;
    }
    pictures.push_back({std::move(listed)});
  }
  return pictures;
}

/// The size that a sample of the pictures has, or a square if they differ or are large.
std::array<int64_t, 2> choose_image_size(const std::filesystem::path& root,
                                         const std::vector<Picture>& pictures, const DataOptions& options) {
  const int64_t count = std::min<int64_t>(std::ssize(pictures), 32);
  std::vector<std::array<int64_t, 2>> sizes(count);
  parallel_for(count, [&](int64_t i) {
    try {
      const Tensor image = options.decode_image(root / pictures[i * std::ssize(pictures) / count].listed.name,
                                                options.max_default_side);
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
int64_t check_and_cache(const std::filesystem::path& root, std::vector<Picture>& pictures,
                        const std::function<Tensor(const Picture&)>& read, DataOptions& options) {
  constexpr int64_t group = 128;  // what may be in memory beside the cache
  int64_t channels = 1;
  std::vector<Picture> readable;
  for (int64_t first = 0; first < std::ssize(pictures); first += group) {
    std::vector<std::optional<FileError>> errors(std::min(group, std::ssize(pictures) - first));
    parallel_for(std::ssize(errors), [&](int64_t i) {
      try {
        Picture& picture = pictures[first + i];
        picture.cached = read(picture);
        picture.fingerprint = image_fingerprint(picture.cached);
        picture.file_fingerprint = hash_of_file(root / picture.listed.name);
      } catch (const FileError& error) {
        errors[i] = error;
      }
    });
    for (int64_t i = 0; i < std::ssize(errors); ++i) {
      if (errors[i]) {
        report_damage(*errors[i], options);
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

DatasetParts open_pictures(const DataSource& source, DataOptions& options) {
  const std::filesystem::path& root = source.paths[0];
  if (options.on_note) std::ranges::for_each(source.notes, std::ref(options.on_note));
  report_faults(source, options);
  const auto pictures = std::make_shared<std::vector<Picture>>(pictures_with_groups(source, options));
  check_file(!pictures->empty(), root, "none of its folders holds a picture with a label");
  check(options.decode_image != nullptr,
        "{} holds pictures: link reelgrad::images and start from picture_options()", root.string());

  const std::array<int64_t, 2> size =
      options.image_size ? *options.image_size : choose_image_size(root, *pictures, options);
  const auto read = [root = std::filesystem::absolute(root), size, fit = options.fit,
                     decode = options.decode_image](const Picture& picture) {
    const Tensor image = decode(root / picture.listed.name, std::max(size[0], size[1]));
    return fit_image(image, {image.size(0), size[0], size[1]}, fit);
  };
  const int64_t channels = check_and_cache(root, *pictures, read, options);
  check_file(!pictures->empty(), root, "none of its pictures can be read");

  const auto image = [pictures, read](int64_t index) {
    const Picture& picture = (*pictures)[index];
    return picture.cached.defined() ? picture.cached : read(picture);
  };
  DatasetParts parts = {.image_shape = {channels, size[0], size[1]},
                        .labels = {},
                        .image = image,
                        .name = [pictures](int64_t index) { return (*pictures)[index].listed.name; },
                        .fingerprint = [pictures](int64_t index) { return (*pictures)[index].fingerprint; }};
  parts.file_fingerprint = [pictures](int64_t index) { return (*pictures)[index].file_fingerprint; };
  std::vector<LabelledPicture> labelled;
  for (Picture& picture : *pictures) {
    labelled.push_back(std::exchange(picture.listed, {picture.listed.name}));
    parts.streams = parts.streams || !picture.cached.defined();
  }
  add_picture_labels(parts, source, std::move(labelled), options);
  return parts;
}

}  // namespace reelgrad::detail
