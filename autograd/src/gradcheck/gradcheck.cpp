#include <reelgrad/autograd/grad.h>
#include <reelgrad/autograd/grad_mode.h>
#include <reelgrad/autograd/gradcheck.h>

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <numeric>

#include "autograd/src/gradcheck/culprit.h"
#include "autograd/src/sandbox.h"
#include "autograd/src/trace.h"
#include "core/src/check.h"

namespace reelgrad::autograd {
namespace {

using detail::Dispute, detail::Values, detail::random_direction, detail::shaped_like, detail::weighted_sum;

constexpr int64_t largest_jacobian = int64_t{1} << 27;
constexpr int fast_mode_directions = 3;

bool has_gradient(const Tensor& tensor) { return tensor.defined() && tensor.requires_grad(); }

double largest_finite(const Values& values, std::size_t begin, std::size_t end) {
  return std::accumulate(values.begin() + begin, values.begin() + end, 0.0, [](double most, double value) {
    return std::isfinite(value) ? std::max(most, std::abs(value)) : most;
  });
}

Values one_hot(std::size_t size, std::size_t position, double value = 1) {
  Values values(size);
  values[position] = value;
  return values;
}

/// Zeros outside the range.
Values only(const Values& values, std::size_t begin, std::size_t end) {
  Values part(values.size());
  std::copy(values.data() + begin, values.data() + end, part.data() + begin);
  return part;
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
      : caller_(caller),
        function_(function),
        inputs_(inputs),
        options_(options),
        joins_outputs_(!gradient_names.empty()) {
    const double eps = options.eps.value_or(1), atol = options.atol.value_or(0);
    detail::check(eps > 0, "{}: eps {} must be positive", caller, eps);
    detail::check(atol >= 0 && options.rtol >= 0, "{}: atol {} and rtol {} must not be negative", caller,
                  atol, options.rtol);
    for (const Tensor& input : inputs) {
      if (!has_gradient(input)) continue;
      sandbox_.isolate(input, input.dtype());
      if (input.dtype() == float32) precision_ = FLT_EPSILON;
    }
    const detail::Trace trace;
    const std::vector<Tensor> outputs = function(inputs);
    const auto is_single = [](const Tensor& tensor) { return tensor.defined() && tensor.dtype() == float32; };
    for (const detail::TracedOp& traced : trace.ops) {
      if (std::ranges::any_of(traced.op.inputs, has_gradient) &&
          std::ranges::any_of(traced.outputs, is_single))
        precision_ = FLT_EPSILON;
    }
    const bool check_all =
        !gradient_names.empty() || std::none_of(outputs.begin(), outputs.end(), has_gradient);
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      if (!outputs[i].defined() || !is_floating_point(outputs[i].dtype())) continue;
      if (!check_all && !outputs[i].requires_grad()) continue;
      outputs_.push_back({i, gradient_names.empty() ? fmt::format("output {}", i) : gradient_names[i],
                          outputs[i].shape(), output_size_, output_size_ + outputs[i].numel()});
      output_size_ = outputs_.back().end;
    }
    detail::check(!outputs_.empty(), "{}: the function has no floating-point output", caller);
  }

  bool run() {
    // What changes from call to call would pass for noise, and so excuse any gradient.
    const Values first = read();
    Values change = read();
    std::ranges::transform(change, first, change.begin(), std::minus());
    detail::check(
        largest_finite(change, 0, output_size_) <= 1024 * precision_ * largest_finite(first, 0, output_size_),
        "{}: the function gives other values when it is called again on the same inputs", caller_);
    for (std::size_t input = 0; input < inputs_.size(); ++input) {
      if (!has_gradient(inputs_[input]) || inputs_[input].numel() == 0 || output_size_ == 0) continue;
      if (!(options_.fast_mode ? check_directions(input) : check_elements(input))) return false;
    }
    return true;
  }

 private:
  struct Output {
    std::size_t index;
    std::string name;
    Shape shape;
    std::size_t start, end;  // among the joined outputs
  };
  /// Stands for the derivative weights^T J direction.
  struct Probe {
    std::size_t input;
    Values direction, weights;
    double size = 0;  // of the gradient around it
  };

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

