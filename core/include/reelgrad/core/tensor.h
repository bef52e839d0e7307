#pragma once

#include <reelgrad/core/dtype.h>
#include <reelgrad/core/hook.h>
#include <reelgrad/core/shape.h>

#include <concepts>
#include <cstdint>
#include <functional>
#include <iosfwd>
#include <memory>
#include <optional>
#include <string>
#include <type_traits>
#include <vector>

namespace reelgrad {

class Operand;
class Tensor;
struct IndexList;
struct ValuesAndIndices;

namespace detail {
struct TensorImpl;
struct TensorAccess;
}  // namespace detail

struct BackwardOptions {
  /// Keep what the tape saved, so that another backward pass can follow.
  bool retain_graph = false;
  /// Record the backward pass itself, for second derivatives. Implies `retain_graph`.
  bool create_graph = false;
  /// Called with each leaf as soon as its `grad()` is final, while the pass goes on.
  std::function<void(const Tensor& leaf)> on_leaf_ready = {};
};

/// A cheap handle to a strided view of shared memory. Copies of a handle are the same tensor.
class Tensor {
 public:
  /// An undefined tensor, which stands for "none": no bias, no gradient.
  Tensor() = default;

  bool defined() const { return impl_ != nullptr; }
  /// Whether both handles are the same tensor, rather than equal values.
  bool is_same(const Tensor& other) const { return impl_ == other.impl_; }

  DType dtype() const;
  const Shape& shape() const;
  /// In elements.
  const Shape& strides() const;
  std::int64_t dim() const { return shape().size(); }
  std::int64_t size(std::int64_t dim) const;
  std::int64_t numel() const;
  bool is_contiguous() const;

  /// The first element; `strides()` leads to the others. `T` must match the dtype.
  template <Element T>
  const T* data() const {
    require_dtype(dtype_of<T>);
    return static_cast<const T*>(data_ptr());
  }
  /// The same for writing. The call counts as an in-place change.
  template <Element T>
  T* mutable_data() const {
    require_dtype(dtype_of<T>);
    return static_cast<T*>(mutable_data_ptr());
  }
  const void* data_ptr() const;
  void* mutable_data_ptr() const;
  /// For lending the memory to another library, which may write to it at any time. It counts as no change.
  void* shared_data_ptr() const;
  /// How many in-place changes the memory has had.
  std::uint64_t version() const;

  /// The value of a one-element tensor, converted to `T`.
  template <class T = double>
  T item() const {
    return dtype() == int64 ? static_cast<T>(only<std::int64_t>()) : static_cast<T>(only<double>());
  }
  /// All values in row-major order, converted to `T`.
  template <Element T>
  std::vector<T> to_vector() const;

  // Views share memory with this tensor and are differentiable. Negative dimensions count from the last.

  /// One size may be -1. Copies only if the strides allow no view.
  Tensor reshape(const Shape& shape) const;
  /// The same, but throws rather than copy.
  Tensor view(const Shape& shape) const;
  /// All of this tensor, with a gradient of its own.
  Tensor alias() const;
  Tensor flatten(std::int64_t start_dim = 0, std::int64_t end_dim = -1) const;
  Tensor permute(const Dims& dims) const;
  Tensor transpose(std::int64_t dim0, std::int64_t dim1) const;
  /// Like Python's `start:end:step` along `dim`, with a positive step.
  Tensor slice(std::int64_t dim, std::int64_t start, std::optional<std::int64_t> end = {},
               std::int64_t step = 1) const;
  /// Drops `dim`, keeping position `index` of it.
  Tensor select(std::int64_t dim, std::int64_t index) const;
  /// Broadcasts to `shape`, where -1 keeps a size.
  Tensor expand(const Shape& shape) const;
  /// Drops `dim` if its size is 1.
  Tensor squeeze(std::int64_t dim) const;
  Tensor unsqueeze(std::int64_t dim) const;

  // Copies are contiguous and differentiable.

  Tensor clone() const;
  /// This tensor if it is contiguous already.
  Tensor contiguous() const;
  /// This tensor if it has the dtype already.
  Tensor to(DType dtype) const;

  // In-place changes are recorded. A leaf that requires a gradient can only be changed under `no_grad`.

  /// Broadcasts and converts `source`.
  Tensor copy_(const Tensor& source) const;
  Tensor fill_(double value) const;
  Tensor zero_() const { return fill_(0); }

