#include <webp/demux.h>

#include <algorithm>

#include "data/src/images/decoders.h"

namespace reelgrad::detail {

// The decoder of animations reads still pictures too.
DecodedImage decode_webp(const EncodedImage& file) {
  const auto require = [&](bool ok) { check_file(ok, file.path, "is a damaged or truncated WebP image"); };
  const WebPData data = {reinterpret_cast<const std::uint8_t*>(file.bytes.data()), file.bytes.size()};
  const std::unique_ptr<WebPDemuxer, void (*)(WebPDemuxer*)> chunks(WebPDemux(&data), WebPDemuxDelete);
  require(chunks != nullptr);
  DecodedImage image = {.height = WebPDemuxGetI(chunks.get(), WEBP_FF_CANVAS_HEIGHT),
                        .width = WebPDemuxGetI(chunks.get(), WEBP_FF_CANVAS_WIDTH),
                        .channels = 4};
  image.allocate(file.path);

  const std::unique_ptr<WebPAnimDecoder, void (*)(WebPAnimDecoder*)> decoder(
      WebPAnimDecoderNew(&data, nullptr), WebPAnimDecoderDelete);
  std::uint8_t* rgba = nullptr;
  int time = 0;
  require(decoder != nullptr && WebPAnimDecoderGetNext(decoder.get(), &rgba, &time) != 0);
  std::copy_n(rgba, image.height * image.width * image.channels, image.pixels.get());
  image.put_on_white();

  WebPIterator frame = {};
  require(WebPDemuxGetFrame(chunks.get(), 1, &frame) != 0);
  image.lossy = !std::string_view(reinterpret_cast<const char*>(frame.fragment.bytes), frame.fragment.size)
                     .starts_with("VP8L");

  WebPChunkIterator exif = {};
  if (WebPDemuxGetChunk(chunks.get(), "EXIF", 1, &exif) != 0) {
    image.orientation = exif_orientation({reinterpret_cast<const char*>(exif.chunk.bytes), exif.chunk.size});
  }
  return image;
}

}  // namespace reelgrad::detail
