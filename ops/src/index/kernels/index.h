#pragma once

#include <reelgrad/core/dtype.h>

#include "core/src/strided_loop.h"
#include "ops/src/kernels/lines.h"

// Each kernel throws, naming `op`, for a position that is not from 0 to the length of its dimension.
namespace reelgrad::kernels {

struct IndexedDim {
  const char* op;
  int64_t length;
  int64_t stride;
};

/// The loop's operands are the contiguous output, the positions, and the input with a stride of 0 along
/// `dim`.
void gather(const detail::StridedLoop<3>& loop, IndexedDim dim, DType dtype, void* output,
            const int64_t* positions, const void* input);

/// Writes source [outer, count, inner] into target [outer, length, inner], in the order of `count`.
struct Scatter {
  const char* op;
  Lines target;
  int64_t count;
  /// [count] if `whole_slices`, or else shaped like the source.
  const int64_t* positions;
  bool whole_slices;
  bool accumulate;
};
void scatter(const Scatter& plan, DType dtype, void* target, const void* source);

}  // namespace reelgrad::kernels
