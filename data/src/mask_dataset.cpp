// A data set of pictures, and of their masks.

#include <reelgrad/core/factory.h>

#include <algorithm>
#include <bitset>
#include <cmath>
#include <mutex>

#include "core/src/parallel.h"
#include "core/src/tensor_impl.h"
#include "data/src/mask_names.h"

namespace reelgrad::detail {

namespace {

using MaskValues = std::bitset<256>;

struct MaskFile {
  std::string picture;  // under the pictures' folder
  std::filesystem::path path = {};
  std::optional<FileError> fault = {};
  int64_t height = 0;
  int64_t width = 0;
  MaskValues values = {};
};

/// One for each picture.
std::vector<MaskFile> pair_masks(const std::filesystem::path& pictures, const std::filesystem::path& masks) {
  const MixedFiles files = pictures == masks ? find_pictures_and_masks(pictures)
                                             : MixedFiles{find_pictures(pictures), find_pictures(masks)};
  std::vector<MaskFile> pairs;
  std::map<std::string, size_t> position;
  for (const std::filesystem::path& picture : files.pictures) {
    const auto entry = position.emplace(pairing_name(picture), pairs.size());
    if (!entry.second) {
      fail_file(pictures, "has both {} and {}, so a mask of that name could be for either",
                pairs[entry.first->second].picture, picture.string());
    }
    pairs.push_back({picture.string()});
  }
  for (const std::filesystem::path& mask : files.masks) {
    auto entry = position.find(pairing_name(mask));
    if (entry == position.end()) entry = position.find(without_mask_word(pairing_name(mask)));
    if (entry == position.end()) continue;
    MaskFile& pair = pairs[entry->second];
    check_file(pair.path.empty(), masks, "has both {} and {} for the picture {}; keep one",
               pair.path.filename().string(), mask.filename().string(), pair.picture);
    pair.path = masks / mask;
  }
  return pairs;
}

Tensor read_mask(const std::filesystem::path& path, const decltype(DataOptions::decode_mask)& decode) {
  const Tensor mask = decode(path);
  check(mask.dtype() == uint8 && mask.dim() == 2 && mask.numel() > 0,
        "decode_mask must give uint8 [H, W], not {} {}", mask.dtype(), mask.shape());
  return mask;
}

/// Notes the size and the values. Smoothing leaves many values that only edges have, and they are no classes.
void survey_mask(MaskFile& file, const Tensor& mask) {
  constexpr size_t max_edge_values = 16;
  file.height = mask.size(0);
  file.width = mask.size(1);
  const std::vector<std::uint8_t> pixels = mask.to_vector<std::uint8_t>();
  std::array<bool, 256> occurs = {}, fills_square = {};
  for (int64_t y = 0; y < file.height; ++y) {
    for (int64_t x = 0, at = y * file.width; x < file.width; ++x, ++at) {
      const std::uint8_t value = pixels[at];
      occurs[value] = true;
      if (fills_square[value] || x == 0 || y == 0) continue;
      fills_square[value] =
          pixels[at - 1] == value && pixels[at - file.width] == value && pixels[at - file.width - 1] == value;
    }
  }
  for (size_t value = 0; value < occurs.size(); ++value) file.values[value] = occurs[value];
  const auto solid = static_cast<size_t>(std::count(fills_square.begin(), fills_square.end(), true));
  check_file(file.values.count() - solid <= std::max(solid, max_edge_values), file.path,
             "is a mask with soft edges: most of its {} values fill no area. Threshold it, and resize masks "
             "only by nearest neighbour",
             file.values.count());
}

/// The masks that can be read, by the absolute paths of their pictures.
using MaskFiles = std::map<std::filesystem::path, MaskFile>;

/// Lists the pictures that have a sound mask in `listed`, and the others as its faults.
MaskFiles survey_masks(const DataSource& source, const DataOptions& options, DataSource& listed) {
  const std::filesystem::path &pictures = source.paths[0], &masks = source.paths[1];
  std::vector<MaskFile> pairs = pair_masks(pictures, masks);
  std::erase_if(pairs, [&](const MaskFile& pair) { return !source.has(pair.picture); });
  check_file(!pairs.empty(), pictures, "holds no pictures");
  parallel_for(std::ssize(pairs), [&](int64_t i) {
    MaskFile& file = pairs[i];
    try {
      check_file(!file.path.empty(), pictures / file.picture, "has no mask of the same name in {}",
                 masks.string());
      survey_mask(file, read_mask(file.path, options.decode_mask));
    } catch (const FileError& error) {
      file.fault = error;
    }
  });
  MaskFiles sound;
  for (const MaskFile& file : pairs) {
    if (file.fault) {
      listed.faults.push_back(*file.fault);
    } else {
      listed.pictures.push_back({file.picture, {"0"}});
      sound[std::filesystem::absolute(pictures / file.picture)] = file;
    }
  }
  if (sound.empty()) throw FileError(listed.faults.front());
  return sound;
}

/// The smaller of the two may have had its sides rounded, as a JPEG at a reduced scale has.
void check_mask_ratio(const MaskFile& mask, const Tensor& picture) {
  const int64_t height = picture.size(1), width = picture.size(2);
  const bool same_scale = height == mask.height || width == mask.width;
  const int64_t slack = same_scale ? 1 : std::max({height, width, mask.height, mask.width});
  check_file(std::abs(height * mask.width - width * mask.height) < slack, mask.path,
             "has {} x {} pixels, but the sides of its picture {} are as {} to {}", mask.width, mask.height,
             mask.picture, width, height);
}

/// Whether 1 and 255 are two ways to store white: no other value but 0 occurs, and no mask has both.
bool masks_are_black_and_white(const std::vector<MaskFile>& files) {
  return std::all_of(files.begin(), files.end(), [](const MaskFile& file) {
    return MaskValues(file.values).reset(0).reset(file.values[1] ? 1 : 255).none();
  });
}

std::vector<std::string> find_mask_classes(const std::vector<MaskFile>& files) {
  constexpr size_t small_indices = 16;
  MaskValues values;
  for (const MaskFile& file : files) values |= file.values;
  if (values[255] && masks_are_black_and_white(files)) {
    values.reset(1);
  } else if ((values << (values.size() - small_indices)).count() >= 2) {
    values.reset(unlabelled_pixel);
  }
  std::vector<std::string> classes;
  for (size_t value = 0; value < values.size(); ++value) {
    if (values[value]) classes.push_back(std::to_string(value));
  }
  return classes;
}

/// For each value in a file, that in the target, or -1.
using MaskPositions = std::array<int, 256>;

/// Classes that are not all named after values are numbered by position.
MaskPositions find_mask_positions(const std::vector<std::string>& classes,
                                  const std::vector<MaskFile>& files) {
  check(classes.size() <= unlabelled_pixel, "masks have at most {} classes, not {}", unlabelled_pixel,
        classes.size());
  const std::vector<int64_t> values = match_classes(classes, numbered_classes(256));
  const bool named_after_values = std::find(values.begin(), values.end(), -1) == values.end();
  MaskPositions positions;
  positions.fill(-1);
  for (int i = 0; i < std::ssize(classes); ++i) positions[named_after_values ? values[i] : i] = i;
  if (classes.size() == 2 && positions[0] >= 0 && masks_are_black_and_white(files))
    positions[1] = positions[255] = std::max(positions[1], positions[255]);
  if (positions[255] < 0) positions[255] = unlabelled_pixel;
  for (const MaskFile& file : files) {
    for (size_t value = 0; value < positions.size(); ++value) {
      check_file(!file.values[value] || positions[value] >= 0, file.path,
                 "has pixels of the value {}, which is none of the {} classes that are trained", value,
                 classes.size());
    }
  }
  return positions;
}

/// Reads each mask when it is first wanted, and keeps those that the cache has room for.
class MaskTargets {
 public:
  MaskTargets(const std::vector<MaskFile>& files, const MaskPositions& positions, const Shape& image_shape,
              DataOptions& options)
      : entries_(files.size()), positions_(positions), decode_(options.decode_mask) {
    for (size_t i = 0; i < files.size(); ++i) {
      const auto height = static_cast<double>(files[i].height), width = static_cast<double>(files[i].width);
      // Twice what the picture gets, so that sampling it a second time hardly moves an edge.
      const double scale = std::min(1.0, 2 * std::max(static_cast<double>(image_shape[1]) / height,
                                                      static_cast<double>(image_shape[2]) / width));
      Entry& entry = entries_[i];
      entry.path = std::filesystem::absolute(files[i].path);
      entry.height = std::llround(height * scale);
      entry.width = std::llround(width * scale);
      const int64_t bytes = entry.height * entry.width + int64_t{sizeof(TensorImpl)};
      entry.is_kept = bytes <= options.cache_bytes;
      if (entry.is_kept) options.cache_bytes -= bytes;
    }
  }

