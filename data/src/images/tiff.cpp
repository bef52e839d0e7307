#include <tiffio.h>

#include <algorithm>
#include <cstdio>
#include <vector>

#include "data/src/images/decoders.h"

namespace reelgrad::detail {
namespace {

class TiffReader {
 public:
  explicit TiffReader(const std::filesystem::path& path) : path_(path) {
    constexpr const char* mode = "rm";  // not mapped, so a file that shrinks cannot crash us
#if TIFFLIB_VERSION >= 20221213         // before 4.5, messages go to the handler of the whole process
    const std::unique_ptr<TIFFOpenOptions, void (*)(TIFFOpenOptions*)> options(TIFFOpenOptionsAlloc(),
                                                                               TIFFOpenOptionsFree);
    check<OutOfMemoryError>(options != nullptr, "cannot start libtiff");
    TIFFOpenOptionsSetMaxSingleMemAlloc(options.get(), tmsize_t{1} << 30);
    TIFFOpenOptionsSetWarningHandlerExtR(
        options.get(), [](TIFF*, void*, const char*, const char*, va_list) { return 1; }, nullptr);
    TIFFOpenOptionsSetErrorHandlerExtR(
        options.get(),
        [](TIFF*, void* message, const char*, const char* format, va_list arguments) {
          std::vsnprintf(static_cast<char*>(message), message_bytes, format, arguments);
          return 1;
        },
        message_);
    tiff_.reset(TIFFOpenExt(path.c_str(), mode, options.get()));
#else
    tiff_.reset(TIFFOpen(path.c_str(), mode));
#endif
    require(tiff_ != nullptr);
  }

  DecodedImage read() {
    DecodedImage image = {.height = field<std::uint32_t>(TIFFTAG_IMAGELENGTH),
                          .width = field<std::uint32_t>(TIFFTAG_IMAGEWIDTH),
                          .channels = field<std::uint16_t>(TIFFTAG_SAMPLESPERPIXEL),
                          .orientation = field<std::uint16_t>(TIFFTAG_ORIENTATION)};
    const int bits = field<std::uint16_t>(TIFFTAG_BITSPERSAMPLE);
    check_file(
        bits <= 16 && field<std::uint16_t>(TIFFTAG_SAMPLEFORMAT) == SAMPLEFORMAT_UINT, path_,
        "has signed, floating-point or 32-bit samples, whose scale is unknown; save it with 8 or 16 bits");
    const int colors = field<std::uint16_t>(TIFFTAG_PHOTOMETRIC);
    const bool grey = colors == PHOTOMETRIC_MINISBLACK || colors == PHOTOMETRIC_MINISWHITE;
    const int64_t extra = image.channels - (grey ? 1 : 3);
    check_file(!grey || extra <= 1, path_, "has {} bands, but only grey and colour can be read",
               image.channels);
    if (bits == 16 && (grey || colors == PHOTOMETRIC_RGB) && (extra == 0 || extra == 1)) {
      read_deep(image, colors == PHOTOMETRIC_MINISWHITE);
    } else {
      read_rgba(image, grey);
    }
    return image;
  }

 private:
  static constexpr size_t message_bytes = 1024;  // as libtiff's calls expect

  void require(bool ok) const {
    check_file(ok, path_, "is a damaged or unsupported TIFF image: {}", std::string_view(message_));
  }

  template <class T>
  T field(std::uint32_t tag) const {
    T value = 0;
    TIFFGetFieldDefaulted(tiff_.get(), tag, &value);
    return value;
  }

  int kind_of_extra_sample() const {
    std::uint16_t count = 0;
    const std::uint16_t* kinds = nullptr;
    TIFFGetFieldDefaulted(tiff_.get(), TIFFTAG_EXTRASAMPLES, &count, &kinds);
    return count > 0 ? kinds[0] : EXTRASAMPLE_UNSPECIFIED;
  }

  /// libtiff converts any colours, but only to bytes.
  void read_rgba(DecodedImage& image, bool grey) {
    image.channels = 4;
    image.allocate(path_);
    TIFFRGBAImage converter = {};
    require(TIFFRGBAImageBegin(&converter, tiff_.get(), 1, message_) != 0);
    converter.req_orientation = converter.orientation;  // it could mirror, but not turn
    const int done = TIFFRGBAImageGet(&converter, reinterpret_cast<std::uint32_t*>(image.pixels.get()),
                                      image.width, image.height);
    TIFFRGBAImageEnd(&converter);
    require(done != 0);
    image.put_on_white(!grey || kind_of_extra_sample() == EXTRASAMPLE_ASSOCALPHA);
    if (!grey) return;
    for (int64_t i = 0; i < image.height * image.width; ++i) image.pixels[i] = image.pixels[3 * i];
    image.channels = 1;
  }

  /// Samples of 16 bits, from blocks that are tiles or strips, and hold all channels or one.
  void read_deep(DecodedImage& image, bool inverted) const {
    image.sample_bytes = 2;
    image.allocate(path_);
    TIFF* tiff = tiff_.get();
    const bool tiled = TIFFIsTiled(tiff) != 0;
    const int64_t rows = tiled ? field<std::uint32_t>(TIFFTAG_TILELENGTH)
                               : std::min<int64_t>(field<std::uint32_t>(TIFFTAG_ROWSPERSTRIP), image.height);
    const int64_t columns = tiled ? field<std::uint32_t>(TIFFTAG_TILEWIDTH) : image.width;
    check_pixel_count(path_, rows, columns);
    const int64_t together =
        field<std::uint16_t>(TIFFTAG_PLANARCONFIG) == PLANARCONFIG_SEPARATE ? 1 : image.channels;
    std::vector<std::uint16_t> block(rows * columns * together);
    const auto read_block = [&](int64_t channel, int64_t top, int64_t left) {
      const tmsize_t bytes = 2 * std::ssize(block);
      const tmsize_t got =
          tiled ? TIFFReadEncodedTile(tiff, TIFFComputeTile(tiff, left, top, 0, channel), block.data(), bytes)
                : TIFFReadEncodedStrip(tiff, TIFFComputeStrip(tiff, top, channel), block.data(), bytes);
      require(got > 0);
      for (int64_t y = 0; y < std::min(rows, image.height - top); ++y) {
        auto* out = reinterpret_cast<std::uint16_t*>(image.row(top + y)) + left * image.channels + channel;
        for (int64_t x = 0; x < std::min(columns, image.width - left); ++x, out += image.channels) {
          std::copy_n(block.data() + (y * columns + x) * together, together, out);
          if (inverted && channel == 0) *out = 65535 - *out;
        }
      }
    };
    for (int64_t channel = 0; channel < image.channels; channel += together) {
      for (int64_t top = 0; top < image.height; top += rows) {
        for (int64_t left = 0; left < image.width; left += columns) read_block(channel, top, left);
      }
    }
    if (image.channels % 2 == 0 && kind_of_extra_sample() == EXTRASAMPLE_UNSPECIFIED) {
      image.fold_last_channel<std::uint16_t>([](std::uint32_t value, std::uint32_t) { return value; });
    }
    image.put_on_white(kind_of_extra_sample() == EXTRASAMPLE_ASSOCALPHA);
  }

  const std::filesystem::path& path_;
  char message_[message_bytes] = "cannot read it";
  std::unique_ptr<TIFF, void (*)(TIFF*)> tiff_ = {nullptr, TIFFClose};
};

}  // namespace

DecodedImage decode_tiff(const EncodedImage& file) { return TiffReader(file.path).read(); }

}  // namespace reelgrad::detail