  Values read() const {
    const std::vector<Tensor> results = evaluate();
    Values joined(output_size_);
    for (const Output& output : outputs_)
      std::ranges::copy(results[output.index].to_vector<double>(), joined.data() + output.start);
    return joined;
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

  double by_tape(const Probe& probe) const {
    return weighted_sum(probe.direction, backward_product(evaluate(), probe.input, probe.weights));
  }

  detail::Differences by_differences(const Probe& probe) const {
    const auto weighted = [this, &probe] { return Values{weighted_sum(probe.weights, read())}; };
    return {inputs_[probe.input], probe.direction, weighted, precision_, options_};
  }

  /// Many kinks in one step can, by chance, look like a smooth curve of another slope. That does not recur
  /// nearby.
  bool is_upheld(const Probe& probe, const Dispute& dispute) const {
    if (options_.atol || dispute.clarity > 1000) return true;
    detail::Sandbox nearby;
    nearby.isolate(inputs_[probe.input], inputs_[probe.input].dtype());
    for (int trial = 0; trial < 2; ++trial) {
      by_differences(probe).nudge();
      if (!by_differences(probe).dispute(0, by_tape(probe), probe.size)) return false;
    }
    return true;
  }

  bool check_elements(std::size_t input) const {
    const auto size = static_cast<std::size_t>(inputs_[input].numel());
    detail::check(output_size_ <= largest_jacobian / size,
                  "{}: {} elements of {} by {} of output are more than 2^27 derivatives; use fast_mode",
                  caller_, size, input_name(options_, input), output_size_);
    constexpr double weight = -2;  // a weight of 1 would pass a rule that is not linear in its gradient
    const std::vector<Tensor> results = evaluate();
    std::vector<Values> rows;
    Values row_sizes, sizes;
    for (std::size_t j = 0; j < output_size_; ++j) {
      rows.push_back(backward_product(results, input, one_hot(output_size_, j, weight)));
      row_sizes.push_back(largest_finite(rows[j], 0, size) / -weight);
    }
    for (const Output& output : outputs_)
      sizes.resize(output.end, largest_finite(row_sizes, output.start, output.end));
    for (std::size_t i = 0; i < size; ++i) {
      detail::Differences column(
          inputs_[input], one_hot(size, i), [this] { return read(); }, precision_, options_);
      for (std::size_t j = 0; j < output_size_; ++j) {
        const auto dispute = column.dispute(j, rows[j][i] / weight, sizes[j]);
        if (!dispute) continue;
        const Probe probe = {input, one_hot(size, i), one_hot(output_size_, j, weight), sizes[j]};
        if (is_upheld(probe, *dispute)) return reject(input, *dispute, j, i);
      }
    }
    return true;
  }

  /// Outputs take turns, so that a large one hides no small one.
  bool check_directions(std::size_t input) const {
    const auto size = static_cast<std::size_t>(inputs_[input].numel());
    const std::size_t turns = joins_outputs_ ? 1 : outputs_.size();
    for (std::size_t round = 0; round < fast_mode_directions * turns; ++round) {
      const detail::RandomStream stream = detail::RandomStream(input).child(round);
      Probe probe = {input, random_direction(size, stream.child(0), 1 / std::sqrt(size)),
                     random_direction(output_size_, stream.child(1))};
      if (turns > 1)
        probe.weights = only(probe.weights, outputs_[round % turns].start, outputs_[round % turns].end);
      const Values gradient = backward_product(evaluate(), input, probe.weights);
      probe.size = largest_finite(gradient, 0, size) / std::sqrt(size);
      // The first direction goes uphill, where the slope stands farthest above the noise.
      for (std::size_t i = 0; i < size && round < turns && !options_.atol; ++i) {
        if (gradient[i] != 0) probe.direction[i] = std::copysign(probe.direction[i], gradient[i]);
      }
      const auto dispute =
          by_differences(probe).dispute(0, weighted_sum(probe.direction, gradient), probe.size);
      if (!dispute || !is_upheld(probe, *dispute)) continue;
      if (!options_.raise_exception) return false;
      const std::size_t i = narrow_to_worst(probe.direction, probe, dispute->step);
      const std::size_t j = narrow_to_worst(probe.weights, probe, dispute->step);
      probe = {input, one_hot(size, i), one_hot(output_size_, j)};
      const auto single = by_differences(probe).dispute(0, by_tape(probe), 0);
      return single ? reject(input, *single, j, i) : reject(input, *dispute, j, std::nullopt);
    }
    return true;
  }

  /// The error is a sum over `values`, which are part of `probe`. Keeps the worse half until one is left.
  std::size_t narrow_to_worst(Values& values, const Probe& probe, double step) const {
    const Values all = values;
    const auto error_in = [&](std::size_t begin, std::size_t end) {
      values = only(all, begin, end);
      const double error = std::abs(by_tape(probe) - by_differences(probe).slope(0, step));
      return std::isnan(error) ? INFINITY : error;
    };
    std::size_t begin = 0, end = all.size();
    while (end - begin > 1) {
      const std::size_t middle = std::midpoint(begin, end);
      (error_in(begin, middle) >= error_in(middle, end) ? end : begin) = middle;
    }
    values = only(all, begin, end);
    return begin;
  }

  /// Without `input_element`, the dispute is about random directions.
  bool reject(std::size_t input, const Dispute& dispute, std::size_t output_element,
              std::optional<std::size_t> input_element) const {
    if (!options_.raise_exception) return false;
    const Output& output =
        *std::ranges::find_if(outputs_, [&](const Output& o) { return output_element < o.end; });
    const auto place = [&](const Shape& shape, std::size_t element) {
      return input_element ? fmt::format("at {}", element_index(shape, element)) : "along a random direction";
    };
    detail::fail<AutogradError>(
        "{}: the derivative of {} {} with respect to {} {} is {:.6g} by the tape, but {:.6g} by differences. "
        "{}",
        caller_, output.name, place(output.shape, output_element - output.start), input_name(options_, input),
        place(inputs_[input].shape(), input_element.value_or(0)), dispute.analytic + 0.0,
        dispute.numerical + 0.0,  // not -0
        detail::name_culprit([this] { evaluate(); }, inputs_[input], precision_));
  }

  std::string_view caller_;
  const MultiOutputFunction& function_;
  const std::vector<Tensor>& inputs_;
  const GradcheckOptions& options_;
  bool joins_outputs_;  // in fast mode, as a network has too many gradients to give each a turn
  double precision_ = DBL_EPSILON;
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
  return gradcheck([&](const std::vector<Tensor>& in) { return std::vector{function(in)}; }, inputs, options);
}

bool gradgradcheck(const TensorFunction& function, const std::vector<Tensor>& inputs,
                   const GradcheckOptions& options) {
  return gradgradcheck([&](const std::vector<Tensor>& in) { return std::vector{function(in)}; }, inputs,
                       options);
}

}  // namespace reelgrad::autograd
