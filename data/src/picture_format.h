#pragma once

#include <filesystem>
#include <string_view>

namespace reelgrad::detail {

/// `unread` is a picture of a kind that has no decoder here.
enum class PictureFormat { unknown, unread, png, jpeg, bmp, gif, webp, tiff, heif, netpbm };

inline constexpr int picture_signature_bytes = 132;

constexpr bool has_bytes_at(std::string_view start, size_t at, std::string_view bytes) {
  return start.size() >= at && start.substr(at).starts_with(bytes);
}

/// The name of an `unread` format, or else nothing.
constexpr std::string_view unread_picture_kind(std::string_view start) {
  using namespace std::string_view_literals;
  if (has_bytes_at(start, 4, "jP  \r\n") || start.starts_with("\xff\x4f\xff\x51")) return "JPEG 2000";
  if (has_bytes_at(start, 4, "JXL \r\n")) return "JPEG XL";
  if (start.starts_with("II\xbc\1")) return "JPEG XR";
  if (has_bytes_at(start, 128, "DICM")) return "DICOM";
  if (start.starts_with("8BPS\0"sv)) return "Photoshop";
  if (start.starts_with("v/1\1")) return "OpenEXR";
  if (start.starts_with("#?RADIANCE")) return "Radiance";
  if (start.starts_with("SIMPLE  =")) return "FITS";
  return start.starts_with("qoif\0"sv) ? "QOI" : "";
}

/// From the first `picture_signature_bytes` of a file.
constexpr PictureFormat picture_format(std::string_view start) {
  using namespace std::string_view_literals;
  const auto has = [&](size_t at, std::string_view bytes) { return has_bytes_at(start, at, bytes); };
  if (has(0, "\x89PNG")) return PictureFormat::png;
  if (has(0, "\xff\xd8\xff")) return PictureFormat::jpeg;
  if (has(0, "BM") && has(15, "\0\0\0"sv)) return PictureFormat::bmp;  // text may start with "BM" too
  if (has(0, "GIF87a") || has(0, "GIF89a")) return PictureFormat::gif;
  if (has(0, "RIFF") && has(8, "WEBP")) return PictureFormat::webp;
  if (has(0, "II*\0"sv) || has(0, "MM\0*"sv) || has(0, "II+\0"sv) || has(0, "MM\0+"sv))
    return PictureFormat::tiff;
  for (const std::string_view brand :
       {"heic", "heix", "heim", "heis", "hevc", "mif1", "msf1", "avif", "avis"}) {
    if (has(4, "ftyp") && has(8, brand)) return PictureFormat::heif;
  }
  if (has(0, "P") && start.find_first_of("123456") == 1 && start.find_first_of(" \t\r\n") == 2)
    return PictureFormat::netpbm;
  return unread_picture_kind(start).empty() ? PictureFormat::unknown : PictureFormat::unread;
}

/// By its extension. Most are TIFFs inside, whose first page is only a thumbnail.
bool is_camera_raw(const std::filesystem::path& file);

}  // namespace reelgrad::detail
