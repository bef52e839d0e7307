#pragma once

#include <string_view>

namespace reelgrad::detail {

enum class PictureFormat { unknown, png, jpeg, bmp, gif, webp, tiff };

inline constexpr int picture_signature_bytes = 18;

/// From the first `picture_signature_bytes` of a file.
constexpr PictureFormat picture_format(std::string_view start) {
  using namespace std::string_view_literals;
  const auto has = [&](size_t at, std::string_view bytes) {
    return start.size() >= at && start.substr(at).starts_with(bytes);
  };
  if (has(0, "\x89PNG")) return PictureFormat::png;
  if (has(0, "\xff\xd8\xff")) return PictureFormat::jpeg;
  if (has(0, "BM") && has(15, "\0\0\0"sv)) return PictureFormat::bmp;  // text may start with "BM" too
  if (has(0, "GIF87a") || has(0, "GIF89a")) return PictureFormat::gif;
  if (has(0, "RIFF") && has(8, "WEBP")) return PictureFormat::webp;
  const bool tiff = has(0, "II*\0"sv) || has(0, "MM\0*"sv) || has(0, "II+\0"sv) || has(0, "MM\0+"sv);
  return tiff ? PictureFormat::tiff : PictureFormat::unknown;
}

}  // namespace reelgrad::detail
