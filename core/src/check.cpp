#include "core/src/check.h"

namespace reelgrad::detail {

std::int64_t wrap_dim(std::string_view op, std::int64_t dim, const Shape& shape, std::int64_t extra_dims) {
  const std::int64_t rank = shape.size() + extra_dims;
  check(dim >= -rank && dim < rank, "{}: dimension {} is out of range for shape {}", op, dim, shape);
  return dim < 0 ? dim + rank : dim;
}

void check_floating(std::string_view op, std::string_view name, const Tensor& tensor) {
  check(tensor.defined(), "{}: {} is an undefined tensor", op, name);
  check(is_floating_point(tensor.dtype()), "{}: {} {} is {}, but must be float32 or float64", op, name,
        tensor.shape(), tensor.dtype());
}

void check_same_dtype(std::string_view op, std::string_view name, const Tensor& tensor, const Tensor& input) {
  check(tensor.defined(), "{}: {} is an undefined tensor", op, name);
  check(tensor.dtype() == input.dtype(), "{}: {} {} is {}, but input {} is {}", op, name, tensor.shape(),
        tensor.dtype(), input.shape(), input.dtype());
}

}  // namespace reelgrad::detail
