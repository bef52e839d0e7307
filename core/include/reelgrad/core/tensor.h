#pragma once

#include <reelgrad/core/dtype.h>
#include <reelgrad/core/hook.h>
#include <reelgrad/core/shape.h>

#include <cstdint>
#include <functional>
#include <iosfwd>
#include <memory>
#include <string>
#include <type_traits>
#include <vector>

namespace reelgrad {

class Tensor;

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
  Tensor slice(std::int64_t dim, std::int64_t start, std::int64_t end = INT64_MAX,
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

 private:
  friend struct detail::TensorAccess;

  void require_dtype(DType wanted) const;
  HookHandle add_hook(std::function<Tensor(const Tensor&)> hook) const;
  template <Element T>
  T only() const;

  std::shared_ptr<detail::TensorImpl> impl_;
};

/// Values, shape and dtype, with the middle of long dimensions left out.
std::string to_string(const Tensor& tensor);
std::ostream& operator<<(std::ostream& out, const Tensor& tensor);

}  // namespace reelgrad
