#include <reelgrad/core/shape.h>

#include <algorithm>
#include <ostream>

#include "core/src/check.h"

namespace reelgrad {

Shape::Shape(std::span<const std::int64_t> values) : size_(std::ssize(values)) {
  detail::check(size_ <= max_dims, "a shape has {} dimensions, but the limit is {}", size_, max_dims);
  std::copy(values.begin(), values.end(), begin());
}

std::int64_t Shape::numel() const {
  // Zeros are passed over, so that the strides of an empty tensor cannot overflow either.
  constexpr std::int64_t limit = std::int64_t{1} << 56;
  std::int64_t product = 1;
  bool has_zero = false;
  for (const std::int64_t size : *this) {
    detail::check(size >= 0, "shape {} has a negative size", *this);
    has_zero |= size == 0;
    const bool overflow = size > 0 && __builtin_mul_overflow(product, size, &product);
    detail::check(!overflow && product <= limit, "shape {} has more than 2^56 elements", *this);
  }
  return has_zero ? 0 : product;
}

void Shape::insert(std::int64_t position, std::int64_t value) {
  detail::check(size_ < max_dims, "shape {} cannot grow: the limit is {} dimensions", *this, max_dims);
  detail::check(position >= 0 && position <= size_, "shape {} has no position {}", *this, position);
  for (std::int64_t i = size_++; i > position; --i) values_[i] = values_[i - 1];
  values_[position] = value;
}

void Shape::erase(std::int64_t position) {
  detail::check(position >= 0 && position < size_, "shape {} has no position {}", *this, position);
  for (std::int64_t i = position + 1; i < size_; ++i) values_[i - 1] = values_[i];
  --size_;
}

bool Shape::operator==(const Shape& other) const {
  return std::equal(begin(), end(), other.begin(), other.end());
}

std::string to_string(const Shape& shape) {
  std::string text;
  for (const std::int64_t size : shape) text += fmt::format("{}{}", text.empty() ? "" : ", ", size);
  return fmt::format("[{}]", text);
}

std::ostream& operator<<(std::ostream& out, const Shape& shape) { return out << to_string(shape); }

}  // namespace reelgrad
