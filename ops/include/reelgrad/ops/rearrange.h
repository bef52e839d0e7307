#pragma once

#include <reelgrad/core/tensor.h>

#include <vector>

namespace reelgrad {

// These give views.

/// `length` positions of `dim` from `start`, which may be negative.
Tensor narrow(const Tensor& input, std::int64_t dim, std::int64_t start, std::int64_t length);
/// Parts of the given sizes, which add up to the size of `dim`.
std::vector<Tensor> split_with_sizes(const Tensor& input, const std::vector<std::int64_t>& sizes,
                                     std::int64_t dim = 0);
/// Parts of `size` positions, but for a shorter last one.
std::vector<Tensor> split(const Tensor& input, std::int64_t size, std::int64_t dim = 0);
/// At most `chunks` parts of one size, but for a shorter last one.
std::vector<Tensor> chunk(const Tensor& input, std::int64_t chunks, std::int64_t dim = 0);
/// Each position of `dim`, without that dimension.
std::vector<Tensor> unbind(const Tensor& input, std::int64_t dim = 0);

// These give copies.

Tensor flip(const Tensor& input, const Dims& dims);
/// Moves the elements by `shifts` along `dims`, wrapping around. Without `dims`, in row-major order.
Tensor roll(const Tensor& input, const Shape& shifts, const Dims& dims = {});
/// Tiles each dimension. `repeats` may list more dimensions than `input` has, which go in front.
Tensor repeat(const Tensor& input, const Shape& repeats);

}  // namespace reelgrad
