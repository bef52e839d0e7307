#include <reelgrad/autograd/grad.h>
#include <reelgrad/autograd/grad_mode.h>
#include <reelgrad/autograd/gradcheck.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <optional>

#include "autograd/src/sandbox.h"
#include "core/src/check.h"
#include "core/src/random_stream.h"
#include "core/src/tensor_impl.h"

namespace reelgrad::autograd {
namespace {

/// A flattened input, or the checked outputs flattened and joined.
using Values = std::vector<double>;

constexpr int64_t largest_jacobian = int64_t{1} << 27;
constexpr int fast_mode_directions = 3;

bool has_gradient(const Tensor& tensor) { return tensor.defined() && tensor.requires_grad(); }

double dot(const Values& a, const Values& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

Values one_hot(std::size_t size, std::size_t position, double value = 1) {
  Values values(size);
  values[position] = value;
  return values;
}

/// Of either sign and from 0.5 to 1.5 times `scale`, so that no element is too small to matter.
Values random_direction(std::size_t size, detail::RandomStream stream, double scale = 1) {
  Values values(size);
  for (std::size_t i = 0; i < size; ++i) {
    const double uniform = 2 * stream.uniform(i) - 1;
    values[i] = scale * (uniform + std::copysign(0.5, uniform));
  }
  return values;
}

Tensor shaped_like(const Tensor& other, const double* values) {
  return detail::raw_copy(from_blob(const_cast<double*>(values), other.shape()), other.dtype());
}

Shape element_index(const Shape& shape, int64_t position) {
  Shape index = shape;
  for (int64_t d = shape.size() - 1; d >= 0; position /= shape[d--]) index[d] = position % shape[d];
  return index;
}

std::string input_name(const GradcheckOptions& options, std::size_t input) {
  return input < options.input_names.size() ? options.input_names[input] : fmt::format("input {}", input);
}

/// The Jacobian of a function, from the tape and from differences.
class JacobianCheck {
 public:
  /// `gradient_names` is for a function whose outputs are gradients: all are checked, under those names.
  JacobianCheck(std::string_view caller, const MultiOutputFunction& function,
                const std::vector<Tensor>& inputs, const GradcheckOptions& options,
                const std::vector<std::string>& gradient_names = {})
      : caller_(caller), function_(function), inputs_(inputs), options_(options) {
    detail::check(options.eps > 0 && options.atol >= 0 && options.rtol >= 0,
                  "{}: eps {} must be positive, and atol {} and rtol {} not negative", caller, options.eps,
                  options.atol, options.rtol);
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (!has_gradient(inputs[i])) continue;
      detail::check(inputs[i].dtype() == float64, "{}: {} is {}, but differences need float64", caller,
                    input_name(options, i), inputs[i].dtype());
      sandbox_.isolate(inputs[i], float64);
    }
    const std::vector<Tensor> outputs = function(inputs);
    const bool check_all =
        !gradient_names.empty() || std::none_of(outputs.begin(), outputs.end(), has_gradient);
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      if (!outputs[i].defined() || !is_floating_point(outputs[i].dtype())) continue;
      if (!check_all && !outputs[i].requires_grad()) continue;
      outputs_.push_back({i, gradient_names.empty() ? fmt::format("output {}", i) : gradient_names[i],
                          outputs[i].shape(), output_size_});
      output_size_ += outputs[i].numel();
    }
    detail::check(!outputs_.empty(), "{}: the function has no floating-point output", caller);
  }

  bool run() {
    for (std::size_t input = 0; input < inputs_.size(); ++input) {
      if (!has_gradient(inputs_[input])) continue;
      const auto mismatch = options_.fast_mode ? check_directions(input) : check_elements(input);
      if (!mismatch) continue;
      if (options_.raise_exception) report(input, *mismatch);
      return false;
    }
    return true;
  }

 private:
  struct Output {
    std::size_t index;
    std::string name;
    Shape shape;
    std::size_t start;  // among the joined outputs
  };
  struct Derivative {
    double analytic;
    double numerical;
    double error() const {
      return std::isfinite(analytic - numerical) ? std::abs(analytic - numerical) : INFINITY;
    }
  };
  struct Mismatch {
    std::size_t input_element;
    std::size_t output_element;
    Derivative derivative;
  };

  bool passes(const Derivative& derivative) const {
    return std::isfinite(derivative.error()) &&
           derivative.error() <= options_.atol + options_.rtol * std::abs(derivative.numerical);
  }

