#include <reelgrad/data/image.h>
#include <zlib.h>

#include <numeric>

#include "tests/support/files.h"
#include "tests/support/pictures/pictures.h"
#include "tests/support/testing.h"

namespace reelgrad::testing {
namespace {

using Bytes = std::vector<std::uint8_t>;

Tensor decoded(const std::string& file) {
  return decode_image(TempFolder().write("picture", file), {.full_depth = false});
}
Bytes decoded_bytes(const std::string& file) { return decoded(file).to_vector<std::uint8_t>(); }

TEST_CASE("every kind of PNG becomes grey or RGB bytes") {
  CHECK(decoded_bytes(png_bytes({2, 1, {1, 2, 3, 4, 5, 6}})) == Bytes{1, 4, 2, 5, 3, 6});
  CHECK(decoded_bytes(png_bytes({2, 1, {0, 1}}, {.channels = 1, .depth = 1})) == Bytes{0, 255});
  CHECK(decoded_bytes(png_bytes({2, 1, {0x80, 0x80, 0xff, 0xff}}, {.channels = 1, .depth = 16})) ==
        Bytes{128, 255});
  CHECK(decoded_bytes(png_bytes({2, 1, {1, 0}}, {.depth = 2, .palette = {1, 2, 3, 4, 5, 6}})) ==
        Bytes{4, 1, 5, 2, 6, 3});
  Bytes ramp(99);
  std::iota(ramp.begin(), ramp.end(), 0);
  CHECK(decoded_bytes(png_bytes({11, 9, ramp}, {.channels = 1, .interlaced = true})) == ramp);
}

TEST_CASE("what is transparent is white") {
  CHECK(decoded_bytes(png_bytes({3, 1, {9, 255, 9, 0, 0, 128}}, {.channels = 2})) == Bytes{9, 255, 127});
  CHECK(decoded_bytes(png_bytes({2, 1, {1, 2, 3, 255, 4, 5, 6, 0}}, {.channels = 4})) ==
        Bytes{1, 255, 2, 255, 3, 255});
  CHECK(decoded_bytes(png_bytes({1, 1, {0}}, {.palette = {1, 2, 3}, .palette_alpha = {0}})) ==
        Bytes{255, 255, 255});
}

TEST_CASE("grey, colour, CMYK and progressive JPEGs give their colour") {
  const auto check_color = [](const Bytes& stored, bool progressive, const Bytes& expected) {
    const Tensor image =
        decoded(jpeg_bytes(plain_picture(9, 5, stored), {static_cast<int>(stored.size()), progressive}));
    REQUIRE(image.shape() == Shape{std::ssize(expected), 5, 9});
    const Bytes values = image.to_vector<std::uint8_t>();
    for (size_t i = 0; i < values.size(); ++i) CHECK(std::abs(values[i] - expected[i / 45]) <= 1);
  };
  for (const bool progressive : {false, true}) {
    check_color({77}, progressive, {77});
    check_color({200, 100, 50}, progressive, {200, 100, 50});
    check_color({255, 128, 0, 204}, progressive, {204, 102, 0});
  }
}

TEST_CASE("each EXIF orientation is turned upright") {
  const std::vector<Bytes> upright = {{1, 2, 3, 4, 5, 6}, {3, 2, 1, 6, 5, 4}, {6, 5, 4, 3, 2, 1},
                                      {4, 5, 6, 1, 2, 3}, {1, 4, 2, 5, 3, 6}, {4, 1, 5, 2, 6, 3},
                                      {6, 3, 5, 2, 4, 1}, {3, 6, 2, 5, 1, 4}};
  const RawPicture stored = {3, 2, upright[0]};
  for (int orientation = 1; orientation <= 8; ++orientation) {
    CHECK(decoded_bytes(png_bytes(stored, {.channels = 1, .orientation = orientation})) ==
          upright[orientation - 1]);
    CHECK(decoded(jpeg_bytes(stored, {.channels = 1, .orientation = orientation})).shape() ==
          (orientation >= 5 ? Shape{1, 3, 2} : Shape{1, 2, 3}));
  }
  CHECK(decoded_bytes(png_bytes(stored, {.channels = 1, .orientation = 9})) == upright[0]);
}

TEST_CASE("a picture cut short anywhere is an error that names it") {
  const RawPicture noise = {8, 8, randint(0, 256, {192}).to_vector<std::uint8_t>()};
  const TempFolder folder;
  for (const std::string& whole :
       {png_bytes(noise), jpeg_bytes(noise), jpeg_bytes(noise, {.progressive = true})}) {
    for (size_t size = 0; size + (whole[1] == 'P' ? 16 : 4) < whole.size(); size += 7) {
      check_error([&] { decode_image(folder.write("cut.png", whole.substr(0, size))); }, {"cut.png"});
    }
  }
  check_error([&] { decoded("BMW and so on, in words"); }, {"not a PNG or JPEG"});
}

TEST_CASE("a picture over the pixel limit is refused from its header") {
  std::string png = png_bytes(plain_picture(1, 1, {0, 0, 0}));
  png[17] = png[21] = 1;  // 65537 by 65537
  const uLong checksum = crc32(0, reinterpret_cast<const Bytef*>(png.data() + 12), 17);
  for (int i = 0; i < 4; ++i) png[29 + i] = static_cast<char>(checksum >> (24 - 8 * i));
  check_error([&] { decoded(png); }, {"65537 x 65537", "limit"});

  std::string jpeg = jpeg_bytes(plain_picture(1, 1, {0, 0, 0}));
  jpeg.replace(jpeg.find("\xff\xc0") + 5, 4, "\xea\x60\xea\x60");
  check_error([&] { decoded(jpeg); }, {"60000 x 60000", "limit"});
}

}  // namespace
}  // namespace reelgrad::testing
