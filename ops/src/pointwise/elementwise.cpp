#include "ops/src/pointwise/elementwise.h"

#include "autograd/src/trace.h"
#include "core/src/kernels/copy.h"
#include "core/src/op_timer.h"
#include "ops/src/fusion/lane_ops.h"

namespace reelgrad::detail {
namespace {

/// What decides the dtype of a result. Of two operands, the one with the higher standing does.
struct Claim {
  enum Standing : std::uint8_t { number, no_dimensions, dimensions };
  DType dtype;
  Standing standing;
};

Claim claim_of(std::string_view op, const Operand& operand) {
  const auto* tensor = std::get_if<Tensor>(&operand.value());
  if (tensor == nullptr)
    return {std::holds_alternative<double>(operand.value()) ? float32 : int64, Claim::number};
  check(tensor->defined(), "{}: an operand is an undefined tensor", op);
  return {tensor->dtype(), tensor->dim() == 0 ? Claim::no_dimensions : Claim::dimensions};
}

enum class Category : std::uint8_t { truth, integer, floating };

Category category_of(DType dtype) {
  switch (dtype) {
    case DType::bool_: return Category::truth;
    case DType::uint8:
    case DType::int32:
    case DType::int64: return Category::integer;
    case DType::float32:
    case DType::float64: break;
  }
  return Category::floating;
}

/// Whether the tensor's neighbours in memory lie along another dimension than its last.
bool is_transposed(const Tensor& tensor) {
  int64_t step = -1;
  for (int64_t d = tensor.dim() - 1; d >= 0; --d) {
    if (tensor.shape()[d] == 1 || tensor.strides()[d] == 0) continue;
    if (tensor.strides()[d] < step) return true;
    if (step < 0) step = tensor.strides()[d];
  }
  return false;
}

/// Into `output` if that is defined.
Tensor evaluate_into(std::string_view op, Formula formula, std::span<const Tensor> inputs,
                     Constants constants, const Shape& shape, Tensor output) {
  const DType dtype = inputs[0].dtype();
  std::array<Tensor, 3> operands;
  std::array<kernels::StridedInput, 3> strided;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const Tensor& input = inputs[i];
    operands[i] = is_transposed(input) ? packed(op, input) : input;
    if (!output.defined() && !operands[i].is_same(input) && input.shape() == shape && input.dtype() == dtype)
      output = operands[i];
    strided[i] = {operands[i].data_ptr(), input.dtype(), broadcast_strides(op, operands[i], shape)};
  }
  if (!output.defined()) output = empty(shape, {.dtype = dtype});
  kernels::elementwise(formula, constants, shape, {strided.data(), inputs.size()}, writable_bytes(output),
                       output.dtype());
  return output;
}

/// The result of an op that runs in place, which waits so that it can be written straight into the target.
struct PendingFormula final : PendingValue {
  PendingFormula(Formula function, std::span<const Tensor> tensors, Constants numbers)
      : PendingValue(tensors[0].shape()), formula(function), constants(numbers) {
    for (const Tensor& tensor : tensors) inputs.emplace_back(without_history(tensor)).data_ptr();
  }

  std::vector<Tensor> operands() const override { return inputs; }
  bool is_elementwise() const override { return true; }
  void write(float* to, bool) const override {
    const OpTimer timer("in-place op", shape, {}, {.bytes = 2 * size_in_bytes(inputs[0])});
    evaluate_into("an in-place op", formula, inputs, constants, shape, from_blob(to, shape));
  }

  Formula formula;
  Constants constants;
  std::vector<Tensor> inputs;
};

Tensor record_piecewise(Formula formula, const Tensor& gradient, const Tensor& reference,
                        Constants constants) {
  return autograd::record(
      {.name = "piecewise_gradient", .inputs = {gradient, reference}, .saved = {reference}},
      evaluate("backward", formula, {gradient, reference}, constants),
      [=](const BackwardContext& context) -> Gradients {
        return {
            gradient_of(context, 0,
                        [&] { return piecewise_gradient(context, formula, context.saved(0), constants); }),
            gradient_of(context, 1, [&] { return zeros_like(context.grad()); })};
      });
}

}  // namespace

DType wider(DType a, DType b) {
  if (category_of(a) != category_of(b)) return category_of(a) > category_of(b) ? a : b;
  return element_size(a) > element_size(b) ? a : b;
}

bool can_hold(DType target, DType result) { return category_of(target) >= category_of(result); }

void check_mask(std::string_view op, std::string_view name, const Tensor& mask) {
  check(mask.defined(), "{}: {} is an undefined tensor", op, name);
  check(mask.dtype() == bool_ || mask.dtype() == uint8, "{}: {} {} is {}, but must be bool or uint8", op,
        name, mask.shape(), mask.dtype());
}