  std::vector<Tensor> evaluate() const {
    sandbox_.rewind_random_numbers();
    std::vector<Tensor> results = function_(inputs_);
    for (const Output& output : outputs_) {
      detail::check(output.index < results.size() && results[output.index].shape() == output.shape,
                    "{}: {} was {} at first, but changes its shape between calls", caller_, output.name,
                    output.shape);
    }
    return results;
  }

  /// weights^T J, from the tape behind `results`.
  Values backward_product(const std::vector<Tensor>& results, std::size_t input,
                          const Values& weights) const {
    std::vector<Tensor> roots;
    GradOptions pass = {.retain_graph = true, .allow_unused = true};
    for (const Output& output : outputs_) {
      const double* part = weights.data() + output.start;
      const bool unweighted = std::all_of(part, part + output.shape.numel(), [](double w) { return w == 0; });
      if (unweighted || !results[output.index].requires_grad()) continue;
      roots.push_back(results[output.index]);
      pass.grad_outputs.push_back(shaped_like(roots.back(), part));
    }
    const Tensor gradient = grad(roots, {inputs_[input]}, pass)[0];
    return gradient.defined() ? gradient.to_vector<double>() : Values(inputs_[input].numel());
  }

  /// J direction, from central differences.
  Values difference_product(std::size_t input, const Values& direction) const {
    const Tensor& tensor = inputs_[input];
    const Values centre = tensor.to_vector<double>();
    Values product(output_size_);
    for (const double sign : {1, -1}) {
      auto* moved = detail::writable<double>(tensor);
      for (std::size_t i = 0; i < centre.size(); ++i)
        moved[i] = centre[i] + sign * options_.eps * direction[i];
      const std::vector<Tensor> results = evaluate();
      for (const Output& output : outputs_) {
        std::size_t at = output.start;
        for (const double value : results[output.index].to_vector<double>()) product[at++] += sign * value;
      }
    }
    std::copy(centre.begin(), centre.end(), detail::writable<double>(tensor));
    for (double& value : product) value /= 2 * options_.eps;
    return product;
  }

  std::optional<Mismatch> check_elements(std::size_t input) const {
    const auto size = static_cast<std::size_t>(inputs_[input].numel());
    detail::check(output_size_ <= largest_jacobian / std::max<std::size_t>(size, 1),
                  "{}: {} elements of {} by {} of output are more than 2^27 derivatives; use fast_mode",
                  caller_, size, input_name(options_, input), output_size_);
    constexpr double weight = -2;  // a weight of 1 would pass a rule that is not linear in its gradient
    const std::vector<Tensor> results = evaluate();
    std::vector<Values> rows;
    for (std::size_t j = 0; j < output_size_ && size > 0; ++j)
      rows.push_back(backward_product(results, input, one_hot(output_size_, j, weight)));
    for (std::size_t i = 0; i < size; ++i) {
      const Values column = difference_product(input, one_hot(size, i));
      for (std::size_t j = 0; j < output_size_; ++j) {
        const Derivative derivative = {rows[j][i] / weight, column[j]};
        if (!passes(derivative)) return Mismatch{i, j, derivative};
      }
    }
    return std::nullopt;
  }

  std::optional<Mismatch> check_directions(std::size_t input) const {
    const auto size = static_cast<std::size_t>(inputs_[input].numel());
    for (int round = 0; round < fast_mode_directions && size > 0 && output_size_ > 0; ++round) {
      const detail::RandomStream stream = detail::RandomStream(input).child(round);
      // The step has a length of about eps, so it crosses no more kinks than that of one element does.
      Values direction = random_direction(size, stream.child(0), 1 / std::sqrt(size));
      Values weights = random_direction(output_size_, stream.child(1));
      const auto measure = [&] {
        return Derivative{dot(backward_product(evaluate(), input, weights), direction),
                          dot(weights, difference_product(input, direction))};
      };
      if (passes(measure())) continue;
      const std::size_t i = narrow_to_worst(direction, measure), j = narrow_to_worst(weights, measure);
      const Derivative worst = measure();
      const double scale = direction[i] * weights[j];
      return Mismatch{i, j, {worst.analytic / scale, worst.numerical / scale}};
    }
    return std::nullopt;
  }

  /// The error is a sum over the elements of `values`. Keeps the worse half until one element is left.
  static std::size_t narrow_to_worst(Values& values, const std::function<Derivative()>& measure) {
    const Values all = values;
    const auto keep_only = [&](int64_t begin, int64_t end) {
      std::fill(values.begin(), values.end(), 0);
      std::copy(all.begin() + begin, all.begin() + end, values.begin() + begin);
    };
    int64_t begin = 0, end = std::ssize(all);
    while (end - begin > 1) {
      const int64_t middle = std::midpoint(begin, end);
      keep_only(begin, middle);
      const double first_error = measure().error();
      keep_only(middle, end);
      (first_error >= measure().error() ? end : begin) = middle;
    }
    keep_only(begin, end);
    return begin;
  }

