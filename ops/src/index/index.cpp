#include <reelgrad/ops/index.h>
#include <reelgrad/ops/reduce.h>

#include <numeric>

#include "core/src/op_timer.h"
#include "ops/src/index/addressing.h"
#include "ops/src/pointwise/elementwise.h"

namespace reelgrad {

using detail::Addressing;

namespace {

/// A tensor with no dimensions is indexed as one of size 1.
Tensor at_least_1d(const Tensor& tensor) { return tensor.dim() == 0 ? tensor.unsqueeze(0) : tensor; }

/// Checks that `index` has a position for no more elements than `input` has beside `dim`.
Addressing address_elements(const char* op, const Shape& shape, int64_t dim, const Shape& index) {
  dim = detail::wrap_dim(op, dim, shape);
  bool fits = index.size() == shape.size();
  for (int64_t d = 0; d < shape.size() && fits; ++d) fits = d == dim || index[d] <= shape[d];
  detail::check(fits,
                "{}: index {} must have as many dimensions as input {}, and be no larger but in dimension {}",
                op, index, shape, dim);
  return {op, Addressing::Unit::element, dim};
}

Tensor scatter_elements(const char* op, const Tensor& input, int64_t dim, const Tensor& index, Operand source,
                        bool accumulate) {
  const Tensor positions = at_least_1d(detail::as_positions(op, "index", index)), base = at_least_1d(input);
  const Addressing addressing = address_elements(op, base.shape(), dim, positions.shape());
  Tensor values = detail::operand_as(std::move(source), input.dtype());
  const Shape given = values.shape();
  for (int64_t d = 0; d < given.size(); ++d) {
    detail::check(given.size() == positions.dim() && given[d] >= positions.size(d),
                  "{}: source {} does not cover index {}", op, given, index.shape());
    if (given[d] > positions.size(d)) values = values.slice(d, 0, positions.size(d));
  }
  Tensor output = addressing.write(base, positions, values, accumulate);
  return input.dim() == 0 ? output.squeeze(0) : output;
}

/// Where the set elements are in a contiguous mask, counted in row-major order.
Tensor flat_positions(const Tensor& mask) {
  constexpr int64_t piece = detail::elements_per_task;
  const auto* set = static_cast<const std::uint8_t*>(mask.data_ptr());
  std::vector<int64_t> starts(detail::ceil_div(mask.numel(), piece) + 1);
  detail::parallel_ranges(mask.numel(), piece, [&](int64_t begin, int64_t end) {
    starts[begin / piece + 1] = std::accumulate(set + begin, set + end, 0);
  });
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  Tensor positions = empty({starts.back(), 1}, {.dtype = int64});
  auto* const all = static_cast<int64_t*>(detail::writable_bytes(positions));
  detail::parallel_ranges(mask.numel(), piece, [&](int64_t begin, int64_t) {
    int64_t *to = all + starts[begin / piece], *const last = all + starts[begin / piece + 1];
    for (int64_t i = begin; to < last; to += set[i++]) *to = i;  // no branch for random masks to mislead
  });
  return positions;
}

/// [count, shape.size()], from rising positions in row-major order.
Tensor coordinates_of(const Tensor& flat, const Shape& shape) {
  const int64_t rank = shape.size();
  Tensor coordinates = empty({flat.numel(), rank}, {.dtype = int64});
  if (coordinates.numel() == 0) return coordinates;
  const auto* from = flat.data<int64_t>();
  auto* const to = static_cast<int64_t*>(detail::writable_bytes(coordinates));
  detail::parallel_ranges(flat.numel(), detail::rows_per_task(rank), [&](int64_t begin, int64_t end) {
    std::array<int64_t, max_dims> at{};
    for (int64_t i = begin; i < end; ++i) {
      at[rank - 1] += from[i] - (i == begin ? 0 : from[i - 1]);
      for (int64_t d = rank - 1; d > 0 && at[d] >= shape[d]; --d) {
        at[d - 1] += at[d] / shape[d];
        at[d] %= shape[d];
      }
      for (int64_t d = 0; d < rank; ++d) to[i * rank + d] = at[d];
    }
  });
  return coordinates;
}

}  // namespace

Tensor index_select(const Tensor& input, int64_t dim, const Tensor& index) {
  constexpr const char* op = "index_select";
  const Tensor positions = detail::as_positions(op, "index", index), base = at_least_1d(input);
  detail::check(index.dim() <= 1, "{}: index {} must have one dimension", op, index.shape());
  const Addressing addressing = {op, Addressing::Unit::slice, detail::wrap_dim(op, dim, base.shape())};
  Tensor output = addressing.read(base, at_least_1d(positions));
  return input.dim() == 0 ? output.reshape({}) : output;
}

Tensor gather(const Tensor& input, int64_t dim, const Tensor& index) {
  const Tensor positions = at_least_1d(detail::as_positions("gather", "index", index)),
               base = at_least_1d(input);
  Tensor output = address_elements("gather", base.shape(), dim, positions.shape()).read(base, positions);
  return index.dim() == 0 ? output.squeeze(0) : output;
}

Tensor scatter(const Tensor& input, int64_t dim, const Tensor& index, Operand source) {
  return scatter_elements("scatter", input, dim, index, std::move(source), false);
}
Tensor scatter_add(const Tensor& input, int64_t dim, const Tensor& index, Operand source) {
  return scatter_elements("scatter_add", input, dim, index, std::move(source), true);
}

Tensor nonzero(const Tensor& input) {
  const detail::OpTimer timer("nonzero", input);
  const Tensor flat = flat_positions(input.dtype() == bool_ ? detail::packed("nonzero", input)
                                                            : detail::raw_copy(input, bool_));
  return autograd::record({.name = "nonzero", .inputs = {input}},
                          input.dim() == 1 ? flat : coordinates_of(flat, input.shape()), nullptr);
}

Tensor one_hot(const Tensor& labels, int64_t num_classes) {
  const Tensor positions = detail::as_positions("one_hot", "labels", labels);
  if (num_classes == -1) {
    detail::check(labels.numel() > 0, "one_hot: there are no labels to tell the number of classes");
    num_classes = std::clamp<int64_t>(amax(positions).item<int64_t>(), 0, INT64_MAX - 1) + 1;
  }
  detail::check(num_classes > 0, "one_hot: num_classes {} must be positive", num_classes);
  Shape shape = labels.shape();
  shape.push_back(num_classes);
  const Tensor output = Addressing{"one_hot", Addressing::Unit::element, labels.dim()}.write(
      zeros(shape, {.dtype = int64}), positions.unsqueeze(-1), ones({}, {.dtype = int64}), false);
  return autograd::record(
      {.name = "one_hot", .inputs = {positions}, .attributes = {{"num_classes", num_classes}}}, output,
      nullptr);
}

}  // namespace reelgrad
