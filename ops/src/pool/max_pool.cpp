#include "ops/src/pool/kernels/max_pool.h"

#include <reelgrad/ops/logic.h>
#include <reelgrad/ops/pool.h>

#include <algorithm>

#include "core/src/op_timer.h"
#include "ops/src/pending/shortcut.h"
#include "ops/src/rule.h"
#include "ops/src/windows.h"

namespace reelgrad {
namespace detail {
namespace {

/// A max pooling of one input shape.
class MaxPooling {
 public:
  MaxPooling(const Tensor& input, Size2d kernel_size, const MaxPool2dOptions& options)
      : windows_(slide_pooling_windows("max_pool2d", input,
                                       {kernel_size, options.stride.value_or(kernel_size), options.padding,
                                        options.dilation, options.ceil_mode})),
        ceil_mode_(options.ceil_mode) {
    input_shape_ = input.shape();
    geometry_ = {input.numel() / (input.size(-2) * input.size(-1)), windows_.rows, windows_.columns};
    const auto padded = [](const kernels::WindowAxis& axis) {
      return static_cast<double>(std::max(axis.input, axis.span(axis.output)));
    };
    check(padded(windows_.rows) * padded(windows_.columns) <= 0x1p26,
          "max_pool2d: a padded plane of input {} has more than 2^26 elements", input.shape());
  }

  /// The winners are int32 positions in their planes, and only kept if asked for.
  struct Selection {
    Tensor values;
    Tensor winners;
  };

  /// Not recorded. Where `signs`, [planes], is negative, the smallest value wins; it may be null.
  Selection select(const Transformed& input, const float* signs, bool keep_winners) const {
    const Tensor x = packed("max_pool2d", input.source);
    const Tensor values = empty(windows_.output_shape(input_shape_), {.dtype = x.dtype()});
    const Tensor winners = keep_winners ? empty_like(values, {.dtype = int32}) : Tensor();
    auto* const positions = mutable_data_or_null<std::int32_t>(winners);
    const OpTimer timer("max_pool2d", x, {}, {.bytes = size_in_bytes(x) + size_in_bytes(values)});
    if (x.dtype() == float64) {
      kernels::max_pool<double>(geometry_, x.data<double>(), nullptr, writable<double>(values), positions);
    } else if (input.is_identity()) {
      kernels::max_pool(geometry_, x.data<float>(), signs, writable<float>(values), positions);
    } else {
      for_each_block(input, [&, to = writable<float>(values)](Range planes, const float* block) {
        const int64_t first = planes.begin * geometry_.output_plane();
        kernels::max_pool<float>({planes.size(), geometry_.rows, geometry_.columns}, block, nullptr,
                                 to + first, keep_winners ? positions + first : nullptr);
      });
    }
    return {values, winners};
  }

  /// The first position of each window, which wins where all its values are equal.
  Tensor first_positions() const {
    const Tensor flat = zeros({geometry_.input_plane()}), values = empty({geometry_.output_plane()});
    Tensor positions = empty({geometry_.rows.output, geometry_.columns.output}, {.dtype = int32});
    kernels::max_pool<float>({1, geometry_.rows, geometry_.columns}, flat.data<float>(), nullptr,
                             writable<float>(values), writable<std::int32_t>(positions));
    return positions;
  }

  /// The gradient of the input from that of the output, or if `gather` the reverse. Both are recorded.
  Tensor route(const Tensor& values, const Tensor& winners, bool gather = false) const {
    const Tensor routed =
        empty(gather ? windows_.output_shape(input_shape_) : input_shape_, {.dtype = values.dtype()});
    const OpTimer timer("max_pool2d gradient", values, {},
                        {.bytes = size_in_bytes(values) + size_in_bytes(routed)});
    const Tensor from = packed("max_pool2d", values);
    with_float_type(from.dtype(), [&]<class T>(T) {
      const auto kernel = gather ? kernels::gather_winners<T> : kernels::scatter_to_winners<T>;
      kernel(geometry_, from.data<T>(), winners.data<std::int32_t>(), writable<T>(routed));
    });
    return autograd::record({.name = "max_pool2d_gradient", .inputs = {values}, .saved = {winners}}, routed,
                            [*this, gather](const BackwardContext& context) -> Gradients {
                              return {route(context.grad(), context.saved(0), !gather)};
                            });
  }

  autograd::Op op(const Tensor& input, std::vector<Tensor> saved) const {
    autograd::Op result = {"max_pool2d", {input}, std::move(saved), windows_.attributes()};
    result.attributes.push_back({"ceil_mode", int64_t{ceil_mode_}});
    return result;
  }

