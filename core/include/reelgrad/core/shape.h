#pragma once

#include <array>
#include <cstdint>
#include <initializer_list>
#include <iosfwd>
#include <span>
#include <string>
#include <vector>

namespace reelgrad {

/// The most dimensions that a tensor can have.
inline constexpr std::int64_t max_dims = 8;

/// Up to `max_dims` integers, held inline: the sizes or the strides of a tensor.
class Shape {
 public:
  using value_type = std::int64_t;

  Shape() = default;
  Shape(std::initializer_list<std::int64_t> values) : Shape(std::span(values.begin(), values.size())) {}
  Shape(const std::vector<std::int64_t>& values) : Shape(std::span(values.data(), values.size())) {}
  explicit Shape(std::span<const std::int64_t> values);

  std::int64_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  /// The product of the values. Throws if one is negative or the product overflows.
  std::int64_t numel() const;

  /// Negative positions count from the end. The range is not checked.
  std::int64_t operator[](std::int64_t i) const { return (i < 0 ? end() : begin())[i]; }
  std::int64_t& operator[](std::int64_t i) { return (i < 0 ? end() : begin())[i]; }
  const std::int64_t* begin() const { return values_.data(); }
  const std::int64_t* end() const { return begin() + size_; }
  std::int64_t* begin() { return values_.data(); }
  std::int64_t* end() { return begin() + size_; }

  void push_back(std::int64_t value) { insert(size_, value); }
  void insert(std::int64_t position, std::int64_t value);
  void erase(std::int64_t position);

  bool operator==(const Shape& other) const;

 private:
  std::array<std::int64_t, max_dims> values_{};
  std::int64_t size_ = 0;
};

/// A list of dimension numbers. Negative ones count from the last.
using Dims = Shape;

/// For example "[32, 3, 28, 28]".
std::string to_string(const Shape& shape);
std::ostream& operator<<(std::ostream& out, const Shape& shape);

}  // namespace reelgrad
