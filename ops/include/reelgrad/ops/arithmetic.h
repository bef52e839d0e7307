#pragma once

#include <reelgrad/core/factory.h>

#include <concepts>
#include <utility>
#include <variant>

// Operands broadcast, and their dtypes promote as in PyTorch: bool, uint8, int32, int64, float32, float64 in
// rising order. A number or a tensor with no dimensions can turn bool into integers and integers into floats,
// but never widens a tensor otherwise.
namespace reelgrad {

/// A tensor or a number; either converts to it. An op may reuse the memory of a temporary tensor.
class Operand {
 public:
  using Value = std::variant<Tensor, std::int64_t, double>;

  Operand(Tensor tensor) : value_(std::move(tensor)) {}
  template <std::integral T>
  Operand(T number) : value_(static_cast<std::int64_t>(number)) {
    if constexpr (std::same_as<T, bool>) value_ = full({}, number, {.dtype = bool_});
  }
  template <std::floating_point T>
  Operand(T number) : value_(static_cast<double>(number)) {}

  const Value& value() const& { return value_; }
  Value value() && { return std::move(value_); }

 private:
  Value value_;
};

Tensor add(Operand a, Operand b);
Tensor sub(Operand a, Operand b);
Tensor mul(Operand a, Operand b);
/// True division: integers give float32.
Tensor div(Operand a, Operand b);
Tensor neg(const Tensor& input);

/// NaN wins. Equal values share the gradient.
Tensor maximum(Operand a, Operand b);
Tensor minimum(Operand a, Operand b);

// Comparisons give bool.
Tensor eq(Operand a, Operand b);
Tensor ne(Operand a, Operand b);
Tensor lt(Operand a, Operand b);
Tensor le(Operand a, Operand b);
Tensor gt(Operand a, Operand b);
Tensor ge(Operand a, Operand b);

/// `a` where the bool or uint8 `condition` is not 0, and `b` elsewhere.
Tensor where(const Tensor& condition, Operand a, Operand b);

// In-place updates, which return `target`. They are recorded as `autograd::apply_in_place` describes. The
// result must have the shape of `target`, and be an integer if that is.

/// target += alpha * other.
Tensor add_(const Tensor& target, Operand other, double alpha = 1);
/// target -= alpha * other.
Tensor sub_(const Tensor& target, Operand other, double alpha = 1);
Tensor mul_(const Tensor& target, Operand other);
Tensor div_(const Tensor& target, Operand other);

inline Tensor operator+=(const Tensor& target, Operand other) { return add_(target, std::move(other)); }
inline Tensor operator-=(const Tensor& target, Operand other) { return sub_(target, std::move(other)); }
inline Tensor operator*=(const Tensor& target, Operand other) { return mul_(target, std::move(other)); }
inline Tensor operator/=(const Tensor& target, Operand other) { return div_(target, std::move(other)); }

inline Tensor operator+(Operand a, Operand b) { return add(std::move(a), std::move(b)); }
inline Tensor operator-(Operand a, Operand b) { return sub(std::move(a), std::move(b)); }
inline Tensor operator*(Operand a, Operand b) { return mul(std::move(a), std::move(b)); }
inline Tensor operator/(Operand a, Operand b) { return div(std::move(a), std::move(b)); }
inline Tensor operator-(const Tensor& input) { return neg(input); }

inline Tensor operator==(Operand a, Operand b) { return eq(std::move(a), std::move(b)); }
inline Tensor operator!=(Operand a, Operand b) { return ne(std::move(a), std::move(b)); }
inline Tensor operator<(Operand a, Operand b) { return lt(std::move(a), std::move(b)); }
inline Tensor operator<=(Operand a, Operand b) { return le(std::move(a), std::move(b)); }
inline Tensor operator>(Operand a, Operand b) { return gt(std::move(a), std::move(b)); }
inline Tensor operator>=(Operand a, Operand b) { return ge(std::move(a), std::move(b)); }

}  // namespace reelgrad