  bool requires_grad() const;
  /// For floating-point leaves.
  Tensor requires_grad_(bool requires_grad = true) const;
  /// Whether no recorded op produced this tensor.
  bool is_leaf() const;
  /// A leaf that shares this tensor's memory and requires no gradient.
  Tensor detach() const;
  /// Drops this tensor's own history.
  Tensor detach_() const;
  /// Like `detach`, but the tape does not hear of in-place changes through the result: Python's `.data`.
  Tensor variable_data() const;
  /// Makes backward passes add to `grad()` although this is no leaf.
  void retain_grad() const;
  bool retains_grad() const;
  /// Calls `hook(gradient)` whenever a backward pass has the whole gradient of this tensor's present values.
  /// If it returns a defined tensor, that takes the gradient's place.
  template <class Hook>
  HookHandle register_hook(Hook hook) const {
    return add_hook([hook = std::move(hook)](const Tensor& gradient) mutable -> Tensor {
      if constexpr (std::is_void_v<decltype(hook(gradient))>) {
        hook(gradient);
        return {};
      } else {
        return hook(gradient);
      }
    });
  }
  /// What backward passes have added up for this leaf; undefined before the first.
  Tensor grad() const;
  /// Replaces the gradient. An undefined tensor clears it.
  void set_grad(const Tensor& grad) const;
  /// Adds the gradient of this tensor to `grad()` of each leaf it came from. `gradient` weighs the
  /// elements, and may be left out if there is only one.
  void backward(const Tensor& gradient, const BackwardOptions& options = {}) const;
  void backward(const BackwardOptions& options = {}) const { backward(Tensor(), options); }

  // The member forms of LibTorch. Each is the function of its name in <reelgrad/ops.h>, which they need.

  /// `select(0, index)`. It is const so that `x[0] = y` does not compile: write `x[0].copy_(y)`.
  const Tensor operator[](std::int64_t index) const {
    return select(0, index);
  }                                                      // NOLINT(*-const-return-type)
  const Tensor operator[](const Tensor& indices) const;  // NOLINT(*-const-return-type)
  const Shape& sizes() const { return shape(); }
  Tensor view_as(const Tensor& other) const { return view(other.shape()); }
  Tensor expand_as(const Tensor& other) const { return expand(other.shape()); }
  /// Drops every dimension of size 1.
  Tensor squeeze() const;
  /// The transpose of a matrix.
  Tensor t() const;
  Tensor narrow(std::int64_t dim, std::int64_t start, std::int64_t length) const;
  std::vector<Tensor> chunk(std::int64_t chunks, std::int64_t dim = 0) const;
  std::vector<Tensor> split(std::int64_t size, std::int64_t dim = 0) const;
  std::vector<Tensor> unbind(std::int64_t dim = 0) const;
  Tensor flip(const Dims& dims) const;
  Tensor repeat(const Shape& repeats) const;

  Tensor index(const IndexList& indices) const;
  Tensor index_select(std::int64_t dim, const Tensor& index) const;
  Tensor gather(std::int64_t dim, const Tensor& index) const;
  Tensor scatter(std::int64_t dim, const Tensor& index, Operand source) const;
  Tensor masked_fill(const Tensor& mask, Operand value) const;
  Tensor nonzero() const;

  Tensor abs() const;
  Tensor ceil() const;
  Tensor cos() const;
  Tensor erf() const;
  Tensor exp() const;
  Tensor floor() const;
  Tensor log() const;
  Tensor log1p() const;
  Tensor neg() const;
  Tensor reciprocal() const;
  Tensor relu() const;
  Tensor round() const;
  Tensor rsqrt() const;
  Tensor sigmoid() const;
  Tensor sign() const;
  Tensor sin() const;
  Tensor sqrt() const;
  Tensor square() const;
  Tensor tanh() const;
  Tensor add(Operand other) const;
  Tensor sub(Operand other) const;
  Tensor mul(Operand other) const;
  Tensor div(Operand other) const;
  Tensor pow(Operand other) const;
  Tensor eq(Operand other) const;
  Tensor ne(Operand other) const;
  Tensor lt(Operand other) const;
  Tensor le(Operand other) const;
  Tensor gt(Operand other) const;
  Tensor ge(Operand other) const;
  Tensor clamp(std::optional<double> min, std::optional<double> max = {}) const;
  Tensor matmul(const Tensor& other) const;
  Tensor mm(const Tensor& other) const;
  bool equal(const Tensor& other) const;
  bool allclose(const Tensor& other, double rtol = 1e-5, double atol = 1e-8, bool equal_nan = false) const;
  Tensor softmax(std::int64_t dim) const;
  Tensor log_softmax(std::int64_t dim) const;

