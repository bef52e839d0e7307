#pragma once

#include <reelgrad/ops/arithmetic.h>
#include <reelgrad/ops/loss.h>
#include <reelgrad/ops/reduce.h>

namespace reelgrad::detail {

inline Tensor reduce_losses(const Tensor& losses, Reduction reduction) {
  switch (reduction) {
    case Reduction::mean: return mean(losses);
    case Reduction::sum: return sum(losses);
    case Reduction::batchmean: return losses.dim() > 1 ? mean(sum(losses.flatten(1), 1)) : mean(losses);
    case Reduction::none: break;
  }
  return losses;
}

}  // namespace reelgrad::detail
