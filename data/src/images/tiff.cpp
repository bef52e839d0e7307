#include <tiffio.h>

#include <algorithm>
#include <cstdio>
#include <vector>

#include "data/src/images/decoders.h"
#include "data/src/images/samples.h"

namespace reelgrad::detail {
namespace {

/// Bytes in memory, as a file that libtiff maps. Unmapped, version 4.5 takes small tiles for damaged.
struct TiffBytes {
  std::string_view bytes;
  toff_t position = 0;

  static TiffBytes& of(thandle_t self) { return *static_cast<TiffBytes*>(self); }
  static tmsize_t read(thandle_t self, void* out, tmsize_t count) {
    if (of(self).position >= size(self)) return 0;
    const size_t copied = of(self).bytes.copy(static_cast<char*>(out), count, of(self).position);
    of(self).position += copied;
    return static_cast<tmsize_t>(copied);
  }
  static tmsize_t write(thandle_t, void*, tmsize_t) { return -1; }
  static toff_t seek(thandle_t self, toff_t offset, int from) {
    return of(self).position = offset + (from == SEEK_CUR   ? of(self).position
                                         : from == SEEK_END ? size(self)
                                                            : 0);
  }
  static int close(thandle_t) { return 0; }
  static toff_t size(thandle_t self) { return of(self).bytes.size(); }
  static int map(thandle_t self, void** first, toff_t* count) {
    *first = const_cast<char*>(of(self).bytes.data());
    *count = size(self);
    return 1;
  }
  static void unmap(thandle_t, void*, toff_t) {}
};

class TiffReader {
 public:
  explicit TiffReader(const EncodedImage& file)
      : path_(file.path), is_mask_(file.is_mask), bytes_{file.bytes} {
    const auto open = [&](auto function, auto... options) {
      tiff_.reset(function(path_.c_str(), "r", &bytes_, TiffBytes::read, TiffBytes::write, TiffBytes::seek,
                           TiffBytes::close, TiffBytes::size, TiffBytes::map, TiffBytes::unmap, options...));
    };
#if TIFFLIB_VERSION >= 20221213  // before 4.5, messages go to the handler of the whole process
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
    open(TIFFClientOpenExt, options.get());
#else
    open(TIFFClientOpen);
#endif
    require(tiff_ != nullptr);
  }

