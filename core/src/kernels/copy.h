#pragma once

#include <reelgrad/core/dtype.h>

#include "core/src/strided_loop.h"

namespace reelgrad::kernels {

/// target[i * target_step] = source[i * source_step], where the two do not overlap. Floats convert to
/// integers toward zero, saturating at the ends of int64, with NaN as 0. Integers wrap, and all but 0 is
/// true.
using RunCopier = void (*)(void* target, int64_t target_step, const void* source, int64_t source_step,
                           int64_t count);
RunCopier run_copier(DType target_dtype, DType source_dtype);

/// Operand 0 of the loop is the target and operand 1 the source.
void copy(const detail::StridedLoop<2>& loop, void* target, DType target_dtype, const void* source,
          DType source_dtype);

/// target += source, with the same operands.
template <class T>
void accumulate(const detail::StridedLoop<2>& loop, T* target, const T* source);

/// Whether no value is NaN or infinite.
template <class T>
bool all_finite(const T* values, int64_t count);

}  // namespace reelgrad::kernels
