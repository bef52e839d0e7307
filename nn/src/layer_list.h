#pragma once

#include <reelgrad/nn/sequential.h>

namespace reelgrad::detail {

inline bool is_layer_list(std::string_view architecture) {
  return architecture.find('(') != architecture.npos;
}

/// A list that can be built, with another size for its last convolution or dense layer.
std::string with_output_size(std::string_view text, std::int64_t classes);

/// Builds "Conv2d(8, 3), ReLU(), ..." for images of `image_shape`, and checks that it gives `classes` logits.
/// It stops before the weights of its convolutions and dense layers would be more than `max_weights`.
nn::Sequential build_layer_list(std::string_view text, const Shape& image_shape, std::int64_t classes,
                                std::int64_t max_weights = std::int64_t{1} << 32);

}  // namespace reelgrad::detail
