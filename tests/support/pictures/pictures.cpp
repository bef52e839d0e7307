#include "tests/support/pictures/pictures.h"

#include <png.h>

#include <cstdio>
#include <cstdlib>

// After <cstdio>, which it needs.
#include <jpeglib.h>

namespace reelgrad::testing {
namespace {

/// A big-endian TIFF header and a directory of one entry.
std::vector<std::uint8_t> exif_with_orientation(int orientation) {
  const auto value = static_cast<std::uint8_t>(orientation);
  return {'M', 'M', 0, 42, 0, 0, 0, 8, 0, 1, 0x01, 0x12, 0, 3, 0, 0, 0, 1, 0, value, 0, 0, 0, 0, 0, 0};
}

std::vector<std::uint8_t*> row_pointers(const RawPicture& picture) {
  std::vector<std::uint8_t*> rows(picture.height);
  for (size_t y = 0; y < rows.size(); ++y) {
    rows[y] = const_cast<std::uint8_t*>(picture.samples.data()) + y * picture.samples.size() / rows.size();
  }
  return rows;
}

}  // namespace

std::string png_bytes(const RawPicture& picture, const PngOptions& options) {
  std::string bytes;
  png_structp png = png_create_write_struct(PNG_LIBPNG_VER_STRING, nullptr, nullptr, nullptr);
  png_infop info = png_create_info_struct(png);
  const auto append = [](png_structp self, png_bytep data, size_t count) {
    static_cast<std::string*>(png_get_io_ptr(self))->append(data, data + count);
  };
  png_set_write_fn(png, &bytes, append, [](png_structp) {});
  const int plain_type = (options.channels >= 3 ? PNG_COLOR_MASK_COLOR : 0) |
                         (options.channels % 2 == 0 ? PNG_COLOR_MASK_ALPHA : 0);
  png_set_IHDR(png, info, picture.width, picture.height, options.depth,
               options.palette.empty() ? plain_type : PNG_COLOR_TYPE_PALETTE, options.interlaced ? 1 : 0, 0,
               0);
  if (!options.palette.empty()) {
    png_set_PLTE(png, info, reinterpret_cast<png_const_colorp>(options.palette.data()),
                 options.palette.size() / 3);
  }
  if (!options.palette_alpha.empty()) {
    png_set_tRNS(png, info, options.palette_alpha.data(), options.palette_alpha.size(), nullptr);
  }
  std::vector<std::uint8_t> exif = exif_with_orientation(options.orientation);
  if (options.orientation != 0) png_set_eXIf_1(png, info, exif.size(), exif.data());
  png_write_info(png, info);
  png_set_packing(png);
  png_write_image(png, row_pointers(picture).data());
  png_write_end(png, nullptr);
  png_destroy_write_struct(&png, &info);
  return bytes;
}

std::string jpeg_bytes(const RawPicture& picture, const JpegOptions& options) {
  jpeg_compress_struct jpeg = {};
  jpeg_error_mgr errors = {};
  jpeg.err = jpeg_std_error(&errors);
  jpeg_create_compress(&jpeg);
  unsigned char* buffer = nullptr;
  unsigned long size = 0;
  jpeg_mem_dest(&jpeg, &buffer, &size);
  jpeg.image_width = picture.width;
  jpeg.image_height = picture.height;
  jpeg.input_components = options.channels;
  jpeg.in_color_space = options.channels == 1 ? JCS_GRAYSCALE : options.channels == 3 ? JCS_RGB : JCS_CMYK;
  jpeg_set_defaults(&jpeg);
  jpeg_set_quality(&jpeg, 100, TRUE);
  if (options.progressive) jpeg_simple_progression(&jpeg);
  jpeg_start_compress(&jpeg, TRUE);
  std::vector<std::uint8_t> exif = exif_with_orientation(options.orientation);
  exif.insert(exif.begin(), {'E', 'x', 'i', 'f', 0, 0});
  if (options.orientation != 0) jpeg_write_marker(&jpeg, JPEG_APP0 + 1, exif.data(), exif.size());
  jpeg_write_scanlines(&jpeg, row_pointers(picture).data(), picture.height);
  jpeg_finish_compress(&jpeg);
  jpeg_destroy_compress(&jpeg);
  std::string bytes(buffer, buffer + size);
  std::free(buffer);
  return bytes;
}

RawPicture plain_picture(int width, int height, const std::vector<std::uint8_t>& color) {
  RawPicture picture = {width, height, {}};
  for (int i = 0; i < width * height; ++i)
    picture.samples.insert(picture.samples.end(), color.begin(), color.end());
  return picture;
}

}  // namespace reelgrad::testing
