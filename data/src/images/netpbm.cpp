// PBM, PGM and PPM, as text or binary. Netpbm's own library reports errors through the whole process.

#include <algorithm>
#include <charconv>

#include "data/src/images/decoders.h"
#include "data/src/images/samples.h"

namespace reelgrad::detail {
namespace {

class NetpbmReader {
 public:
  explicit NetpbmReader(const EncodedImage& file) : file_(file), rest_(file.bytes.substr(2)) {}

  DecodedImage read() {
    const int kind = file_.bytes[1] - '1';
    const bool is_text = kind < 3, is_bitmap = kind % 3 == 0;
    DecodedImage image = {.channels = kind % 3 == 2 ? 3 : 1};
    image.width = number();
    image.height = number();
    const std::uint32_t white = is_bitmap ? 1 : number();
    require(white > 0 && white <= 65535, "its white is not from 1 to 65535");
    image.sample_bytes = white > 255 ? 2 : 1;
    image.allocate(file_.path);

    const int bits = is_bitmap ? 1 : 8 * static_cast<int>(image.sample_bytes);
    const int64_t row_samples = image.width * image.channels, row_bytes = (row_samples * bits + 7) / 8;
    require(is_text || std::ssize(rest_) > image.height * row_bytes, "the file is truncated");
    const auto* binary = reinterpret_cast<const std::uint8_t*>(rest_.data());  // from the space before it
    const std::uint32_t new_white = file_.is_mask && !is_bitmap ? white : white > 255 ? 65535 : 255;
    for (int64_t y = 0; y < image.height; ++y) {
      for (int64_t i = 0; i < row_samples; ++i) {
        const std::uint32_t value = is_text ? number(is_bitmap ? 1 : std::string_view::npos)
                                            : packed_sample(binary + 1 + y * row_bytes, i, bits);
        require(value <= white, "a sample is above its white");
        image.set_sample(y, i, rescaled_sample(is_bitmap ? 1 - value : value, white, new_white));
      }
    }
    return image;
  }

 private:
  void require(bool ok, std::string_view cause) const {
    check_file(ok, file_.path, "is a damaged PBM, PGM or PPM image: {}", cause);
  }

  /// The next one, after spaces and comments.
  std::uint32_t number(size_t max_digits = std::string_view::npos) {
    const auto skip_to = [&](size_t at) { rest_.remove_prefix(std::min(at, rest_.size())); };
    constexpr std::string_view spaces = " \t\r\n\v\f";
    for (skip_to(rest_.find_first_not_of(spaces)); rest_.starts_with('#');
         skip_to(rest_.find_first_not_of(spaces)))
      skip_to(rest_.find_first_of("\r\n"));
    require(!rest_.empty(), "the file is truncated");
    std::uint32_t value = 0;
    const auto parsed =
        std::from_chars(rest_.data(), rest_.data() + std::min(max_digits, rest_.size()), value);
    require(parsed.ec == std::errc(), "it has text in the place of a number");
    skip_to(parsed.ptr - rest_.data());
    return value;
  }

  const EncodedImage& file_;
  std::string_view rest_;
};

}  // namespace

DecodedImage decode_netpbm(const EncodedImage& file) { return NetpbmReader(file).read(); }

}  // namespace reelgrad::detail
