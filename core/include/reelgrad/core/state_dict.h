#pragma once

#include <reelgrad/core/tensor.h>

#include <map>
#include <string>

namespace reelgrad {

/// Tensors by name: what modules and optimisers save and load.
using StateDict = std::map<std::string, Tensor>;

}  // namespace reelgrad
