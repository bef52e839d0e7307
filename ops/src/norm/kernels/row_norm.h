#pragma once

#include "core/src/arithmetic.h"

namespace reelgrad::kernels {

/// Group, layer and instance norm all normalise rows. x is [rows, channels, plane], and row r takes its
/// weights and biases, one for each channel, from part r % groups of [groups, channels].
struct NormRows {
  int64_t rows = 0;
  int64_t groups = 1;
  int64_t channels = 1;
  int64_t plane = 1;
  /// Above 1, x and dx lie as [rows / interleaved, length, interleaved], as images do when their channels are
  /// permuted to the end. y and dy lie row by row in any case.
  int64_t interleaved = 1;

  int64_t length() const { return channels * plane; }
};

/// y = (x - mean) * invstd * weight + bias, with a mean and an invstd written for each row.
template <class T>
struct RowNormForward {
  const T *x, *weight, *bias;
  double eps;
  T *y, *mean, *invstd;
};

/// `dx` may be null, or `dy` itself unless rows are interleaved. `weight_parts` and `bias_parts` are
/// [row_norm_parts, groups * channels], and their columns sum to the gradients.
template <class T>
struct RowNormBackward {
  const T *x, *weight, *mean, *invstd, *dy;
  T *dx, *weight_parts, *bias_parts;
};

int64_t row_norm_parts(const NormRows& rows);

template <class T>
void row_norm(const NormRows& rows, const RowNormForward<T>& data);
template <class T>
void row_norm_gradients(const NormRows& rows, const RowNormBackward<T>& data);

}  // namespace reelgrad::kernels
