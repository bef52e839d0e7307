// Picking rows by number, to which Python reduces all indexing with tensors.

#include <cstring>

#include "binding.h"

namespace reelgrad::python {
namespace {

Tensor take_rows(const Tensor& input, const Ints& rows);

template <class T>
void add_to_rows(const Tensor& sums, const Tensor& parts, const Ints& rows) {
  const int64_t width = parts.size(1);
  const T* from = parts.data<T>();
  T* to = sums.mutable_data<T>();
  for (const int64_t row : rows) {
    for (int64_t i = 0; i < width; ++i) to[row * width + i] += *from++;
  }
}

/// The gradient of `take_rows` from an input of `count` rows.
Tensor sum_into_rows(const Tensor& parts, const Ints& rows, int64_t count) {
  const Tensor sums = zeros({count, parts.size(1)}, {parts.dtype()});
  (parts.dtype() == float32 ? add_to_rows<float> : add_to_rows<double>)(sums, parts.detach().contiguous(),
                                                                        rows);
  return autograd::record({.name = "index_gradient", .inputs = {parts}}, sums,
                          [rows](const autograd::BackwardContext& context) -> autograd::Gradients {
                            return {take_rows(context.grad(), rows)};
                          });
}

/// input [count, width] gives [rows, width].
Tensor take_rows(const Tensor& input, const Ints& rows) {
  const Tensor source = input.strides()[1] == 1 ? input : input.contiguous();
  const Tensor output = empty({std::ssize(rows), input.size(1)}, {input.dtype()});
  const int64_t count = input.size(0), bytes = input.size(1) * element_size(input.dtype());
  const int64_t pitch = source.strides()[0] * element_size(input.dtype());
  const auto* from = static_cast<const char*>(source.data_ptr());
  auto* to = static_cast<char*>(output.mutable_data_ptr());
  for (const int64_t row : rows) {
    if (row < 0 || row >= count)
      throw ArgumentError("index: there is no row " + std::to_string(row) + " in " +
                          to_string(input.shape()));
    if (bytes > 0) std::memcpy(std::exchange(to, to + bytes), from + row * pitch, bytes);
  }
  return autograd::record({.name = "index", .inputs = {input}}, output,
                          [rows, count](const autograd::BackwardContext& context) -> autograd::Gradients {
                            return {sum_into_rows(context.grad(), rows, count)};
                          });
}

}  // namespace

void bind_rows(nb::module_& m) {
  m.def(
      "take_rows",
      [](const Tensor& input, const Tensor& rows) {
        if (input.dim() != 2)
          throw ArgumentError("index: input " + to_string(input.shape()) + " must be a matrix");
        return take_rows(input, rows.to_vector<int64_t>());
      },
      Unlocked());
}

}  // namespace reelgrad::python
