// The member forms of ops.

#include <reelgrad/core/random.h>
#include <reelgrad/ops.h>

#include <cmath>

#include "core/src/check.h"

namespace reelgrad {

using autograd::apply_in_place;

const Tensor Tensor::operator[](const Tensor& indices) const {  // NOLINT(*-const-return-type)
  return index({indices});
}

Tensor Tensor::squeeze() const {
  Tensor result = *this;
  for (std::int64_t d = dim() - 1; d >= 0; --d) result = result.squeeze(d);
  return result;
}

Tensor Tensor::t() const {
  detail::check(dim() <= 2, "t: tensor {} has more than 2 dimensions; use transpose", shape());
  return dim() == 2 ? transpose(0, 1) : alias();
}

Tensor Tensor::narrow(std::int64_t dim, std::int64_t start, std::int64_t length) const {
  return reelgrad::narrow(*this, dim, start, length);
}
std::vector<Tensor> Tensor::chunk(std::int64_t chunks, std::int64_t dim) const {
  return reelgrad::chunk(*this, chunks, dim);
}
std::vector<Tensor> Tensor::split(std::int64_t size, std::int64_t dim) const {
  return reelgrad::split(*this, size, dim);
}
std::vector<Tensor> Tensor::unbind(std::int64_t dim) const { return reelgrad::unbind(*this, dim); }
Tensor Tensor::flip(const Dims& dims) const { return reelgrad::flip(*this, dims); }
Tensor Tensor::repeat(const Shape& repeats) const { return reelgrad::repeat(*this, repeats); }

Tensor Tensor::index(const IndexList& indices) const { return reelgrad::index(*this, indices); }
Tensor Tensor::index_select(std::int64_t dim, const Tensor& index) const {
  return reelgrad::index_select(*this, dim, index);
}
Tensor Tensor::gather(std::int64_t dim, const Tensor& index) const {
  return reelgrad::gather(*this, dim, index);
}
Tensor Tensor::scatter(std::int64_t dim, const Tensor& index, Operand source) const {
  return reelgrad::scatter(*this, dim, index, std::move(source));
}
Tensor Tensor::masked_fill(const Tensor& mask, Operand value) const {
  return reelgrad::masked_fill(*this, mask, std::move(value));
}
Tensor Tensor::nonzero() const { return reelgrad::nonzero(*this); }

Tensor Tensor::abs() const { return reelgrad::abs(*this); }
Tensor Tensor::ceil() const { return reelgrad::ceil(*this); }
Tensor Tensor::cos() const { return reelgrad::cos(*this); }
Tensor Tensor::erf() const { return reelgrad::erf(*this); }
Tensor Tensor::exp() const { return reelgrad::exp(*this); }
Tensor Tensor::floor() const { return reelgrad::floor(*this); }
Tensor Tensor::log() const { return reelgrad::log(*this); }
Tensor Tensor::log1p() const { return reelgrad::log1p(*this); }
Tensor Tensor::neg() const { return reelgrad::neg(*this); }
Tensor Tensor::reciprocal() const { return reelgrad::reciprocal(*this); }
Tensor Tensor::relu() const { return reelgrad::relu(*this); }
Tensor Tensor::round() const { return reelgrad::round(*this); }
Tensor Tensor::rsqrt() const { return reelgrad::rsqrt(*this); }
Tensor Tensor::sigmoid() const { return reelgrad::sigmoid(*this); }
Tensor Tensor::sign() const { return reelgrad::sign(*this); }
Tensor Tensor::sin() const { return reelgrad::sin(*this); }
Tensor Tensor::sqrt() const { return reelgrad::sqrt(*this); }
Tensor Tensor::square() const { return reelgrad::square(*this); }
Tensor Tensor::tanh() const { return reelgrad::tanh(*this); }
Tensor Tensor::add(Operand other) const { return reelgrad::add(*this, std::move(other)); }
Tensor Tensor::sub(Operand other) const { return reelgrad::sub(*this, std::move(other)); }
Tensor Tensor::mul(Operand other) const { return reelgrad::mul(*this, std::move(other)); }
Tensor Tensor::div(Operand other) const { return reelgrad::div(*this, std::move(other)); }
Tensor Tensor::pow(Operand other) const { return reelgrad::pow(*this, std::move(other)); }
Tensor Tensor::eq(Operand other) const { return reelgrad::eq(*this, std::move(other)); }
Tensor Tensor::ne(Operand other) const { return reelgrad::ne(*this, std::move(other)); }
Tensor Tensor::lt(Operand other) const { return reelgrad::lt(*this, std::move(other)); }
Tensor Tensor::le(Operand other) const { return reelgrad::le(*this, std::move(other)); }
Tensor Tensor::gt(Operand other) const { return reelgrad::gt(*this, std::move(other)); }
Tensor Tensor::ge(Operand other) const { return reelgrad::ge(*this, std::move(other)); }
Tensor Tensor::clamp(std::optional<double> min, std::optional<double> max) const {
  return reelgrad::clamp(*this, min, max);
}
Tensor Tensor::matmul(const Tensor& other) const { return reelgrad::matmul(*this, other); }
Tensor Tensor::mm(const Tensor& other) const { return reelgrad::mm(*this, other); }
bool Tensor::equal(const Tensor& other) const { return reelgrad::equal(*this, other); }
bool Tensor::allclose(const Tensor& other, double rtol, double atol, bool equal_nan) const {
  return reelgrad::allclose(*this, other, rtol, atol, equal_nan);
}
Tensor Tensor::softmax(std::int64_t dim) const { return reelgrad::softmax(*this, dim); }
Tensor Tensor::log_softmax(std::int64_t dim) const { return reelgrad::log_softmax(*this, dim); }

Tensor Tensor::sum(const Along& dims, bool keepdim) const { return reelgrad::sum(*this, dims, {keepdim}); }
Tensor Tensor::mean(const Along& dims, bool keepdim) const { return reelgrad::mean(*this, dims, {keepdim}); }
Tensor Tensor::amax(const Along& dims, bool keepdim) const { return reelgrad::amax(*this, dims, {keepdim}); }
Tensor Tensor::amin(const Along& dims, bool keepdim) const { return reelgrad::amin(*this, dims, {keepdim}); }
Tensor Tensor::any(const Along& dims, bool keepdim) const { return reelgrad::any(*this, dims, {keepdim}); }
Tensor Tensor::all(const Along& dims, bool keepdim) const { return reelgrad::all(*this, dims, {keepdim}); }
Tensor Tensor::var(const Along& dims, bool unbiased, bool keepdim) const {
  return reelgrad::var(*this, dims, {unbiased ? 1.0 : 0.0, keepdim});
}
Tensor Tensor::std(const Along& dims, bool unbiased, bool keepdim) const {
  return reelgrad::std(*this, dims, {unbiased ? 1.0 : 0.0, keepdim});
}
Tensor Tensor::norm(double p, const Along& dims, bool keepdim) const {
  return reelgrad::norm(*this, p, dims, {keepdim});
}
Tensor Tensor::cumsum(std::int64_t dim) const { return reelgrad::cumsum(*this, dim); }
Tensor Tensor::max() const { return reelgrad::max(*this); }
ValuesAndIndices Tensor::max(std::int64_t dim, bool keepdim) const {
  return reelgrad::max(*this, dim, {keepdim});
}
Tensor Tensor::min() const { return reelgrad::min(*this); }
ValuesAndIndices Tensor::min(std::int64_t dim, bool keepdim) const {
  return reelgrad::min(*this, dim, {keepdim});
}
Tensor Tensor::argmax(std::optional<std::int64_t> dim, bool keepdim) const {
  return reelgrad::argmax(*this, dim, {keepdim});
}
Tensor Tensor::argmin(std::optional<std::int64_t> dim, bool keepdim) const {
  return reelgrad::argmin(*this, dim, {keepdim});
}
ValuesAndIndices Tensor::sort(std::int64_t dim, bool descending) const {
  return reelgrad::sort(*this, dim, {descending});
}
Tensor Tensor::argsort(std::int64_t dim, bool descending) const {
  return reelgrad::argsort(*this, dim, {descending});
}
ValuesAndIndices Tensor::topk(std::int64_t k, std::int64_t dim, bool largest) const {
  return reelgrad::topk(*this, k, dim, {largest});
}

Tensor Tensor::add_(Operand other, double alpha) const {
  return reelgrad::add_(*this, std::move(other), alpha);
}
Tensor Tensor::sub_(Operand other, double alpha) const {
  return reelgrad::sub_(*this, std::move(other), alpha);
}
Tensor Tensor::mul_(Operand other) const { return reelgrad::mul_(*this, std::move(other)); }
Tensor Tensor::div_(Operand other) const { return reelgrad::div_(*this, std::move(other)); }
Tensor Tensor::pow_(Operand other) const {
  return apply_in_place(*this, [&](const Tensor& old) { return old.pow(std::move(other)); });
}
Tensor Tensor::abs_() const { return apply_in_place(*this, &Tensor::abs); }
Tensor Tensor::exp_() const { return apply_in_place(*this, &Tensor::exp); }
Tensor Tensor::log_() const { return apply_in_place(*this, &Tensor::log); }
Tensor Tensor::neg_() const { return apply_in_place(*this, &Tensor::neg); }
Tensor Tensor::relu_() const { return apply_in_place(*this, &Tensor::relu); }
Tensor Tensor::sigmoid_() const { return apply_in_place(*this, &Tensor::sigmoid); }
Tensor Tensor::sqrt_() const { return apply_in_place(*this, &Tensor::sqrt); }
Tensor Tensor::tanh_() const { return apply_in_place(*this, &Tensor::tanh); }
Tensor Tensor::uniform_(double from, double to) const {
  detail::check_floating("uniform_", "tensor", *this);
  detail::check(from <= to && std::isfinite(to - from), "uniform_: {} to {} is no finite range", from, to);
  return copy_(rand(shape(), {.dtype = dtype()}) * (to - from) + from);
}
Tensor Tensor::clamp_(std::optional<double> min, std::optional<double> max) const {
  return apply_in_place(*this, [&](const Tensor& old) { return old.clamp(min, max); });
}
Tensor Tensor::masked_fill_(const Tensor& mask, Operand value) const {
  return apply_in_place(*this, [&](const Tensor& old) { return old.masked_fill(mask, std::move(value)); });
}
Tensor Tensor::index_put_(const IndexList& indices, Operand values, bool accumulate) const {
  return apply_in_place(
      *this, [&](const Tensor& old) { return index_put(old, indices, std::move(values), {accumulate}); });
}
Tensor Tensor::scatter_(std::int64_t dim, const Tensor& index, Operand source) const {
  return apply_in_place(*this, [&](const Tensor& old) { return old.scatter(dim, index, std::move(source)); });
}
Tensor Tensor::scatter_add_(std::int64_t dim, const Tensor& index, Operand source) const {
  return apply_in_place(*this,
                        [&](const Tensor& old) { return scatter_add(old, dim, index, std::move(source)); });
}

}  // namespace reelgrad
