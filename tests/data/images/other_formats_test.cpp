// BMP, GIF, WebP, TIFF, HEIC and Netpbm; 16 bits; and JPEGs at a reduced scale.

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
  extra_sample = 338,
  sample_format = 339
};

/// 3 by 2 and uncompressed, in one strip or tile. Samples that do not fill bytes come already packed.
std::string tiff_bytes(std::map<int, std::int64_t> tags, const Samples& samples) {
  const std::string pixels = little_endian(samples, std::max(1, static_cast<int>(tags.at(bits) / 8)));
  const bool tiled = tags.contains(tile_width);
  tags.insert({{256, 3}, {257, 2}, {tiled ? 324 : 273, 8}, {tiled ? 325 : 279, std::ssize(pixels)}});
  std::string file = "II" + little_endian({42}, 2) + little_endian({8 + std::ssize(pixels)}, 4) + pixels +
                     little_endian({std::ssize(tags)}, 2);
  for (const auto& tag : tags)
    file += little_endian({tag.first, tag.second > 65535 ? 4 : 3}, 2) + little_endian({1, tag.second}, 4);
  return file + little_endian({0}, 4);
}

/// 3 by 2, from the bottom up. `more` is the rest of a longer header, and then the palette.
std::string bmp_bytes(int depth, int compression, const Samples& more, const Samples& pixels,
                      int header = 40) {
  return "BM" +
         little_endian(
             {0, 0, 54 + 4 * std::ssize(more), header, 3, 2, 1 + (depth << 16), compression, 0, 0, 0, 0, 0},
             4) +
         little_endian(more, 4) + little_endian(pixels, 1);
}

Samples samples_in(const std::string& file) {
  return decode_image(TempFolder().write("a", file)).to_vector<std::int64_t>();
}
Samples numbers_in(const std::string& file) {
  return decode_mask(TempFolder().write("a", file)).to_vector<std::int64_t>();
}

