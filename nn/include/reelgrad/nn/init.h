#pragma once

#include <reelgrad/core/tensor.h>

#include <cstdint>

// Each fills a floating-point tensor in place, unseen by the tape, and returns it.
// The fans of a weight [out, in, ...] are `in` and `out`, times the size of the kernel.
namespace reelgrad::nn::init {

Tensor constant_(const Tensor& tensor, double value);
Tensor uniform_(const Tensor& tensor, double low = 0, double high = 1);
Tensor normal_(const Tensor& tensor, double mean = 0, double std = 1);

enum class FanMode : std::uint8_t { fan_in, fan_out };

struct KaimingOptions {
  /// The negative slope of the rectifier that follows.
  double a = 0;
  FanMode mode = FanMode::fan_in;
};

// With a variance of 2 / ((1 + a^2) * fan).
Tensor kaiming_uniform_(const Tensor& tensor, const KaimingOptions& options = {});
Tensor kaiming_normal_(const Tensor& tensor, const KaimingOptions& options = {});

// With a variance of 2 * gain^2 / (fan-in + fan-out).
Tensor xavier_uniform_(const Tensor& tensor, double gain = 1);
Tensor xavier_normal_(const Tensor& tensor, double gain = 1);

/// Normal, but only from `a` to `b`. The bounds are values, not multiples of `std`.
Tensor trunc_normal_(const Tensor& tensor, double mean = 0, double std = 1, double a = -2, double b = 2);

/// As a matrix [first dimension, the others], it gets orthogonal rows or columns, whichever are fewer, of
/// length `gain`.
Tensor orthogonal_(const Tensor& tensor, double gain = 1);

}  // namespace reelgrad::nn::init
