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

  bool read(DecodedImage& image, const std::filesystem::path& path) {
    png_ = png_create_read_struct(PNG_LIBPNG_VER_STRING, this, on_error, [](png_structp, png_const_charp) {});
    info_ = png_create_info_struct(png_);
    check<OutOfMemoryError>(info_ != nullptr, "cannot start libpng");
    if (setjmp(png_jmpbuf(png_)) != 0) return false;
    png_set_read_fn(png_, this, on_read);
    png_read_info(png_, info_);
    png_set_expand(png_);  // palettes, packed grey, and transparent colours
    png_set_scale_16(png_);
    const int passes = png_set_interlace_handling(png_);
    png_read_update_info(png_, info_);
    image.height = png_get_image_height(png_, info_);
    image.width = png_get_image_width(png_, info_);
    image.channels = png_get_channels(png_, info_);
    image.allocate(path);
    for (int pass = 0; pass < passes; ++pass) {
      for (int64_t y = 0; y < image.height; ++y) png_read_row(png_, image.row(y), nullptr);
    }
    png_read_end(png_, info_);
    png_uint_32 size = 0;
    png_bytep exif = nullptr;
    if (png_get_eXIf_1(png_, info_, &size, &exif) != 0)
      image.exif.assign(exif_signature).append(exif, exif + size);
    return true;
  }

 private:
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
  char message_[200] = {};
};

}  // namespace

DecodedImage decode_png(std::string_view bytes, const std::filesystem::path& path) {
  DecodedImage image;
  PngReader reader(bytes);
  if (!reader.read(image, path)) fail_file(path, "is a damaged PNG image: {}", reader.message());
  if (image.channels % 2 == 0) {
    image.fold_last_channel([](int value, int alpha) { return 255 - ((255 - value) * alpha + 127) / 255; });
  }
  return image;
}

}  // namespace reelgrad::detail
