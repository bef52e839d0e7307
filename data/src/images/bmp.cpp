// No small library reads both run-length BMPs and a palette's indices.

#include <algorithm>
#include <bit>
#include <cstdlib>

#include "data/src/images/decoders.h"
#include "data/src/images/samples.h"

namespace reelgrad::detail {
namespace {

/// The bits of a pixel that hold one channel.
class BitField {
 public:
  explicit BitField(std::uint32_t mask)
      : mask_(mask), shift_(std::countl_zero(mask)), bits_(std::popcount(mask)) {}

  /// Fewer than eight bits are repeated to fill the byte.
  std::uint8_t of(std::uint32_t pixel) const {
    if (mask_ == 0) return 0;
    std::uint32_t value = (pixel & mask_) << shift_;
    for (int filled = bits_; filled < 8; filled *= 2) value |= value >> filled;
    return value >> 24;
  }

 private:
  std::uint32_t mask_;
  int shift_, bits_;
};

class BmpReader {
 public:
  explicit BmpReader(const EncodedImage& file) : file_(file), header_bytes_(number(14, 4)) {
    const bool is_os2 = header_bytes_ == 12;
    require(is_os2 || header_bytes_ >= 40, "its header is of an unknown kind");
    const int64_t height = is_os2 ? int64_t{number(20, 2)} : static_cast<std::int32_t>(number(22, 4));
    top_down_ = height < 0;
    image_.height = std::abs(height);
    image_.width = number(18, is_os2 ? 2 : 4);
    bits_ = static_cast<int>(number(is_os2 ? 24 : 28, 2));
    compression_ = is_os2 ? 0 : number(30, 4);
    start_ = number(10, 4);
    check_pixel_count(file.path, image_.height, image_.width);
  }

  DecodedImage read() {
    const bool is_indexed = bits_ == 1 || bits_ == 2 || bits_ == 4 || bits_ == 8;
    const bool has_fields = compression_ == bit_fields || compression_ == alpha_bit_fields;
    if ((compression_ == runs_of_8 && bits_ == 8) || (compression_ == runs_of_4 && bits_ == 4)) {
      read_runs();
    } else if (compression_ == plain && is_indexed) {
      read_indices();
    } else {
      require((compression_ == plain || has_fields) && (bits_ == 16 || bits_ == 24 || bits_ == 32),
              "its depth or compression is unknown");
      read_colors(has_fields);
    }
    if (is_indexed) image_.look_up(palette(), file_);
    return image_;
  }

 private:
  enum Compression : std::uint8_t { plain, runs_of_8, runs_of_4, bit_fields, alpha_bit_fields = 6 };

  void require(bool ok, std::string_view cause) const {
    check_file(ok, file_.path, "is a damaged or unsupported BMP image: {}", cause);
  }

  const std::uint8_t* bytes(int64_t at, int64_t count) const {
    require(at + count <= std::ssize(file_.bytes), "the file is truncated");
    return reinterpret_cast<const std::uint8_t*>(file_.bytes.data()) + at;
  }

  static std::uint32_t little_endian(const std::uint8_t* first, int count) {
    std::uint32_t value = 0;
    while (count > 0) value = value << 8 | first[--count];
    return value;
  }
  std::uint32_t number(int64_t at, int count) const { return little_endian(bytes(at, count), count); }

  /// Rows are counted in the file's order.
  const std::uint8_t* stored_row(int64_t y) const {
    return bytes(start_ + y * ((image_.width * bits_ + 31) / 32 * 4), (image_.width * bits_ + 7) / 8);
  }
  std::uint8_t* row(int64_t y) const { return image_.row(top_down_ ? y : image_.height - 1 - y); }

  void allocate(int64_t channels) {
    image_.channels = channels;
    image_.allocate(file_.path);
  }

  Palette palette() const {
    const int64_t first = 14 + header_bytes_, entry_bytes = header_bytes_ == 12 ? 3 : 4;
    Palette colors;
    for (int64_t at = first; at + entry_bytes <= start_ && std::ssize(colors) < 1 << bits_;
         at += entry_bytes) {
      const std::uint8_t* entry = bytes(at, 3);
      colors.push_back({entry[2], entry[1], entry[0]});
    }
    return colors;
  }

  void read_indices() {
    allocate(1);
    for (int64_t y = 0; y < image_.height; ++y) {
      const std::uint8_t* in = stored_row(y);
      for (int64_t x = 0; x < image_.width; ++x) row(y)[x] = packed_sample(in, x, bits_);
    }
  }

  /// Each pair of bytes is a run, or after a zero a command. Pixels that are passed over have index 0.
  void read_runs() {
    enum Command : std::uint8_t { next_row, end, move };
    allocate(1);
    std::fill_n(image_.pixels.get(), image_.height * image_.width, 0);
    for (int64_t at = start_, x = 0, y = 0;
         y < image_.height - 1 || (y < image_.height && x < image_.width);) {
      const std::uint8_t* pair = bytes(at, 2);
      at += 2;
      const auto put = [&](std::uint32_t index) {
        if (x < image_.width) row(y)[x++] = index;
      };
      if (pair[0] > 0) {
        for (int i = 0; i < pair[0]; ++i) put(packed_sample(pair + 1, i % (8 / bits_), bits_));
      } else if (pair[1] == next_row) {
        x = 0;
        ++y;
      } else if (pair[1] == end) {
        return;
      } else if (pair[1] == move) {
        x += number(at, 1);
        y += number(at + 1, 1);
        at += 2;
      } else {
        const int64_t count = int64_t{(pair[1] * bits_ + 15) / 16} * 2;
        const std::uint8_t* indices = bytes(at, count);
        for (int i = 0; i < pair[1]; ++i) put(packed_sample(indices, i, bits_));
        at += count;
      }
    }
  }

  /// There is alpha only where the header gives it bits, and some pixel uses them. Other bits are padding.
  void read_colors(bool has_fields) {
    using Masks = std::array<std::uint32_t, 4>;
    Masks masks = bits_ == 16 ? Masks{0x7c00, 0x3e0, 0x1f} : Masks{0xff0000, 0xff00, 0xff};
    if (has_fields) masks = {number(54, 4), number(58, 4), number(62, 4)};
    if (compression_ == alpha_bit_fields || (has_fields && header_bytes_ >= 56)) masks[3] = number(66, 4);
    const std::array fields = {BitField(masks[0]), BitField(masks[1]), BitField(masks[2]),
                               BitField(masks[3])};
    allocate(masks[3] != 0 ? 4 : 3);
    std::uint32_t used_bits = 0;
    for (int64_t y = 0; y < image_.height; ++y) {
      const std::uint8_t* in = stored_row(y);
      std::uint8_t* out = row(y);
      for (int64_t x = 0; x < image_.width; ++x, in += bits_ / 8) {
        const std::uint32_t pixel = little_endian(in, bits_ / 8);
        used_bits |= pixel;
        for (int64_t c = 0; c < image_.channels; ++c) *out++ = fields[c].of(pixel);
      }
    }
    if (image_.channels == 4 && (used_bits & masks[3]) == 0)
      image_.fold_last_channel<std::uint8_t>([](std::uint32_t value, std::uint32_t) { return value; });
    image_.put_on_white();
  }

  const EncodedImage& file_;
  int64_t header_bytes_;
  int64_t start_ = 0;  // of the pixels
  int bits_ = 0;
  std::uint32_t compression_ = plain;
  bool top_down_ = false;
  DecodedImage image_;
};

}  // namespace

DecodedImage decode_bmp(const EncodedImage& file) { return BmpReader(file).read(); }

}  // namespace reelgrad::detail
