#pragma once

#include "ops/src/kernels/lines.h"

// For float, double and int64.
namespace reelgrad::kernels {

enum class Fold : std::uint8_t { sum, max, min };

/// Folds each line into one element of output [outer, inner]. NaN wins. Extremes also take uint8.
template <class T>
void fold_lines(Fold fold, Lines lines, const T* input, T* output);

/// The first position in each line that holds its element of `values`, where NaN matches NaN.
template <class T>
void find_in_lines(Lines lines, const T* input, const T* values, int64_t* positions);

}  // namespace reelgrad::kernels
