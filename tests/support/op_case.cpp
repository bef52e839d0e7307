#include "tests/support/op_case.h"

#include <reelgrad/autograd/function.h>

#include <algorithm>

#include "core/src/check.h"
#include "core/src/tensor_impl.h"

namespace reelgrad::testing {
namespace {

enum class Layout : std::uint8_t { contiguous, permuted, sliced };

/// The same values in new memory. The gaps of a sliced tensor hold NaN, as all new memory does in tests.
Tensor laid_out(const Tensor& values, Layout layout, DType dtype) {
  const Shape& shape = values.shape();
  Shape strides = shape;
  int64_t size = layout == Layout::sliced ? 2 : 1;
  for (int64_t i = 0; i < shape.size(); ++i) {
    const int64_t d = layout == Layout::permuted ? i : shape.size() - 1 - i;
    strides[d] = size;
    size = size * std::max<int64_t>(shape[d], 1) + (layout == Layout::sliced ? 1 : 0);
  }
  const Tensor memory =
      empty({size + 1}, {.dtype = is_floating_point(values.dtype()) ? dtype : values.dtype()});
  Tensor result = detail::raw_view(memory, shape, strides, layout == Layout::sliced ? 1 : 0);
  detail::copy_into(result, values);
  return result;
}

class CaseRunner {
 public:
  explicit CaseRunner(const OpCase& op_case) : case_(op_case) {
    for (const Tensor& input : op_case.inputs) {
      const bool floating = input.defined() && is_floating_point(input.dtype());
      if (floating && std::count(case_.constants.begin(), case_.constants.end(), inputs_.size()) == 0)
        variables_.push_back(inputs_.size());
      inputs_.push_back(floating ? detail::raw_copy(input, float32) : input);
    }
  }

  void check() {
    const Tensor expected = call(case_.reference, inputs(float64, Layout::contiguous, {}));
    weights_ = randn(expected.shape());
    std::vector<Tensor> exact = run(float64, Layout::contiguous, variables_);
    CHECK(relative_error(exact[0], expected, case_.floor) <= 1e-11);
    exact[0] = expected;
    check_derivatives(float64);
    check_derivatives(float32);

    on_each_isa([&] {
      compare(same_on_any_thread_count([&] { return run(float32, Layout::contiguous, variables_); }), exact);
    });
    for (const Layout layout : {Layout::permuted, Layout::sliced}) {
      INFO("operands are ", std::string(layout == Layout::sliced ? "sliced" : "permuted"));
      compare(run(float32, layout, variables_), exact);
    }
    for (std::size_t i = 0; variables_.size() > 1 && i + 1 < exact.size(); ++i) {
      INFO("only input ", variables_[i], " requires a gradient");
      compare(run(float32, Layout::contiguous, {variables_[i]}), {exact[0], exact[i + 1]});
    }
    check_broadcast_gradient(exact.size() > 1);
  }

 private:
  Tensor call(const autograd::TensorFunction& function, const Inputs& arguments) const {
    const RngState outer = get_rng_state();
    set_rng_state(random_state_);
    Tensor output = function(arguments);
    set_rng_state(outer);
    return output;
  }

  Inputs inputs(DType dtype, Layout layout, const std::vector<std::size_t>& variables) const {
    Inputs copies;
    for (const Tensor& input : inputs_)
      copies.push_back(input.defined() ? laid_out(input, layout, dtype) : input);
    for (const std::size_t i : variables) copies[i].requires_grad_();
    return copies;
  }

  /// The output, then the gradient of each of `variables` if the output has any.
  std::vector<Tensor> run(DType dtype, Layout layout, const std::vector<std::size_t>& variables,
                          const Tensor& weights = {}) const {
    const Inputs arguments = inputs(dtype, layout, variables);
    const Tensor output = call(case_.op, arguments);
    REQUIRE(output.shape() == weights_.shape());
    std::vector<Tensor> results = {detail::raw_copy(output)};
    if (!is_floating_point(output.dtype()) || variables.empty()) return results;
    if (output.requires_grad()) {
      // From a rule, as in a network, so that the op may overwrite the gradient that it gets.
      const auto rule = [&](const autograd::BackwardContext&) -> autograd::Gradients {
        return {weights.defined() ? weights : laid_out(weights_, layout, output.dtype())};
      };
      autograd::record({.name = "weigh", .inputs = {output}}, zeros({}), rule).backward();
    }
    for (const std::size_t i : variables)
      results.push_back(arguments[i].grad().defined() ? arguments[i].grad() : zeros_like(arguments[i]));
    return results;
  }