  /// One dimension or a list of them. An empty list means all.
  struct Along : Dims {
    Along() : Dims() {}
    Along(const Dims& dims) : Dims(dims) {}
    Along(std::initializer_list<std::int64_t> dims) : Dims(dims) {}
    Along(std::integral auto dim) : Dims{static_cast<std::int64_t>(dim)} {}
    Along(bool) = delete;  // LibTorch's `var(false)` is `var({}, false)` here
  };
  Tensor sum(const Along& dims = {}, bool keepdim = false) const;
  Tensor mean(const Along& dims = {}, bool keepdim = false) const;
  Tensor amax(const Along& dims = {}, bool keepdim = false) const;
  Tensor amin(const Along& dims = {}, bool keepdim = false) const;
  Tensor any(const Along& dims = {}, bool keepdim = false) const;
  Tensor all(const Along& dims = {}, bool keepdim = false) const;
  Tensor var(const Along& dims = {}, bool unbiased = true, bool keepdim = false) const;
  Tensor std(const Along& dims = {}, bool unbiased = true, bool keepdim = false) const;
  Tensor norm(double p = 2, const Along& dims = {}, bool keepdim = false) const;
  Tensor cumsum(std::int64_t dim) const;
  Tensor max() const;
  Tensor min() const;
  ValuesAndIndices max(std::int64_t dim, bool keepdim = false) const;
  ValuesAndIndices min(std::int64_t dim, bool keepdim = false) const;
  Tensor argmax(std::optional<std::int64_t> dim = {}, bool keepdim = false) const;
  Tensor argmin(std::optional<std::int64_t> dim = {}, bool keepdim = false) const;
  ValuesAndIndices sort(std::int64_t dim = -1, bool descending = false) const;
  Tensor argsort(std::int64_t dim = -1, bool descending = false) const;
  ValuesAndIndices topk(std::int64_t k, std::int64_t dim = -1, bool largest = true) const;

  // These change this tensor and return it. `autograd::apply_in_place` does so for any other op.
  Tensor add_(Operand other, double alpha = 1) const;
  Tensor sub_(Operand other, double alpha = 1) const;
  Tensor mul_(Operand other) const;
  Tensor div_(Operand other) const;
  Tensor pow_(Operand other) const;
  Tensor abs_() const;
  Tensor exp_() const;
  Tensor log_() const;
  Tensor neg_() const;
  Tensor relu_() const;
  Tensor sigmoid_() const;
  Tensor sqrt_() const;
  Tensor tanh_() const;
  Tensor uniform_(double from = 0, double to = 1) const;
  Tensor clamp_(std::optional<double> min, std::optional<double> max = {}) const;
  Tensor masked_fill_(const Tensor& mask, Operand value) const;
  Tensor index_put_(const IndexList& indices, Operand values, bool accumulate = false) const;
  Tensor scatter_(std::int64_t dim, const Tensor& index, Operand source) const;
  Tensor scatter_add_(std::int64_t dim, const Tensor& index, Operand source) const;

 private:
  friend struct detail::TensorAccess;

  void require_dtype(DType wanted) const;
  HookHandle add_hook(std::function<Tensor(const Tensor&)> hook) const;
  template <Element T>
  T only() const;

  std::shared_ptr<detail::TensorImpl> impl_;
};

/// A tensor for each dimension. It is no plain vector, which would take LibTorch's `{2, t}` for two of `t`.
struct IndexList : std::vector<Tensor> {
  IndexList(std::initializer_list<Tensor> indices) : vector(indices) {}
  IndexList(std::vector<Tensor> indices) : vector(std::move(indices)) {}
};

/// Values, shape and dtype, with the middle of long dimensions left out.
std::string to_string(const Tensor& tensor);
std::ostream& operator<<(std::ostream& out, const Tensor& tensor);

}  // namespace reelgrad
