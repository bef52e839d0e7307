#include <gif_lib.h>

#include <algorithm>

#include "data/src/images/decoders.h"

namespace reelgrad::detail {
namespace {

class GifReader {
 public:
  explicit GifReader(const EncodedImage& file) : file_(file), rest_(file.bytes) {
    gif_.reset(DGifOpen(&rest_, on_read, &open_error_));
    require(gif_ != nullptr);
  }

  DecodedImage read() {
    const int transparent = find_first_frame();
    const GifImageDesc& frame = gif_->Image;
    const ColorMapObject* colors = frame.ColorMap != nullptr ? frame.ColorMap : gif_->SColorMap;
    check_file(colors != nullptr, file_.path, "is a damaged GIF image: it has no palette");
    Palette palette;
    for (const GifColorType& color : std::span(colors->Colors, colors->ColorCount))
      palette.push_back({color.Red, color.Green, color.Blue});
    if (!file_.is_mask && transparent >= 0) {
      palette.resize(std::max<size_t>(palette.size(), transparent + 1));
      palette[transparent] = white;
    }
    DecodedImage image = read_indices();
    image.look_up(palette, file_);
    return on_screen(image);
  }

 private:
  static constexpr Palette::value_type white = {255, 255, 255};

  static int on_read(GifFileType* gif, GifByteType* out, int count) {
    std::string_view& rest = *static_cast<std::string_view*>(gif->UserData);
    const size_t copied = rest.copy(reinterpret_cast<char*>(out), count);
    rest.remove_prefix(copied);
    return static_cast<int>(copied);
  }

  void require(bool ok) const {
    if (ok) return;
    const char* cause =
        rest_.empty() ? "the file is truncated" : GifErrorString(gif_ ? gif_->Error : open_error_);
    fail_file(file_.path, "is a damaged GIF image: {}", cause != nullptr ? cause : "it has no picture");
  }

  /// Returns its transparent index, if it has one.
  int find_first_frame() const {
    GraphicsControlBlock control = {};
    control.TransparentColor = NO_TRANSPARENT_COLOR;
    for (GifRecordType record = UNDEFINED_RECORD_TYPE; record != IMAGE_DESC_RECORD_TYPE;) {
      require(DGifGetRecordType(gif_.get(), &record) == GIF_OK && record != TERMINATE_RECORD_TYPE);
      if (record != EXTENSION_RECORD_TYPE) continue;
      int code = 0;
      GifByteType* block = nullptr;
      require(DGifGetExtension(gif_.get(), &code, &block) == GIF_OK);
      if (code == GRAPHICS_EXT_FUNC_CODE && block != nullptr)
        DGifExtensionToGCB(block[0], block + 1, &control);
      while (block != nullptr) require(DGifGetExtensionNext(gif_.get(), &block) == GIF_OK);
    }
    require(DGifGetImageDesc(gif_.get()) == GIF_OK);
    return control.TransparentColor;
  }

  DecodedImage read_indices() const {
    DecodedImage image = {.height = gif_->Image.Height, .width = gif_->Image.Width, .channels = 1};
    image.allocate(file_.path);
    const auto read_rows = [&](int64_t first, int64_t step) {
      for (int64_t y = first; y < image.height; y += step)
        require(DGifGetLine(gif_.get(), image.row(y), gif_->Image.Width) == GIF_OK);
    };
    read_rows(0, gif_->Image.Interlace ? 8 : 1);
    if (gif_->Image.Interlace) {
      for (const int64_t first : {4, 2, 1}) read_rows(first, 2 * first);
    }
    return image;
  }

  /// A frame may cover only a part of the picture. A background of index 0 stands for none.
  DecodedImage on_screen(const DecodedImage& frame) const {
    const int64_t top = gif_->Image.Top, left = gif_->Image.Left;
    DecodedImage screen = {.height = std::max<int64_t>(gif_->SHeight, top + frame.height),
                           .width = std::max<int64_t>(gif_->SWidth, left + frame.width),
                           .channels = frame.channels};
    if (screen.height == frame.height && screen.width == frame.width) return frame;
    check_file(!file_.is_mask, file_.path, "is a mask whose first frame leaves pixels out");
    screen.allocate(file_.path);
    Palette::value_type background = white;
    if (const int index = gif_->SBackGroundColor;
        index > 0 && gif_->SColorMap != nullptr && index < gif_->SColorMap->ColorCount) {
      const GifColorType& color = gif_->SColorMap->Colors[index];
      background = {color.Red, color.Green, color.Blue};
    }
    for (int64_t i = 0; i < screen.height * screen.width; ++i)
      std::copy_n(background.begin(), 3, screen.pixels.get() + 3 * i);
    for (int64_t y = 0; y < frame.height; ++y)
      std::copy_n(frame.row(y), 3 * frame.width, screen.row(top + y) + 3 * left);
    return screen;
  }

  const EncodedImage& file_;
  std::string_view rest_;
  int open_error_ = 0;
  std::unique_ptr<GifFileType, void (*)(GifFileType*)> gif_ = {
      nullptr, [](GifFileType* gif) { DGifCloseFile(gif, nullptr); }};
};

}  // namespace

DecodedImage decode_gif(const EncodedImage& file) { return GifReader(file).read(); }

}  // namespace reelgrad::detail
