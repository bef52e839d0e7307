#pragma once

#include "core/src/arithmetic.h"
#include "core/src/random_stream.h"

namespace reelgrad::kernels {

/// Multiplies each element by 0 with probability `p`, and otherwise by 1 / (1 - p). Which ones are dropped
/// depends on the stream and their positions alone. `output` may be `input`.
template <class T>
void dropout(detail::RandomStream stream, double p, const T* input, T* output, int64_t count);

}  // namespace reelgrad::kernels
