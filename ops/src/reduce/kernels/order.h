#pragma once

#include "ops/src/kernels/lines.h"

// Ops that depend on the order within each line. For float, double and int64.
namespace reelgrad::kernels {

/// positions [outer, count, inner]: where the first `count` values of each line are once it is sorted. NaN is
/// the largest value, and equal values keep their order.
template <class T>
void rank_lines(Lines lines, int64_t count, bool descending, const T* input, int64_t* positions);

/// Running sums from the start of each line, or from its end. Floats are summed in double.
template <class T>
void running_sums(Lines lines, bool reverse, const T* input, T* output);

}  // namespace reelgrad::kernels
