#include <ostream>

#include "core/src/check.h"
#include "core/src/tensor_impl.h"

namespace reelgrad {
namespace {

constexpr int64_t most_printed_in_full = 1000;
constexpr int64_t printed_at_each_end = 3;
constexpr std::string_view print_prefix = "tensor(";

template <class T>
void append_values(std::string& text, const Tensor& tensor, const T* data, int64_t dim) {
  if (dim == tensor.dim()) {
    if constexpr (std::is_floating_point_v<T>) {
      text += fmt::format("{:.6g}", *data);
    } else {
      text += fmt::format("{}", *data);
    }
    return;
  }
  const int64_t size = tensor.size(dim);
  const int64_t dims_below = tensor.dim() - dim - 1;
  const std::string separator = dims_below == 0 ? ", "
                                                : fmt::format(",{}{:{}}", dims_below > 1 ? "\n\n" : "\n", "",
                                                              print_prefix.size() + dim + 1);
  const bool shorten = tensor.numel() > most_printed_in_full && size > 2 * printed_at_each_end;
  text += '[';
  for (int64_t i = 0; i < size; ++i) {
    if (i > 0) text += separator;
    if (shorten && i == printed_at_each_end) {
      text.append("...").append(separator);
      i = size - printed_at_each_end;
    }
    append_values(text, tensor, data + i * tensor.strides()[dim], dim + 1);
  }
  text += ']';
}

}  // namespace

std::string to_string(DType dtype) {
  switch (dtype) {
    case DType::float32: return "float32";
    case DType::float64: return "float64";
    case DType::int64: return "int64";
    case DType::uint8: return "uint8";
    case DType::bool_: return "bool";
    case DType::int32: return "int32";
  }
  return "unknown";
}

std::string to_string(const Tensor& tensor) {
  if (!tensor.defined()) return "tensor(undefined)";
  std::string values;
  if (tensor.numel() == 0) {
    values = "[]";
  } else {
    detail::with_type(tensor.dtype(),
                      [&]<class T>(T) { append_values(values, tensor, tensor.data<T>(), 0); });
  }
  return fmt::format("{}{}, shape={}, dtype={}{})", print_prefix, values, tensor.shape(), tensor.dtype(),
                     tensor.requires_grad() ? ", requires_grad=true" : "");
}

std::ostream& operator<<(std::ostream& out, DType dtype) { return out << to_string(dtype); }
std::ostream& operator<<(std::ostream& out, const Tensor& tensor) { return out << to_string(tensor); }

}  // namespace reelgrad
