#pragma once

#include <reelgrad/core/random.h>

#include <utility>
#include <vector>

#include "core/src/tensor_impl.h"

namespace reelgrad::detail {

/// Lets a check change the caller's tensors and draw random numbers, and undoes both when it ends.
class Sandbox {
 public:
  Sandbox() = default;
  ~Sandbox() {
    for (; !originals_.empty(); originals_.pop_back())
      *originals_.back().first = std::move(originals_.back().second);
    rewind_random_numbers();
  }
  Sandbox(const Sandbox&) = delete;
  Sandbox& operator=(const Sandbox&) = delete;

  /// Makes every handle of `tensor` a leaf with a contiguous copy of its values, in `dtype`.
  void isolate(const Tensor& tensor, DType dtype) {
    const Tensor copy = raw_copy(tensor, dtype).requires_grad_(tensor.requires_grad());
    originals_.emplace_back(TensorAccess::handle(tensor), impl(tensor));
    impl(tensor) = impl(copy);
  }

  void rewind_random_numbers() const { set_rng_state(random_state_); }

 private:
  std::vector<std::pair<std::shared_ptr<TensorImpl>, TensorImpl>> originals_;
  RngState random_state_ = get_rng_state();
};

}  // namespace reelgrad::detail
