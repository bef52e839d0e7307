#pragma once

#include <reelgrad/core/tensor.h>

#include <map>

namespace reelgrad {

/// Copies tensors with their strides and all the memory behind them, so that the copies share memory with
/// each other wherever the originals do. Each copy is a leaf that requires no gradient.
class DeepCopier {
 public:
  Tensor copy(const Tensor& tensor);

 private:
  std::map<std::shared_ptr<void>, Tensor> copied_memory_;
};

}  // namespace reelgrad
