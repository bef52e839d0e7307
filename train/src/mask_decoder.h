#pragma once

// A backbone that was made for whole images, with a small decoder that gives logits for each pixel.

#include <reelgrad/onnx/import.h>
#include <reelgrad/train/classifier.h>

namespace reelgrad::detail {

/// All the decoder's keys start with this. The backbone keeps its own.
inline constexpr std::string_view mask_decoder_prefix = "mask_decoder.";

/// `make_model` for any task.
std::shared_ptr<nn::Module> make_task_model(std::string_view architecture, const Shape& image_shape,
                                            std::int64_t classes, Task task);

/// An imported model of the backbone up to its last maps, and a new decoder.
std::shared_ptr<nn::Module> with_mask_decoder(const OnnxModel& backbone, const Shape& image_shape,
                                              std::int64_t classes);

}  // namespace reelgrad::detail
