// BMP, GIF, WebP and TIFF; 16 bits; and JPEGs at a reduced scale.

#include <reelgrad/reelgrad.h>

#include <cmath>
#include <map>

#include "tests/support/files.h"
#include "tests/support/pictures/pictures.h"
#include "tests/support/testing.h"

namespace reelgrad::testing {
namespace {

using Samples = std::vector<std::int64_t>;

std::string little_endian(const Samples& values, int bytes) {
  std::string text;
  for (const std::int64_t value : values) {
    for (int i = 0; i < bytes; ++i) text += static_cast<char>(value >> (8 * i));
  }
  return text;
}

std::string from_hex(const std::string& digits) {
  std::string bytes;
  for (size_t i = 0; i < digits.size(); i += 2)
    bytes += static_cast<char>(std::stoi(digits.substr(i, 2), nullptr, 16));
  return bytes;
}

enum TiffTag {
  bits = 258,
  colors = 262,
  turn = 274,
  channel_count = 277,
  tile_width = 322,
  tile_length = 323,
  sample_format = 339
};

/// 3 by 2 and uncompressed, in one strip or tile.
std::string tiff_bytes(std::map<int, std::int64_t> tags, const Samples& samples) {
  const std::string pixels = little_endian(samples, static_cast<int>(tags.at(bits) / 8));
  const bool tiled = tags.contains(tile_width);
  tags.insert({{256, 3}, {257, 2}, {tiled ? 324 : 273, 8}, {tiled ? 325 : 279, std::ssize(pixels)}});
  std::string file = "II" + little_endian({42}, 2) + little_endian({8 + std::ssize(pixels)}, 4) + pixels +
                     little_endian({std::ssize(tags)}, 2);
  for (const auto& tag : tags) file += little_endian({tag.first, 3}, 2) + little_endian({1, tag.second}, 4);
  return file + little_endian({0}, 4);
}

/// Red, green and blue above two dark pixels and one that is white or transparent.
std::vector<std::string> six_pixels_in_each_format() {
  return {
      "BM" + little_endian({78, 0, 54, 40, 3, 2, 1 + (24 << 16), 0, 24, 0, 0, 0, 0}, 4) +
          little_endian(
              {30, 20, 10, 60, 50, 40, 255, 255, 255, 0, 0, 0, 0, 0, 255, 0, 255, 0, 255, 0, 0, 0, 0, 0}, 1),
      from_hex("474946383961030002008200000000000000ff0a141e00ff0028323cff000000000000000021f90401000000002c"
               "0000000003000200000809000b0c082080008080003b"),
      from_hex("524946463e000000574542505650384c310000002f024000102f40986db439ec7dfe96a741266d93bf1ee6dfe504"
               "020423fe2fcd7f00f8c9a3b205020132448b2511fd8f1c00"),
      tiff_bytes({{bits, 8}, {colors, 2}, {channel_count, 3}},
                 {255, 0, 0, 0, 255, 0, 0, 0, 255, 10, 20, 30, 40, 50, 60, 255, 255, 255})};
}

TEST_CASE("BMP, GIF, WebP and TIFF are read whatever their names, and refused when cut short") {
  const TempFolder folder;
  for (const std::string& file : six_pixels_in_each_format()) {
    INFO(file.substr(0, 2));
    const Tensor image = decode_image(folder.write("a.jpg", file));
    CHECK(image.shape() == Shape{3, 2, 3});
    CHECK(image.to_vector<std::int64_t>() ==
          Samples{255, 0, 0, 10, 40, 255, 0, 255, 0, 20, 50, 255, 0, 0, 255, 30, 60, 255});
    for (size_t size = 1; size + 5 < file.size(); size += 3) {
      check_error([&] { decode_image(folder.write("cut.jpg", file.substr(0, size))); }, {"cut.jpg"});
    }
  }
  std::string huge = six_pixels_in_each_format()[0];
  huge.replace(18, 8, little_endian({60000, 60000}, 4));
  check_error([&] { decode_image(folder.write("a.bmp", huge)); }, {"60000 x 60000", "limit"});
}

TEST_CASE("a TIFF is turned upright, stays grey, and is refused if its scale is unknown") {
  const TempFolder folder;
  const Tensor turned =
      decode_image(folder.write("a", tiff_bytes({{bits, 8}, {colors, 1}, {turn, 6}}, {1, 2, 3, 4, 5, 6})));
  CHECK(turned.shape() == Shape{1, 3, 2});
  CHECK(turned.to_vector<std::int64_t>() == Samples{4, 1, 5, 2, 6, 3});
  check_error(
      [&] {
        decode_image(
            folder.write("a", tiff_bytes({{bits, 32}, {colors, 1}, {sample_format, 3}}, Samples(6))));
      },
      {"floating-point"});
}

TEST_CASE("pictures of 16 bits keep their depth") {
  const TempFolder folder;
  const auto levels = [&](const std::string& file) {
    Samples values;
    for (const double value : decode_image(folder.write("a", file)).to_vector<double>())
      values.push_back(std::llround(value * 65535));
    return values;
  };
  CHECK(levels(png_bytes({2, 1, {0x1d, 0xb0, 0x1d, 0xb1}}, {.channels = 1, .depth = 16})) ==
        Samples{7600, 7601});
  CHECK(levels(png_bytes({2, 1, {0, 9, 255, 255, 0, 9, 0, 0}}, {.channels = 2, .depth = 16})) ==
        Samples{9, 65535});
  const Samples six = {7600, 7601, 7602, 0, 1, 65535};
  CHECK(levels(tiff_bytes({{bits, 16}, {colors, 1}}, six)) == six);
  CHECK(decode_image(folder / "a", {.full_depth = false}).to_vector<std::int64_t>() ==
        Samples{30, 30, 30, 0, 0, 255});
  CHECK(levels(tiff_bytes({{bits, 16}, {colors, 0}}, six))[3] == 65535);  // where 0 is white
  Samples tile(256);
  for (int i = 0; i < 6; ++i) tile[i / 3 * 16 + i % 3] = six[i];
  CHECK(levels(tiff_bytes({{bits, 16}, {colors, 1}, {tile_width, 16}, {tile_length, 16}}, tile)) == six);
}

TEST_CASE("a PNG whose last chunk is missing or cut is read") {
  const std::string whole = png_bytes({2, 1, {1, 2}}, {.channels = 1});
  for (const size_t lost : {1, 4, 12}) {
    CHECK(decode_image(TempFolder().write("a", whole.substr(0, whole.size() - lost)))
              .to_vector<std::int64_t>() == Samples{1, 2});
  }
}

TEST_CASE("a large JPEG decodes at a reduced scale, to much the same small picture") {
  RawPicture waves = {320, 256, {}};
  for (int y = 0; y < waves.height; ++y) {
    for (int x = 0; x < waves.width; ++x) {
      waves.samples.push_back(static_cast<std::uint8_t>(128 + 70 * std::sin(x / 20.0) * std::cos(y / 15.0) +
                                                        40 * std::sin(x * y)));
    }
  }
  const TempFolder folder;
  const auto path = folder.write("a", jpeg_bytes(waves, {.channels = 1, .orientation = 6}));
  CHECK(decode_image(path).shape() == Shape{1, 320, 256});
  CHECK(decode_image(path, {.target_side = 65}).shape() == Shape{1, 320, 256});
  CHECK(decode_image(path, {.target_side = 17}).shape() == Shape{1, 80, 64});
  const Tensor reduced = decode_image(path, {.target_side = 16});
  CHECK(reduced.shape() == Shape{1, 40, 32});
  const auto small = [](const Tensor& image) { return resize_image(image, {1, 16, 16}).to(float32); };
  CHECK(amax(abs(small(reduced) - small(decode_image(path)))).item() <= 3);
}

}  // namespace
}  // namespace reelgrad::testing
