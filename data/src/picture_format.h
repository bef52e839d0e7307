#pragma once

#include <string_view>

namespace reelgrad::detail {

enum class PictureFormat { unknown, png, jpeg };

/// From the first 8 bytes of a file.
constexpr PictureFormat picture_format(std::string_view start) {
  if (start.starts_with("\x89PNG")) return PictureFormat::png;
  return start.starts_with("\xff\xd8\xff") ? PictureFormat::jpeg : PictureFormat::unknown;
}

}  // namespace reelgrad::detail
