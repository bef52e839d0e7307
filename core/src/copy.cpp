#include "core/src/kernels/copy.h"

#include "core/src/log.h"
#include "core/src/op_timer.h"
#include "core/src/tensor_impl.h"

namespace reelgrad::detail {
namespace {

/// Whether the address ranges meet. Two wrappers of the caller's memory share no storage, but may overlap.
bool overlap(const Tensor& a, const Tensor& b) {
  const auto extent = [](const Tensor& tensor) {
    int64_t last = 0;
    for (int64_t d = 0; d < tensor.dim(); ++d) last += (tensor.shape()[d] - 1) * tensor.strides()[d];
    const auto begin = reinterpret_cast<std::intptr_t>(tensor.data_ptr());
    return Range{begin, begin + (last + 1) * element_size(tensor.dtype())};
  };
  return extent(a).begin < extent(b).end && extent(b).begin < extent(a).end;
}

}  // namespace

void copy_into(const Tensor& target, const Tensor& source) {
  const Shape source_strides = broadcast_strides("copy_", source, target.shape());
  if (target.numel() == 0) return;
  check_elements_distinct("copy_", target);
  if (overlap(target, source)) return copy_into(target, raw_copy(source));
  if (source.numel() == 1 && target.numel() > 1 && source.dtype() != target.dtype()) {
    return copy_into(target, raw_copy(source, target.dtype()));  // convert once, then fill
  }
  kernels::copy(StridedLoop<2>(target.shape(), {target.strides(), source_strides}), writable_bytes(target),
                target.dtype(), source.data_ptr(), source.dtype());
}

void add_into(const Tensor& target, const Tensor& source) {
  if (target.numel() == 0) return;
  const bool is_transposed = source.dim() > 0 && source.size(-1) > 1 && source.strides()[-1] > 1;
  if (is_transposed || overlap(target, source)) return add_into(target, raw_copy(source));
  const OpTimer timer("accumulate", target, {}, {.bytes = 3 * size_in_bytes(target)});
  with_float_type(target.dtype(), [&]<class T>(T) {
    kernels::accumulate(StridedLoop<2>(target.shape(), {target.strides(), source.strides()}),
                        writable<T>(target), source.data<T>());
  });
}

Tensor raw_copy(const Tensor& source, std::optional<DType> dtype) {
  Tensor copy = empty_like(source, {.dtype = dtype});
  copy_into(copy, source);
  return copy;
}

Tensor packed(std::string_view op, const Tensor& tensor) {
  if (!tensor.defined() || tensor.is_contiguous()) return tensor;
  log(LogLevel::debug, "{}: layout copy of {} with strides {}", op, tensor.shape(), tensor.strides());
  const OpTimer timer("layout copy", tensor, {}, {.bytes = 2 * size_in_bytes(tensor)});
  return raw_copy(tensor);
}

}  // namespace reelgrad::detail