  void compare(const std::vector<Tensor>& actual, const std::vector<Tensor>& expected) const {
    REQUIRE(actual.size() == expected.size());
    for (std::size_t i = 0; i < actual.size(); ++i) {
      INFO("result ", i, " of the output and the gradients");
      CHECK(relative_error(actual[i], expected[i], case_.floor) <= case_.tolerance);
    }
  }

  /// One value with strides of 0, as `sum` sends back. It must not be written to.
  void check_broadcast_gradient(bool has_gradients) const {
    if (!has_gradients) return;
    INFO("the incoming gradient is broadcast");
    const Tensor one = ones({}), dense = ones(weights_.shape());
    const Tensor broadcast =
        detail::raw_view(one, dense.shape(), detail::broadcast_strides("test", one, dense.shape()));
    compare(run(float32, Layout::contiguous, variables_, broadcast),
            run(float32, Layout::contiguous, variables_, dense));
    CHECK(one.item() == 1);
    CHECK(same_bits(dense, ones_like(dense)));
  }

  void check_derivatives(DType dtype) const {
    INFO("derivatives in ", to_string(dtype));
    const Inputs arguments = inputs(dtype, Layout::contiguous, variables_);
    const autograd::TensorFunction op = [&](const Inputs& x) { return call(case_.op, x); };
    if (variables_.empty() || !is_floating_point(op(arguments).dtype())) return;
    int64_t elements = weights_.numel();
    for (const std::size_t i : variables_) elements += arguments[i].numel();
    const autograd::GradcheckOptions options = {.fast_mode = elements > 64};
    CHECK_NOTHROW(autograd::gradcheck(op, arguments, options));
    if (dtype == float64) CHECK_NOTHROW(autograd::gradgradcheck(op, arguments, options));
  }

  const OpCase& case_;
  Inputs inputs_;
  std::vector<std::size_t> variables_;
  Tensor weights_;
  RngState random_state_ = {.seed = 1};
};

}  // namespace

void check_op(const OpCase& op_case) {
  std::string shapes;
  for (const Tensor& input : op_case.inputs)
    shapes += " " + (input.defined() ? to_string(input.shape()) : "none");
  INFO(op_case.name, shapes);
  CaseRunner(op_case).check();
}

void check_ops(const std::vector<OpCase>& cases) {
  for (const OpCase& op_case : cases) check_op(op_case);
}

Tensor tabulate(const Shape& shape, const std::function<double(const Shape& index)>& value) {
  Tensor result = empty(shape, {.dtype = float64});
  auto* out = result.mutable_data<double>();
  Shape index = shape;
  std::fill(index.begin(), index.end(), 0);
  for (int64_t i = 0, count = result.numel(); i < count; ++i) {
    out[i] = value(index);
    for (int64_t d = shape.size() - 1; d >= 0 && ++index[d] == shape[d]; --d) index[d] = 0;
  }
  return result;
}

double element(const Tensor& tensor, const Shape& index) {
  const detail::TensorImpl& self = detail::impl(tensor);
  int64_t offset = 0;
  for (int64_t d = 0; d < self.shape.size(); ++d) {
    if (self.shape[d] > 1) offset += index[index.size() - self.shape.size() + d] * self.strides[d];
  }
  return detail::with_type(self.dtype, [&]<class T>(T) {
    return static_cast<double>(static_cast<const T*>(tensor.data_ptr())[offset]);
  });
}

autograd::TensorFunction each_element(std::function<double(const std::vector<double>& x)> value) {
  return [value = std::move(value)](const Inputs& inputs) {
    Shape shape;
    for (const Tensor& input : inputs) shape = detail::broadcast_shapes("reference", shape, input.shape());
    std::vector<double> elements(inputs.size());
    return tabulate(shape, [&](const Shape& index) {
      for (std::size_t i = 0; i < inputs.size(); ++i) elements[i] = element(inputs[i], index);
      return value(elements);
    });
  };
}

int64_t random_size(int64_t low, int64_t high) { return randint(low, high + 1, {}).item<int64_t>(); }

}  // namespace reelgrad::testing