 private:
  Shape input_shape_;
  Windows windows_;
  bool ceil_mode_;
  kernels::PoolGeometry geometry_;
};

/// Whether the transform keeps or reverses the order within each plane, with no ties but ReLU's zeros.
bool keeps_order(const Transformed& parts) {
  using enum kernels::Activation::Kind;
  const auto [kind, p, q] = parts.activation;
  const bool is_relu = kind == clamp && p == 0 && q == kernels::Activation::relu().q;
  const auto has_slope = [](const kernels::ChannelMap<float>& map) { return map.slope > 0 || map.slope < 0; };
  return !parts.addend.defined() && !parts.plane_scales &&
         (kind == none || is_relu || (kind == leaky_relu && p > 0)) &&
         (!parts.maps || std::ranges::all_of(*parts.maps, has_slope));
}

/// The rule of a pooling that chose among the sources of its input.
struct PooledFirstRule final : Rule {
  /// The witness stands for the input's values, and stays pending for as long as their source is unchanged.
  enum Saved { saved_winners, saved_winning_sources, saved_witness };

  PooledFirstRule(MaxPooling max_pooling, const Transformed& input)
      : pooling(max_pooling), maps(input.maps), activation(input.activation) {}

  Gradients gradients(const BackwardContext& context) const override {
    Tensor winners = context.saved(saved_winners);
    const Transformed winning = {context.saved(saved_winning_sources), maps, {}, activation};
    const auto scatter = [&](const Tensor& gradient) { return pooling.route(gradient, winners); };
    if (pending_value_of(context.saved(saved_witness)) &&
        take_shortcut_through_winners(context, winning, winners, scatter)) {
      return {Tensor()};
    }
    if (activation.kind == kernels::Activation::Kind::clamp)
      winners = where(deferred(winning) <= 0, pooling.first_positions(), winners);
    return {scatter(context.grad())};
  }

  MaxPooling pooling;
  ChannelMaps maps;
  kernels::Activation activation;
};

/// Pools the source of a pending value, and leaves the transform pending on the winners alone.
Tensor pool_first(const MaxPooling& pooling, const Tensor& input, Transformed parts) {
  std::vector<float> signs;
  for (int64_t n = 0; parts.maps && n < input.size(0); ++n) {
    for (const auto& map : *parts.maps) signs.push_back(map.slope);
  }
  const bool recorded = autograd::is_recorded(input);
  const auto [sources, winners] =
      pooling.select({parts.source}, parts.maps ? signs.data() : nullptr, recorded);
  const Tensor witness = recorded ? deferred(parts) : Tensor();
  auto rule = std::make_shared<PooledFirstRule>(pooling, parts);
  parts.source = sources;
  return record_typed(pooling.op(input, {winners, sources, witness}), deferred(std::move(parts)),
                      std::move(rule));
}

/// The values, and the indices if asked for.
std::vector<Tensor> recorded_max_pool(const Tensor& input, Size2d kernel_size,
                                      const MaxPool2dOptions& options, bool with_indices) {
  const MaxPooling pooling(input, kernel_size, options);
  if (input.dim() == 4 && !with_indices && is_fusing()) {
    Transformed parts = parts_of(input);
    if (!parts.is_identity() && keeps_order(parts)) return {pool_first(pooling, input, std::move(parts))};
  }
  const auto [values, winners] =
      pooling.select(input.dim() == 4 ? readable_parts_of(input) : Transformed{input}, nullptr,
                     with_indices || autograd::is_recorded(input));
  std::vector<Tensor> outputs = {values};
  if (with_indices) outputs.push_back(raw_copy(winners, int64));
  return autograd::record(pooling.op(input, {winners}), outputs,
                          [pooling](const BackwardContext& context) -> Gradients {
                            return {pooling.route(context.grad(), context.saved(0))};
                          });
}

}  // namespace
}  // namespace detail

Tensor max_pool2d(const Tensor& input, Size2d kernel_size, const MaxPool2dOptions& options) {
  return detail::recorded_max_pool(input, kernel_size, options, false)[0];
}

ValuesAndIndices max_pool2d_with_indices(const Tensor& input, Size2d kernel_size,
                                         const MaxPool2dOptions& options) {
  const std::vector<Tensor> outputs = detail::recorded_max_pool(input, kernel_size, options, true);
  return {outputs[0], outputs[1]};
}

}  // namespace reelgrad