/// Six pixels of one colour, as a file stores them and as they are decoded.
Samples six_times(const Samples& pixel) {
  Samples all;
  for (int i = 0; i < 6; ++i) all.insert(all.end(), pixel.begin(), pixel.end());
  return all;
}
Samples planes_of(const Samples& pixel) {
  Samples all;
  for (const std::int64_t value : pixel) all.insert(all.end(), 6, value);
  return all;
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

TEST_CASE("a fourth band is alpha only where the file says so") {
  const Samples color = planes_of({40, 80, 120}), stored = six_times({40, 80, 120, 100});
  const auto tiff = [&](int kind) {
    return tiff_bytes({{bits, 8}, {colors, 2}, {channel_count, 4}, {extra_sample, kind}}, stored);
  };
  CHECK(samples_in(tiff(0)) == color);
  CHECK(samples_in(tiff(1)) == planes_of({195, 235, 255}));
  CHECK(samples_in(tiff(2)) == planes_of({171, 186, 202}));
  CHECK(samples_in(tiff_bytes({{bits, 8}, {colors, 2}, {channel_count, 5}},
                              six_times({40, 80, 120, 9, 9}))) == color);
  CHECK(samples_in(tiff_bytes({{bits, 8}, {colors, 1}, {channel_count, 2}, {extra_sample, 0}},
                              six_times({40, 9}))) == planes_of({40}));

  const Samples reversed = six_times({120, 80, 40, 100}), fields = {0xff0000, 0xff00, 0xff, 0xff000000};
  CHECK(samples_in(bmp_bytes(32, 0, {}, reversed)) == color);
  CHECK(samples_in(bmp_bytes(32, 3, {0xff0000, 0xff00, 0xff}, reversed)) == color);
  CHECK(samples_in(bmp_bytes(32, 3, fields, reversed, 56)) == planes_of({171, 186, 202}));
  CHECK(samples_in(bmp_bytes(32, 3, fields, six_times({120, 80, 40, 0}), 56)) == color);
}

TEST_CASE("a BMP may have runs, packed indices, 16 bits, or a palette that it does not use") {
  const Samples palette = {0x010203, 0x040506, 0x070809};
  for (const std::string& file :
       {bmp_bytes(8, 0, palette, {2, 2, 2, 0, 0, 1, 2, 0}),
        bmp_bytes(4, 0, palette, {0x22, 0x20, 0, 0, 0x01, 0x20, 0, 0}),
        bmp_bytes(8, 1, palette, {3, 2, 0, 0, 0, 3, 0, 1, 2, 0, 0, 1}),
        bmp_bytes(4, 2, palette, {3, 0x22, 0, 2, 0, 0, 0, 0, 0, 2, 1, 0, 2, 0x12, 0, 1})}) {
    CHECK(samples_in(file) == Samples{1, 4, 7, 7, 7, 7, 2, 5, 8, 8, 8, 8, 3, 6, 9, 9, 9, 9});
    CHECK(numbers_in(file) == Samples{0, 1, 2, 2, 2, 2});
    check_error([&] { samples_in(file.substr(0, file.size() - 4)); }, {"truncated"});
  }
  check_error([&] { samples_in(bmp_bytes(8, 1, palette, {3, 7, 0, 1})); }, {"colour 7"});
  CHECK(numbers_in(bmp_bytes(1, 0, {0, 0xffffff}, {0x80, 0, 0, 0, 0x20, 0, 0, 0})) ==
        Samples{0, 0, 255, 255, 0, 0});
  CHECK(samples_in(bmp_bytes(24, 0, palette, Samples(24, 9))) == Samples(18, 9));
  CHECK(samples_in(bmp_bytes(16, 3, {0xf800, 0x7e0, 0x1f}, Samples(16, 0x84))) == planes_of({132, 146, 33}));
}

TEST_CASE("a GIF may start without a clear code, or have a frame smaller than its screen") {
  const std::string palette = from_hex("0a0b0c141516ff0000000000");
  const auto gif = [&](int width, const std::string& codes) {
    return "GIF89a" + little_endian({width, 1}, 2) + from_hex("810100") + palette +
           from_hex("2c000000000200010000" + codes + "003b");
  };
  CHECK(samples_in(gif(2, "02024201")) == Samples{255, 10, 0, 11, 0, 12});
  CHECK(numbers_in(gif(2, "02024201")) == Samples{2, 0});
  CHECK(samples_in(gif(3, "0202140a")) == Samples{255, 10, 20, 0, 11, 21, 0, 12, 22});
}

TEST_CASE("a TIFF may have small tiles, or a depth that does not fill bytes") {
  for (const int side : {16, 240}) {
    for (const int channels : {1, 3}) {
      const auto file = tiff_bytes({{bits, 8},
                                    {colors, channels == 1 ? 1 : 2},
                                    {channel_count, channels},
                                    {tile_width, side},
                                    {tile_length, side}},
                                   Samples(side * side * channels, 7));
      CHECK(samples_in(file) == Samples(6 * channels, 7));
    }
  }
  const std::string twelve =
      tiff_bytes({{bits, 12}, {colors, 1}}, {0, 0x0f, 0xff, 0x33, 0x30, 0, 0, 0, 0, 0});
  CHECK(decode_image(TempFolder().write("a", twelve)).to_vector<float>() ==
        std::vector<float>{0, 1, 0.2F, 0, 0, 0});
  CHECK(numbers_in(tiff_bytes({{bits, 16}, {colors, 1}}, {0, 1, 2, 3, 4, 5})) == Samples{0, 1, 2, 3, 4, 5});
}

TEST_CASE("PBM, PGM and PPM are read, as text or binary") {
  CHECK(samples_in("P1\n3 1\n10 1") == Samples{0, 255, 0});
  CHECK(samples_in("P4 3 2\n\xa0\x40") == Samples{0, 255, 0, 255, 0, 255});
  CHECK(samples_in("P2\n# a comment\n2 1 5\n1 5\n") == Samples{51, 255});
  CHECK(numbers_in("P2 2 1 5 1 5") == Samples{1, 5});
  CHECK(samples_in("P5\n2 1\n255\n\n ") == Samples{'\n', ' '});
  CHECK(samples_in("P6 2 1 255 abcdef") == Samples{'a', 'd', 'b', 'e', 'c', 'f'});
  CHECK(decode_image(TempFolder().write("a", "P5 1 1 4095 \3\x33")).item<float>() == 0.2F);
  check_error([] { samples_in("P6 2 1 255 abcde"); }, {"truncated"});
  check_error([] { samples_in("P2 2 1 5 1 6"); }, {"above its white"});
}

TEST_CASE("a HEIC is read, and turned upright") {
  // 128 by 64, with red 200 on the left and 40 on the right, to be turned clockwise.
  const std::string file = from_hex(
      "0000001c6674797068656963000000006d696631686569636d6961660000014c6d65746100000000000000216864"
      "6c72000000000000000070696374000000000000000000000000000000000e7069746d0000000000010000002269"
      "6c6f63000000004440000100010000000001700001000000000000002e0000002369696e66000000000001000000"
      "15696e666502000000000100006876633100000000cc69707270000000ad6970636f000000786876634301037000"
      "00000000000000001ef000fcfdf8f800000f03200001001840010c01ffff03700000030090000003000003001eba"
      "0240210001002b42010103700000030090000003000003001ea010204165ba924a6b9b8101030200000300020000"
      "0300021022000100074401c172b022400000000969726f7403000000146973706500000000000000400000008000"
      "0000107069786900000000030808080000001769706d61000000000000000100010481020384000000366d646174"
      "0000002a2801af09e0217408d7fff8915647f3071ce8398792173fffd6c1965f69ce8ffe510c599eefff6fc058f0");
  const Tensor image = decode_image(TempFolder().write("a", file)).to(float32);
  REQUIRE(image.shape() == Shape{3, 128, 64});
  CHECK(std::abs(image[0][10][30].item() - 200) <= 4);
  CHECK(std::abs(image[0][118][30].item() - 40) <= 4);
  CHECK(std::abs(image[2][118][30].item() - 120) <= 4);
  check_error([&] { samples_in(file.substr(0, file.size() - 20)); }, {"damaged"});
}

TEST_CASE("a picture of a kind that is not read is named, and never dropped") {
  const std::string png = png_bytes({1, 1, {0}}, {.channels = 1}),
                    tiff = tiff_bytes({{bits, 8}, {colors, 1}}, Samples(6));
  const auto refused = [&](const std::string& name, const std::string& bytes, std::string_view cause) {
    const TempFolder folder;
    for (const char* sound : {"a/1.png", "b/1.png"}) folder.write(sound, png);
    folder.write("a/" + name, bytes);
    check_error([&] { open_dataset(folder.path(), Split::train, picture_options()); }, {name, cause});
  };
  refused("2.jp2", from_hex("0000000c6a5020200d0a870a"), "JPEG 2000");
  refused("scan", std::string(128, '\0') + "DICM", "DICOM");
  refused("2.tga", "no signature", "not a PNG");
  refused("2.NEF", tiff, "raw file");

  const TempFolder folder;
  for (const char* name : {"1.png", "1.NEF", "2.svs", "2.svs.ovr"}) folder.write(name, tiff);
  folder.write("notes.txt", "P1 is the first patient");
  CHECK(find_pictures(folder.path()) == std::vector<std::filesystem::path>{"1.png", "2.svs"});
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
