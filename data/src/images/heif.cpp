#include <libheif/heif.h>

#include <algorithm>

#include "data/src/images/decoders.h"

namespace reelgrad::detail {

// HEIC and AVIF. libheif joins the tiles and turns the picture upright, so an EXIF tag only repeats that.
DecodedImage decode_heif(const EncodedImage& file) {
  const auto require = [&](const heif_error& error) {
    if (error.code != heif_error_Ok)
      fail_file(file.path, "is a damaged or unsupported HEIC or AVIF image: {}", error.message);
  };
  const std::unique_ptr<heif_context, void (*)(heif_context*)> context(heif_context_alloc(),
                                                                       heif_context_free);
  require(heif_context_read_from_memory_without_copy(context.get(), file.bytes.data(), file.bytes.size(),
                                                     nullptr));
  heif_image_handle* primary = nullptr;
  require(heif_context_get_primary_image_handle(context.get(), &primary));
  const std::shared_ptr<heif_image_handle> handle(primary, heif_image_handle_release);
  check_pixel_count(file.path, heif_image_handle_get_height(primary), heif_image_handle_get_width(primary));

  const bool has_alpha = heif_image_handle_has_alpha_channel(primary) != 0;
  const std::shared_ptr<heif_decoding_options> options(heif_decoding_options_alloc(),
                                                       heif_decoding_options_free);
  options->convert_hdr_to_8bit = 1;
  heif_image* decoded = nullptr;
  require(heif_decode_image(primary, &decoded, heif_colorspace_RGB,
                            has_alpha ? heif_chroma_interleaved_RGBA : heif_chroma_interleaved_RGB,
                            options.get()));
  const std::shared_ptr<heif_image> owner(decoded, heif_image_release);

  DecodedImage image = {.height = heif_image_get_height(decoded, heif_channel_interleaved),
                        .width = heif_image_get_width(decoded, heif_channel_interleaved),
                        .channels = has_alpha ? 4 : 3,
                        .lossy = true};
  image.allocate(file.path);
  int stride = 0;
  const std::uint8_t* rows = heif_image_get_plane_readonly(decoded, heif_channel_interleaved, &stride);
  for (int64_t y = 0; y < image.height; ++y)
    std::copy_n(rows + y * stride, image.width * image.channels, image.row(y));
  image.put_on_white(heif_image_handle_is_premultiplied_alpha(primary) != 0);
  return image;
}

}  // namespace reelgrad::detail
