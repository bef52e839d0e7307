#include "data/src/picture_index.h"

#include <algorithm>
#include <charconv>

#include "data/src/cells.h"
#include "io/src/text.h"

namespace reelgrad::detail {
namespace {

std::string with_slashes(const std::string& name) {
  std::string text = composed(name);
  std::replace(text.begin(), text.end(), '\\', '/');
  return text;
}

std::string url_decoded(std::string_view url) {
  std::string text;
  for (size_t i = 0; i < url.size(); ++i) {
    const char* const digits = url.data() + i + 1;
    std::uint8_t byte = url[i];
    if (byte == '%' && i + 2 < url.size()) {
      std::uint8_t code = 0;
      if (std::from_chars(digits, digits + 2, code, 16).ptr == digits + 2) byte = code, i += 2;
    }
    text += static_cast<char>(byte);
  }
  return text;
}

/// The path in a URL. Label Studio serves "/data/local-files/?d=PATH", and stores an upload as
/// "/data/upload/PROJECT/1a2b3c4d-NAME".
std::string path_in_url(const std::string& url) {
  const size_t query = url.find('?');
  const bool local = query != url.npos && url.compare(query, 3, "?d=") == 0;
  return url_decoded(local ? url.substr(query + 3) : url.substr(0, query));
}

std::string without_upload_prefix(const std::string& path) {
  const std::string name = path.substr(path.rfind('/') + 1);
  const bool prefixed = name.find_first_not_of("0123456789abcdef") == 8 && name[8] == '-';
  return prefixed && path.find("upload/") != path.npos ? name.substr(9) : path;
}

}  // namespace

PictureIndex::PictureIndex(const Paths& pictures, const DataOptions& options)
    : restores_names_(!options.earlier_run) {
  for (const std::filesystem::path& picture : pictures) {
    const size_t number = names_.size();
    names_.push_back(picture.string());
    std::optional<Split>& split = splits_.emplace_back();
    for (const std::filesystem::path& folder : picture.parent_path()) {
      if (const std::optional<Split> named = split_in_name(folder)) split = named;
    }
    has_training_folder_ = has_training_folder_ || split == Split::train;
    for (std::string ending = lower_case(with_slashes(names_.back()));;) {
      by_ending_[ending].push_back(number);
      if (has_picture_extension(picture)) by_ending_[ending.substr(0, ending.rfind('.'))].push_back(number);
      const size_t slash = ending.find('/');
      if (slash == std::string::npos) break;
      folders_.insert(ending.substr(0, slash));
      ending.erase(0, slash + 1);
    }
  }
}

const std::vector<size_t>* PictureIndex::matches(const std::string& cell) const {
  constexpr size_t longest_path = 4096;
  if (cell.size() > longest_path) return nullptr;
  std::string ending = lower_case(std::filesystem::path(with_slashes(cell)).lexically_normal().string());
  for (;;) {
    const auto found = by_ending_.find(ending);
    if (found != by_ending_.end()) return &found->second;
    const size_t slash = ending.find('/');
    if (slash == std::string::npos) return nullptr;
    // If "cats/1.jpg" is missing, "dogs/1.jpg" is no stand-in.
    const bool last_folder = slash == ending.rfind('/');
    if (last_folder && folders_.contains(ending.substr(0, slash))) return nullptr;
    ending.erase(0, slash + 1);
  }
}

std::string PictureIndex::restored(const std::string& cell) const {
  if (!restores_names_) return cell;
  const std::string path = path_in_url(cell), original = without_zero_decimals(without_upload_prefix(path));
  if (original == cell || matches(cell) != nullptr) return cell;
  return matches(path) != nullptr ? path : original;
}

std::vector<size_t> PictureIndex::find(const std::string& cell, Split split) const {
  const std::string name_given = restored(cell);
  const std::vector<size_t>* all = matches(name_given);
  if (all == nullptr) return {};
  std::vector<size_t> found = *all;
  const auto prefer = [&](const auto& is_better) {
    if (std::any_of(found.begin(), found.end(), is_better)) std::erase_if(found, std::not_fn(is_better));
  };
  const std::filesystem::path given = with_slashes(name_given);
  // Nor is "test/1.jpg" one for the "1.jpg" that the training folder lacks.
  if (split == Split::train && has_training_folder_ && !given.has_parent_path()) {
    std::erase_if(found, [&](size_t picture) { return splits_[picture] == Split::test; });
  }
  if (found.size() < 2) return found;
  prefer([&](size_t picture) { return splits_[picture] == split; });
  if (split == Split::validation) prefer([&](size_t picture) { return splits_[picture] == Split::train; });
  prefer([&](size_t picture) { return given.has_parent_path() && with_slashes(names_[picture]) == given; });
  prefer([&](size_t picture) {
    const std::filesystem::path name = with_slashes(names_[picture]);
    return name.filename() == given.filename() || name.stem() == given.filename();
  });
  return found;
}

}  // namespace reelgrad::detail