  bool streams() const {
    return std::any_of(entries_.begin(), entries_.end(), [](const Entry& entry) { return !entry.is_kept; });
  }

  Tensor get(int64_t index) {
    Entry& entry = entries_[index];
    if (!entry.is_kept) return read(entry);
    if (const std::lock_guard lock(mutex_); entry.kept.defined()) return entry.kept;
    const Tensor target = read(entry);
    const std::lock_guard lock(mutex_);
    return entry.kept = target;
  }

 private:
  struct Entry {
    std::filesystem::path path;
    int64_t height = 0;
    int64_t width = 0;
    bool is_kept = false;
    Tensor kept;
  };

  Tensor read(const Entry& entry) const {
    const Tensor mask = read_mask(entry.path, decode_).contiguous();
    const int64_t height = mask.size(0), width = mask.size(1);
    std::vector<int64_t> columns(entry.width);
    for (int64_t x = 0; x < entry.width; ++x) columns[x] = (2 * x + 1) * width / (2 * entry.width);
    Tensor target = empty({entry.height, entry.width}, {.dtype = uint8});
    std::uint8_t* out = writable<std::uint8_t>(target);
    for (int64_t y = 0; y < entry.height; ++y) {
      const std::uint8_t* row = mask.data<std::uint8_t>() + (2 * y + 1) * height / (2 * entry.height) * width;
      for (const int64_t column : columns) {
        const int position = positions_[row[column]];
        check_file(position >= 0, entry.path, "has changed since the data was opened");
        *out++ = static_cast<std::uint8_t>(position);
      }
    }
    return target;
  }

