#include <png.h>

#include <csetjmp>
#include <cstdio>

#include "data/src/images/decoders.h"

namespace reelgrad::detail {
namespace {

/// libpng reports errors by `longjmp`, so all that has a destructor lives here and not in `read`.
class PngReader {
 public:
  explicit PngReader(std::string_view bytes) : rest_(bytes) {}
  ~PngReader() { png_destroy_read_struct(&png_, &info_, nullptr); }
  PngReader(const PngReader&) = delete;
  PngReader& operator=(const PngReader&) = delete;

  const char* message() const { return message_; }

  bool read(const EncodedImage& file, DecodedImage& image) {
    png_ = png_create_read_struct(PNG_LIBPNG_VER_STRING, this, on_error, [](png_structp, png_const_charp) {});
    info_ = png_create_info_struct(png_);
    check<OutOfMemoryError>(info_ != nullptr, "cannot start libpng");
    if (setjmp(png_jmpbuf(png_)) != 0) return has_all_pixels_;
    png_set_read_fn(png_, this, on_read);
    png_read_info(png_, info_);
    if (!file.is_mask) {
      png_set_expand(png_);  // palettes, packed grey, and transparent colours
    } else if (png_get_color_type(png_, info_) == PNG_COLOR_TYPE_PALETTE) {
      png_set_packing(png_);
    } else if (png_get_bit_depth(png_, info_) < 8) {
      png_set_expand_gray_1_2_4_to_8(png_);
    }
    (file.full_depth ? png_set_swap : png_set_scale_16)(png_);
    const int passes = png_set_interlace_handling(png_);
    png_read_update_info(png_, info_);
    image.height = png_get_image_height(png_, info_);
    image.width = png_get_image_width(png_, info_);
    image.channels = png_get_channels(png_, info_);
    image.sample_bytes = png_get_bit_depth(png_, info_) / 8;
    image.allocate(file.path);
    for (int pass = 0; pass < passes; ++pass) {
      for (int64_t y = 0; y < image.height; ++y) png_read_row(png_, image.row(y), nullptr);
    }
    has_all_pixels_ = true;  // so what is wrong with the chunks after them does not matter
    read_orientation(image);
    png_read_end(png_, info_);
    read_orientation(image);
    return true;
  }

 private:
  void read_orientation(DecodedImage& image) const {
    png_uint_32 size = 0;
    png_bytep exif = nullptr;
    if (png_get_eXIf_1(png_, info_, &size, &exif) == 0) return;
    image.orientation = exif_orientation({reinterpret_cast<const char*>(exif), size});
  }

  static void on_error(png_structp png, png_const_charp message) {
    auto& self = *static_cast<PngReader*>(png_get_error_ptr(png));
    std::snprintf(self.message_, sizeof self.message_, "%s", message);
    png_longjmp(png, 1);
  }

  static void on_read(png_structp png, png_bytep out, size_t count) {
    std::string_view& rest = static_cast<PngReader*>(png_get_io_ptr(png))->rest_;
    if (count > rest.size()) png_error(png, "the file is truncated");
    rest.remove_prefix(rest.copy(reinterpret_cast<char*>(out), count));
  }

  std::string_view rest_;
  png_structp png_ = nullptr;
  png_infop info_ = nullptr;
  bool has_all_pixels_ = false;
  char message_[200] = {};
};

}  // namespace

DecodedImage decode_png(const EncodedImage& file) {
  DecodedImage image;
  PngReader reader(file.bytes);
  if (!reader.read(file, image)) fail_file(file.path, "is a damaged PNG image: {}", reader.message());
  image.put_on_white();
  return image;
}

}  // namespace reelgrad::detail