Tensor operand_as(Operand operand, DType dtype) {
  Operand::Value value = std::move(operand).value();
  if (const auto* tensor = std::get_if<Tensor>(&value)) return tensor->to(dtype);
  Tensor scalar = empty({}, {.dtype = dtype});
  const auto* whole = std::get_if<int64_t>(&value);
  const void* number = whole != nullptr ? static_cast<const void*>(whole) : std::get_if<double>(&value);
  kernels::block_copier(dtype, whole != nullptr ? int64 : float64)(writable_bytes(scalar), number, {});
  return scalar;
}

Tensor as_floating(std::string_view op, const Tensor& input) {
  return input.to(wider(claim_of(op, input).dtype, float32));
}

OperandPair promote(std::string_view op, Operand a, Operand b, DType least) {
  const Claim first = claim_of(op, a), second = claim_of(op, b);
  DType dtype = wider(first.dtype, second.dtype);
  if (first.standing != second.standing && category_of(first.dtype) == category_of(second.dtype)) {
    dtype = first.standing > second.standing ? first.dtype : second.dtype;
  }
  dtype = wider(dtype, least);
  OperandPair pair;
  pair.a = operand_as(std::move(a), dtype);
  pair.b = operand_as(std::move(b), dtype);
  return pair;
}

Tensor evaluate(std::string_view op, Formula formula, std::initializer_list<Tensor> inputs,
                Constants constants, const Tensor& spare) {
  Shape shape;
  for (const Tensor& input : inputs) {
    check(input.defined(), "{}: input is an undefined tensor", op);
    shape = broadcast_shapes(op, shape, input.shape());
  }
  if (spare.defined())
    return evaluate_into(op, formula, inputs, constants, shape, spare.shape() == shape ? spare : Tensor());
  const Tensor& first = *inputs.begin();
  const auto can_wait = [](const Tensor& input) {
    return input.dtype() == float32 && input.is_contiguous() && can_read_later(input);
  };
  if (impl(first).storage->is_lent && first.shape() == shape && std::ranges::all_of(inputs, can_wait))
    return pending_tensor(std::make_shared<PendingFormula>(formula, inputs, constants));
  Tensor output = map_in_lanes(inputs, [&](std::span<const Tensor> rows, const Tensor& result) {
    evaluate_into(op, formula, rows, constants, result.shape(), result);
  });
  return output.defined() ? output : evaluate_into(op, formula, inputs, constants, shape, {});
}

Tensor timed_evaluate(std::string_view op, Formula formula, std::initializer_list<Tensor> inputs,
                      Constants constants, const Tensor& spare) {
  if (!OpTimer::profiling()) return evaluate(op, formula, inputs, constants, spare);
  double read = 0, written = 0;
  for (const Tensor& input : inputs) {
    read += size_in_bytes(input);
    written = std::max(written, size_in_bytes(input));
  }
  const OpTimer timer(op, *inputs.begin(), inputs.size() > 1 ? inputs.begin()[1] : Tensor(),
                      {.bytes = read + written});
  return evaluate(op, formula, inputs, constants, spare);
}

Tensor reusable_operand(const Tensor& operand) {
  // A trace and the anomaly check both look at an op's inputs after it has run.
  if (!operand.defined() || Trace::current() != nullptr || autograd::is_anomaly_enabled()) return {};
  const TensorImpl& self = impl(operand);
  const bool unseen = TensorAccess::handle(operand).use_count() == 1 && self.storage.use_count() == 1 &&
                      self.storage->buffer.data() != nullptr;
  return unseen && self.contiguous ? raw_view(operand, self.shape, self.strides) : Tensor();
}

Tensor piecewise_gradient(const BackwardContext& context, Formula formula, const Tensor& reference,
                          Constants constants) {
  if (is_grad_enabled()) return record_piecewise(formula, context.grad(), reference, constants);
  const Tensor spare = reusable_gradient(context);
  return evaluate("backward", formula, {context.grad(), reference}, constants, spare);
}

autograd::GradientRule slope_rule(std::function<Tensor(const Tensor& saved)> slope,
                                  std::optional<Formula> fused, Constants constants) {
  return [slope = std::move(slope), fused, constants](const BackwardContext& context) -> Gradients {
    if (is_grad_enabled() || !fused) return {context.grad() * slope(context.saved(0))};
    const Tensor spare = reusable_gradient(context);
    return {evaluate("backward", *fused, {context.grad(), context.saved(0)}, constants, spare)};
  };
}

Tensor SmoothFunction::operator()(const Tensor& input) const {
  const Tensor x = as_floating(name, input);
  const Tensor y = timed_evaluate(name, formula, {x}, constants);
  return autograd::record(
      {.name = std::string(name), .inputs = {x}, .saved = {reads == Reads::input ? x : y}}, y,
      slope_rule(slope, fused));
}

}  // namespace reelgrad::detail
