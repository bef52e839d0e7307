#pragma once

#include <vector>

#include "core/src/arithmetic.h"

namespace reelgrad::kernels {

/// Each plane of the output copies, at (r, c), the input's element at (rows[r], columns[c]).
struct Resampling {
  int64_t planes = 0;
  int64_t input_rows = 0;
  int64_t input_columns = 0;  // below 2^31, as the number of output columns is
  std::vector<int64_t> rows;
  std::vector<int64_t> columns;
};

template <class T>
void resample(const Resampling& plan, const T* input, T* output);

template <class T>
void resample_gradient(const Resampling& plan, const T* gradient, T* input_gradient);

}  // namespace reelgrad::kernels
