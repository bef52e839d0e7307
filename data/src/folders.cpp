// What folders hold.

#include <algorithm>

#include "data/src/data_sources.h"
#include "data/src/picture_format.h"

namespace reelgrad {
namespace detail {
namespace {

constexpr int max_folder_depth = 16;

/// Unlike paths, they know their kind without asking the disk again.
using Entries = std::vector<std::filesystem::directory_entry>;

Entries entries_of(const std::filesystem::path& folder) {
  Entries entries;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder, error), end; entry != end; entry.increment(error)) {
    const std::string name = lower_case(entry->path().filename().string());
    if (name.starts_with('.') || is_one_of(name, {"thumbs.db", "desktop.ini", "__macosx", "@eadir"}))
      continue;
    if (!is_own_output(*entry)) entries.push_back(*entry);
  }
  check_file(!error, folder, "cannot list: {}", error.message());
  std::ranges::sort(entries, {}, [](const auto& entry) { return std::string_view(entry.path().native()); });
  return entries;
}

bool leads_to_folder(const std::filesystem::directory_entry& entry) {
  std::error_code ignored;
  return entry.is_directory(ignored);
}

void collect_files(const std::filesystem::path& root, const std::filesystem::path& folder, int depth,
                   FileTest is_wanted, Paths& files) {
  check_file(depth <= max_folder_depth, root / folder, "is more than {} folders deep; do links form a loop?",
             max_folder_depth);
  for (const std::filesystem::directory_entry& entry : entries_of(root / folder)) {
    if (leads_to_folder(entry)) {
      collect_files(root, folder / entry.path().filename(), depth + 1, is_wanted, files);
    } else if (is_wanted(entry)) {
      files.push_back(folder / entry.path().filename());
    }
  }
}

/// Whether the camera has put the same picture beside its raw file.
bool has_developed_copy(std::filesystem::path raw) {
  const std::array extensions = {".jpg", ".JPG", ".jpeg", ".JPEG", ".heic", ".HEIC", ".tif", ".TIF", ".png"};
  return std::any_of(extensions.begin(), extensions.end(), [&](const char* extension) {
    std::error_code ignored;
    return std::filesystem::exists(raw.replace_extension(extension), ignored);
  });
}

}  // namespace

std::string lower_case(std::string text) {
  for (char& c : text) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  return text;
}

bool is_one_of(std::string_view word, std::initializer_list<std::string_view> choices) {
  return std::find(choices.begin(), choices.end(), word) != choices.end();
}

bool is_folder(const std::filesystem::path& path) {
  std::error_code ignored;
  return std::filesystem::is_directory(path, ignored);
}

Paths list_folder(const std::filesystem::path& folder) {
  const Entries entries = entries_of(folder);
  return {entries.begin(), entries.end()};
}

Paths files_in(const std::filesystem::path& folder) {
  Paths files;
  for (const std::filesystem::directory_entry& entry : entries_of(folder)) {
    if (!leads_to_folder(entry)) files.push_back(entry);
  }
  return files;
}

bool holds_pictures(const std::filesystem::path& folder) {
  return std::ranges::any_of(files_in(folder), is_picture);
}

Paths find_files(const std::filesystem::path& folder, FileTest is_wanted) {
  Paths files;
  collect_files(folder, {}, 0, is_wanted, files);
  return files;
}

bool is_camera_raw(const std::filesystem::path& file) {
  return is_one_of(
      lower_case(file.extension().string()),
      {".3fr", ".arw", ".cr2", ".cr3", ".crw", ".dcr", ".dng", ".erf", ".gpr", ".iiq", ".kdc", ".mef", ".mos",
       ".mrw", ".nef", ".nrw", ".orf", ".pef", ".raf", ".rw2", ".rwl", ".sr2", ".srf", ".srw", ".x3f"});
}

bool has_picture_extension(const std::filesystem::path& file) {
  const std::string extension = lower_case(file.extension().string());
  // Kinds that cannot be decoded count too, so that they are reported rather than silently left out.
  return is_one_of(extension, {".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".gif", ".tif", ".tiff", ".webp",
                               ".heic", ".heif", ".avif", ".pbm", ".pgm", ".ppm", ".pnm"}) ||
         is_one_of(extension, {".jp2",   ".j2k", ".jpf", ".jpx", ".jxl",  ".jxr", ".jls", ".dcm",
                               ".dicom", ".psd", ".xcf", ".exr", ".fits", ".qoi", ".tga", ".pcx",
                               ".dds",   ".pam", ".pfm", ".sgi", ".ras",  ".xbm", ".xpm", ".svg"});
}

bool is_picture(const std::filesystem::path& file) {
  if (has_picture_extension(file)) return true;
  if (is_camera_raw(file)) return !has_developed_copy(file);
  std::error_code ignored;
  if (!std::filesystem::is_regular_file(file, ignored)) return false;
  // Map programs put overviews, which are TIFFs, beside a picture, and text may start as a PGM does.
  if (is_one_of(lower_case(file.extension().string()), {".ovr", ".msk", ".txt"}) || is_table(file))
    return false;
  const InputFile input(file);
  return picture_format(input.read(0, std::min<int64_t>(input.size(), picture_signature_bytes))) !=
         PictureFormat::unknown;
}

bool is_table(const std::filesystem::path& file) {
  return is_one_of(lower_case(file.extension().string()), {".csv", ".tsv"});
}

bool is_npz(const std::filesystem::path& file) {
  return lower_case(file.extension().string()) == ".npz" && !is_folder(file);
}

}  // namespace detail

std::vector<std::filesystem::path> find_pictures(const std::filesystem::path& folder) {
  return detail::find_files(folder, detail::is_picture);
}

}  // namespace reelgrad