  std::vector<Entry> entries_;
  MaskPositions positions_;
  decltype(DataOptions::decode_mask) decode_;
  std::mutex mutex_;
};

}  // namespace

DatasetParts open_masks(const DataSource& source, DataOptions& options) {
  const std::filesystem::path& root = source.paths[0];
  check(options.decode_image != nullptr && options.decode_mask != nullptr,
        "{} holds masks: link reelgrad::images and start from picture_options()", source.paths[1].string());
  DataSource listed = source;
  listed.kind = DataSource::listed_pictures;
  const auto masks = std::make_shared<const MaskFiles>(survey_masks(source, options, listed));

  DataOptions checking = options;
  checking.task = Task::classes;
  checking.classes = {};
  checking.decode_image = [masks, decode = options.decode_image](const std::filesystem::path& path,
                                                                 int64_t side) {
    Tensor picture = decode(path, side);
    check_mask_ratio(masks->at(std::filesystem::absolute(path)), picture);
    return picture;
  };
  DatasetParts parts = open_pictures(listed, checking);
  options.cache_bytes = checking.cache_bytes;

  parts.task = Task::masks;
  parts.size = std::ssize(parts.labels);
  parts.labels = {};
  std::vector<MaskFile> files;
  files.reserve(parts.size);
  for (int64_t i = 0; i < parts.size; ++i)
    files.push_back(masks->at(std::filesystem::absolute(root / parts.name(i))));
  parts.classes = options.classes.empty() ? find_mask_classes(files) : options.classes;
  check_file(parts.classes.size() > 1, source.paths[1], "its masks have only one class, {}",
             parts.classes[0]);
  const auto targets = std::make_shared<MaskTargets>(files, find_mask_positions(parts.classes, files),
                                                     parts.image_shape, options);
  parts.target = [targets](int64_t index) { return targets->get(index); };
  parts.streams = parts.streams || targets->streams();
  return parts;
}

}  // namespace reelgrad::detail
