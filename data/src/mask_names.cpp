#include "data/src/mask_names.h"

#include "io/src/text.h"

namespace reelgrad::detail {

std::string pairing_name(std::filesystem::path file) {
  while (has_picture_extension(file)) file.replace_extension();  // also of "7.jpg.png"
  return composed(file.string());
}

std::string without_mask_word(const std::string& name) {
  const auto is_mask_word = [](const std::string& word) {
    return is_one_of(lower_case(word),
                     {"mask", "seg", "segmentation", "label", "labels", "gt", "annotation"});
  };
  const size_t begin = name.rfind('/') + 1;
  const size_t first = name.find_first_of("_-. ", begin), last = name.find_last_of("_-. ");
  if (first == std::string::npos) return name;
  if (is_mask_word(name.substr(last + 1))) return name.substr(0, last);
  return is_mask_word(name.substr(begin, first - begin)) ? name.substr(0, begin) + name.substr(first + 1)
                                                         : name;
}

MixedFiles find_pictures_and_masks(const std::filesystem::path& folder) {
  const Paths all = find_pictures(folder);
  std::unordered_set<std::string> names;
  for (const std::filesystem::path& file : all) names.insert(pairing_name(file));
  MixedFiles found;
  for (const std::filesystem::path& file : all) {
    const std::string name = pairing_name(file), picture = without_mask_word(name);
    (picture != name && names.contains(picture) ? found.masks : found.pictures).push_back(file);
  }
  return found;
}

}  // namespace reelgrad::detail