  [[noreturn]] void report(std::size_t input, const Mismatch& mismatch) const {
    const Output& output = *std::find_if(outputs_.rbegin(), outputs_.rend(), [&](const Output& candidate) {
      return candidate.start <= mismatch.output_element;
    });
    detail::fail<AutogradError>(
        "{}: the derivative of {} at {} with respect to {} at {} is {:.9g} by the tape, but {:.9g} by "
        "differences",
        caller_, output.name, element_index(output.shape, mismatch.output_element - output.start),
        input_name(options_, input), element_index(inputs_[input].shape(), mismatch.input_element),
        mismatch.derivative.analytic + 0.0, mismatch.derivative.numerical + 0.0);  // -0 prints as 0
  }

  std::string_view caller_;
  const MultiOutputFunction& function_;
  const std::vector<Tensor>& inputs_;
  const GradcheckOptions& options_;
  GradModeGuard recording_{true};
  detail::Sandbox sandbox_;
  std::vector<Output> outputs_;
  std::size_t output_size_ = 0;
};

std::vector<Tensor> those_with_gradients(std::vector<Tensor> tensors) {
  std::erase_if(tensors, [](const Tensor& tensor) { return !has_gradient(tensor); });
  return tensors;
}

void check_something_to_check(std::string_view caller, const std::vector<Tensor>& inputs) {
  detail::check(!those_with_gradients(inputs).empty(), "{}: none of the {} inputs requires a gradient",
                caller, inputs.size());
}

MultiOutputFunction with_output_list(const TensorFunction& function) {
  return [&function](const std::vector<Tensor>& inputs) { return std::vector{function(inputs)}; };
}

}  // namespace

bool gradcheck(const MultiOutputFunction& function, const std::vector<Tensor>& inputs,
               const GradcheckOptions& options) {
  check_something_to_check("gradcheck", inputs);
  return JacobianCheck("gradcheck", function, inputs, options).run();
}

bool gradgradcheck(const MultiOutputFunction& function, const std::vector<Tensor>& inputs,
                   const GradcheckOptions& options) {
  check_something_to_check("gradgradcheck", inputs);
  const auto recording = enable_grad();
  const detail::Sandbox sandbox;

  // The gradients are a function of the inputs and of one incoming gradient per output.
  std::vector<Tensor> arguments = inputs;
  GradcheckOptions named = options;
  named.input_names.clear();
  std::vector<std::string> gradient_names;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    named.input_names.push_back(input_name(options, i));
    if (has_gradient(inputs[i])) gradient_names.push_back("the gradient of " + input_name(options, i));
  }
  const std::vector<Tensor> outputs = function(inputs);
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (!has_gradient(outputs[i])) continue;
    const Values weights = random_direction(outputs[i].numel(), detail::RandomStream(i));
    arguments.push_back(shaped_like(outputs[i], weights.data()).requires_grad_());
    named.input_names.push_back(fmt::format("the incoming gradient of output {}", i));
  }
  detail::check(arguments.size() > inputs.size(), "gradgradcheck: no output requires a gradient");

  const MultiOutputFunction gradients = [&](const std::vector<Tensor>& all) {
    const std::vector<Tensor> wanted = those_with_gradients(inputs);
    std::vector<Tensor> results = grad(those_with_gradients(function(inputs)), wanted,
                                       {.grad_outputs = {all.begin() + std::ssize(inputs), all.end()},
                                        .create_graph = true,
                                        .allow_unused = true});
    for (std::size_t i = 0; i < results.size(); ++i) {
      if (!results[i].defined()) results[i] = zeros_like(wanted[i]);
    }
    return results;
  };
  sandbox.rewind_random_numbers();
  return JacobianCheck("gradgradcheck", gradients, arguments, named, gradient_names).run();
}

bool gradcheck(const TensorFunction& function, const std::vector<Tensor>& inputs,
               const GradcheckOptions& options) {
  return gradcheck(with_output_list(function), inputs, options);
}

bool gradgradcheck(const TensorFunction& function, const std::vector<Tensor>& inputs,
                   const GradcheckOptions& options) {
  return gradgradcheck(with_output_list(function), inputs, options);
}

}  // namespace reelgrad::autograd
