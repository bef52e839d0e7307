#pragma once

#include <reelgrad/ops/reduce.h>

// NaN counts as the largest value, and equal values keep their order.
namespace reelgrad {

struct SortOptions {
  bool descending = false;
};

struct TopKOptions {
  bool largest = true;
};

ValuesAndIndices sort(const Tensor& input, std::int64_t dim = -1, const SortOptions& options = {});
Tensor argsort(const Tensor& input, std::int64_t dim = -1, const SortOptions& options = {});
/// The `k` largest or smallest values along `dim`, the most extreme first.
ValuesAndIndices topk(const Tensor& input, std::int64_t k, std::int64_t dim = -1,
                      const TopKOptions& options = {});

}  // namespace reelgrad
