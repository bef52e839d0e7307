#include <algorithm>
#include <csetjmp>
#include <cstdio>

// libjpeg's headers need <cstdio> first, and each other in this order.
#include <jpeglib.h>

#include <jerror.h>

#include "data/src/images/decoders.h"

namespace reelgrad::detail {
namespace {

/// Each scan of a progressive file costs a pass over the image, and real files have about ten.
constexpr int max_jpeg_scans = 100;

/// libjpeg reports errors by `longjmp`, so all that has a destructor lives here and not in `read`.
class JpegReader {
 public:
  JpegReader() {
    jpeg_.err = jpeg_std_error(&errors_);
    jpeg_.client_data = this;
    errors_.error_exit = on_error;
    errors_.emit_message = on_message;
    progress_.progress_monitor = on_progress;
  }
  ~JpegReader() { jpeg_destroy_decompress(&jpeg_); }
  JpegReader(const JpegReader&) = delete;
  JpegReader& operator=(const JpegReader&) = delete;

  const char* message() const { return message_; }

  bool read(const EncodedImage& file, DecodedImage& image) {
    if (setjmp(escape_) != 0) return false;
    jpeg_create_decompress(&jpeg_);
    jpeg_.progress = &progress_;
    jpeg_mem_src(&jpeg_, reinterpret_cast<const unsigned char*>(file.bytes.data()), file.bytes.size());
    jpeg_save_markers(&jpeg_, JPEG_APP0 + 1, 0xffff);
    jpeg_read_header(&jpeg_, TRUE);
    for (const auto* marker = jpeg_.marker_list; marker != nullptr; marker = marker->next) {
      const std::string_view content(reinterpret_cast<const char*>(marker->data), marker->data_length);
      if (!content.starts_with(exif_signature)) continue;
      image.orientation = exif_orientation(content);
      break;
    }
    if (jpeg_.out_color_space == JCS_UNKNOWN) ERREXIT(&jpeg_, JERR_CONVERSION_NOTIMPL);
    check_pixel_count(file.path, jpeg_.image_height, jpeg_.image_width);
    const int64_t side = std::min(jpeg_.image_height, jpeg_.image_width);
    while (file.min_side > 0 && jpeg_.scale_denom < 8 && side / jpeg_.scale_denom / 2 >= file.min_side)
      jpeg_.scale_denom *= 2;
    jpeg_calc_output_dimensions(&jpeg_);
    image.height = jpeg_.output_height;
    image.width = jpeg_.output_width;
    image.channels = jpeg_.output_components;
    image.allocate(file.path);
    jpeg_start_decompress(&jpeg_);
    while (jpeg_.output_scanline < jpeg_.output_height) {
      JSAMPROW row = image.row(jpeg_.output_scanline);
      jpeg_read_scanlines(&jpeg_, &row, 1);
    }
    return true;
  }

 private:
  static JpegReader& owner(j_common_ptr jpeg) { return *static_cast<JpegReader*>(jpeg->client_data); }

  static void on_error(j_common_ptr jpeg) {
    jpeg->err->format_message(jpeg, owner(jpeg).message_);
    std::longjmp(owner(jpeg).escape_, 1);
  }

  /// libjpeg only warns when it makes up pixels for missing data. Other warnings are quirks of cameras.
  static void on_message(j_common_ptr jpeg, int level) {
    const int code = jpeg->err->msg_code;
    const bool pixels_lost = code == JWRN_JPEG_EOF || code == JWRN_HIT_MARKER || code == JWRN_HUFF_BAD_CODE ||
                             code == JWRN_MUST_RESYNC;
    if (level < 0 && pixels_lost) on_error(jpeg);
  }

  static void on_progress(j_common_ptr jpeg) {
    JpegReader& self = owner(jpeg);
    if (self.jpeg_.input_scan_number <= max_jpeg_scans) return;
    std::snprintf(self.message_, sizeof self.message_, "it has more than %d scans", max_jpeg_scans);
    std::longjmp(self.escape_, 1);
  }

  jpeg_decompress_struct jpeg_ = {};
  jpeg_error_mgr errors_ = {};
  jpeg_progress_mgr progress_ = {};
  std::jmp_buf escape_ = {};
  char message_[JMSG_LENGTH_MAX] = {};
};

}  // namespace

DecodedImage decode_jpeg(const EncodedImage& file) {
  DecodedImage image = {.lossy = true};
  JpegReader reader;
  if (!reader.read(file, image)) fail_file(file.path, "is a damaged JPEG image: {}", reader.message());
  // CMYK is stored inverted, by Adobe's convention.
  if (image.channels == 4)
    image.fold_last_channel<std::uint8_t>(
        [](std::uint32_t value, std::uint32_t key) { return (value * key + 127) / 255; });
  return image;
}

}  // namespace reelgrad::detail