  DecodedImage read() {
    DecodedImage image = {.height = field<std::uint32_t>(TIFFTAG_IMAGELENGTH),
                          .width = field<std::uint32_t>(TIFFTAG_IMAGEWIDTH),
                          .channels = field<std::uint16_t>(TIFFTAG_SAMPLESPERPIXEL),
                          .orientation = field<std::uint16_t>(TIFFTAG_ORIENTATION),
                          .lossy = field<std::uint16_t>(TIFFTAG_COMPRESSION) == COMPRESSION_JPEG};
    const int bits = field<std::uint16_t>(TIFFTAG_BITSPERSAMPLE);
    check_file(
        bits > 0 && bits <= 16 && field<std::uint16_t>(TIFFTAG_SAMPLEFORMAT) == SAMPLEFORMAT_UINT, path_,
        "has signed, floating-point or 32-bit samples, whose scale is unknown; save it with 8 or 16 bits");
    const int colors = field<std::uint16_t>(TIFFTAG_PHOTOMETRIC);
    const bool grey = colors == PHOTOMETRIC_MINISBLACK || colors == PHOTOMETRIC_MINISWHITE;
    const int64_t extra = image.channels - (grey ? 1 : 3);
    check_file(!grey || extra <= 1, path_, "has {} bands, but only grey and colour can be read",
               image.channels);
    // libtiff's converter takes any fourth band for alpha, knows few depths, and looks a palette up.
    const bool extra_is_data = extra > 0 && kind_of_extra_sample() == EXTRASAMPLE_UNSPECIFIED;
    const bool converts = 8 % bits == 0 && (grey || bits == 8) && !extra_is_data;
    if (is_mask_ && colors == PHOTOMETRIC_PALETTE) {
      read_samples(image, 1, false);
    } else if ((grey || colors == PHOTOMETRIC_RGB) && !converts &&
               (extra_is_data || extra == 0 || extra == 1)) {
      read_samples(image, extra_is_data ? image.channels - extra : image.channels, !is_mask_ || bits <= 8);
      image.put_on_white(kind_of_extra_sample() == EXTRASAMPLE_ASSOCALPHA);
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

  /// The first `channels`, from blocks that are tiles or strips, and hold all channels or one.
  void read_samples(DecodedImage& image, int64_t channels, bool scaled) const {
    const int bits = field<std::uint16_t>(TIFFTAG_BITSPERSAMPLE);
    const int64_t together =
        field<std::uint16_t>(TIFFTAG_PLANARCONFIG) == PLANARCONFIG_SEPARATE ? 1 : image.channels;
    image.channels = channels;
    image.sample_bytes = bits > 8 ? 2 : 1;
    image.allocate(path_);
    TIFF* tiff = tiff_.get();
    const bool tiled = TIFFIsTiled(tiff) != 0;
    const int64_t rows = tiled ? field<std::uint32_t>(TIFFTAG_TILELENGTH)
                               : std::min<int64_t>(field<std::uint32_t>(TIFFTAG_ROWSPERSTRIP), image.height);
    const int64_t columns = tiled ? field<std::uint32_t>(TIFFTAG_TILEWIDTH) : image.width;
    check_pixel_count(path_, rows, columns);
    const int64_t row_bytes = (columns * together * bits + 7) / 8;
    check_file(rows * row_bytes <= 8 * max_image_pixels, path_, "has too many bands, {}", together);
    std::vector<std::uint16_t> block((rows * row_bytes + 1) / 2);

    const bool inverted = field<std::uint16_t>(TIFFTAG_PHOTOMETRIC) == PHOTOMETRIC_MINISWHITE;
    const std::uint32_t white = (1U << bits) - 1, new_white = !scaled ? white : bits > 8 ? 65535 : 255;
    const auto sample = [&](int64_t y, int64_t index) -> std::uint32_t {
      if (bits == 16) return block[y * row_bytes / 2 + index];  // in the machine's order
      return packed_sample(reinterpret_cast<const std::uint8_t*>(block.data()) + y * row_bytes, index, bits);
    };
    const auto read_block = [&](int64_t channel, int64_t top, int64_t left) {
      const tmsize_t bytes = rows * row_bytes;
      const tmsize_t got =
          tiled ? TIFFReadEncodedTile(tiff, TIFFComputeTile(tiff, left, top, 0, channel), block.data(), bytes)
                : TIFFReadEncodedStrip(tiff, TIFFComputeStrip(tiff, top, channel), block.data(), bytes);
      require(got > 0);
      for (int64_t y = 0; y < std::min(rows, image.height - top); ++y) {
        for (int64_t x = 0; x < std::min(columns, image.width - left); ++x) {
          for (int64_t c = 0; c < std::min(together, channels); ++c) {
            const std::uint32_t value = sample(y, x * together + c);
            image.set_sample(
                top + y, (left + x) * channels + channel + c,
                rescaled_sample(inverted && channel + c == 0 ? white - value : value, white, new_white));
          }
        }
      }
    };
    for (int64_t channel = 0; channel < channels; channel += together) {
      for (int64_t top = 0; top < image.height; top += rows) {
        for (int64_t left = 0; left < image.width; left += columns) read_block(channel, top, left);
      }
    }
  }

  const std::filesystem::path& path_;
  bool is_mask_;
  TiffBytes bytes_;
  char message_[message_bytes] = "cannot read it";
  std::unique_ptr<TIFF, void (*)(TIFF*)> tiff_ = {nullptr, TIFFClose};
};

}  // namespace

DecodedImage decode_tiff(const EncodedImage& file) { return TiffReader(file).read(); }

}  // namespace reelgrad::detail
