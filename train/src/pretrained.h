#pragma once

#include <reelgrad/train/classifier.h>

namespace reelgrad::detail {

/// The keys of the layer that has a row for each class. It is the head, or the end of a mask's decoder.
std::vector<std::string> output_keys(const nn::Module& model);

/// Removes what wrappers such as DataParallel and torch.compile put before every key, and returns it.
std::string drop_key_prefix(StateDict& weights);

}  // namespace reelgrad::detail
