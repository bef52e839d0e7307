#pragma once

#include <reelgrad/core/dtype.h>

#include "core/src/strided_loop.h"

namespace reelgrad::kernels {

/// Where the elements of a block are: element i of run r is at r * run_stride + i * step.
struct BlockStrides {
  int64_t step = 1;
  int64_t run_stride = 0;
};

/// Some runs of `count` elements each, in a target and a source that do not overlap.
struct CopiedBlock {
  int64_t count = 1;
  int64_t runs = 1;
  BlockStrides target = {};
  BlockStrides source = {};
};

/// Floats convert to integers toward zero, saturating at the ends of int64, with NaN as 0. Integers wrap, and
/// all but 0 is true.
using BlockCopier = void (*)(void* target, const void* source, const CopiedBlock& block);
BlockCopier block_copier(DType target_dtype, DType source_dtype);

/// Operand 0 of the loop is the target and operand 1 the source.
void copy(const detail::StridedLoop<2>& given, void* target, DType target_dtype, const void* source,
          DType source_dtype);

/// target += source, with the same operands.
template <class T>
void accumulate(const detail::StridedLoop<2>& loop, T* target, const T* source);

/// Whether no value is NaN or infinite.
template <class T>
bool all_finite(const T* values, int64_t count);

}  // namespace reelgrad::kernels
