#pragma once

#include "core/src/kernels/copy.h"

namespace reelgrad::kernels {

/// What `block_copier` gives unless both dtypes are float32.
BlockCopier block_converter(DType target_dtype, DType source_dtype);

}  // namespace reelgrad::kernels
