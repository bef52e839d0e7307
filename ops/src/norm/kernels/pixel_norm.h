#pragma once

// Layer norm over the channels of each pixel, with a channel in each lane.

#include "ops/src/fusion/kernels/lanes.h"

namespace reelgrad::kernels {

/// y = (x - mean) * invstd * weight + bias. It writes a mean and an invstd for each pixel.
void pixel_norm(const Input& x, const float* weight, const float* bias, double eps, float* mean,
                float* invstd, const Output& y);

struct PixelNormGradients {
  Input x, dy;
  const float *weight, *mean, *invstd;
  const Output* dx;                  // may be null
  float *weight_parts, *bias_parts;  // [pixel_norm_parts, C], whose columns sum to the gradients
};
int64_t pixel_norm_parts(const ChannelLayout& layout);
void pixel_norm_gradients(const PixelNormGradients& pass);

}  // namespace reelgrad::kernels
