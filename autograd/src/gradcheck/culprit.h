#pragma once

#include "autograd/src/gradcheck/differences.h"

namespace reelgrad::detail {

/// A sentence on which op of `run` loses or spoils the derivatives with respect to `input`.
std::string name_culprit(const std::function<void()>& run, const Tensor& input, double precision);

}  // namespace reelgrad::detail
