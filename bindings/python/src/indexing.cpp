// Ops that pick, place and reorder elements.

#include "binding.h"

namespace reelgrad::python {
namespace {

void bind_positions(nb::module_& m) {
  using Indices = std::vector<MaybeTensor>;  // None takes a whole dimension
  m.def(
      "index",
      [](const Tensor& x, const Indices& indices) { return reelgrad::index(x, or_undefined(indices)); },
      Unlocked());
  m.def(
      "index_put_",
      [](const Tensor& x, const Indices& indices, const Tensor& values, bool accumulate) {
        x.index_put_(or_undefined(indices), values, accumulate);
      },
      Unlocked());
  m.def("index_select", index_select, Unlocked());
  m.def("gather", gather, Unlocked());
  m.def(
      "scatter",
      [](const Tensor& x, int64_t dim, const Tensor& index, const AnyOperand& source, bool accumulate) {
        return (accumulate ? scatter_add : scatter)(x, dim, index, source.value);
      },
      Unlocked());
  m.def("nonzero", nonzero, Unlocked());
  m.def("one_hot", one_hot, "tensor"_a, "num_classes"_a = -1, Unlocked());
}

void bind_orders(nb::module_& m) {
  m.def(
      "argsort", [](const Tensor& x, int64_t dim, bool descending) { return argsort(x, dim, {descending}); },
      Unlocked());
  m.def(
      "sort",
      [](const Tensor& x, int64_t dim, bool descending) {
        const ValuesAndIndices result = reelgrad::sort(x, dim, {descending});
        return std::pair(result.values, result.indices);
      },
      Unlocked());
  m.def(
      "topk",
      [](const Tensor& x, int64_t k, int64_t dim, bool largest) {
        const ValuesAndIndices result = topk(x, k, dim, {largest});
        return std::pair(result.values, result.indices);
      },
      Unlocked());
  m.def(
      "flip", [](const Tensor& x, const Ints& dims) { return flip(x, dims); }, Unlocked());
  m.def(
      "roll", [](const Tensor& x, const Ints& shifts, const Ints& dims) { return roll(x, shifts, dims); },
      Unlocked());
  m.def(
      "repeat", [](const Tensor& x, const Ints& repeats) { return repeat(x, repeats); }, Unlocked());
}

}  // namespace

void bind_indexing(nb::module_& m) {
  bind_positions(m);
  bind_orders(m);
  m.def("narrow", narrow, "input"_a, "dim"_a, "start"_a, "length"_a);
  m.def("split", split);
  m.def("split_with_sizes", split_with_sizes);
  m.def("chunk", chunk);
  m.def("unbind", unbind);
}

}  // namespace reelgrad::python
