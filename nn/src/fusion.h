#pragma once

#include <reelgrad/nn/module.h>

#include <span>

namespace reelgrad::nn {

/// The result of calling `layers` in order, with neighbours fused where that gives the same.
Tensor run_layers(std::span<const Module* const> layers, Tensor x);

}  // namespace reelgrad::nn
