// If an op's rule turns weights w into gradients g, then w . outputs - g . inputs stands still as the inputs
// move, whatever the other ops do. So the same few runs of a function test every rule in it.

#include "autograd/src/gradcheck/culprit.h"

#include <algorithm>
#include <cmath>

#include "autograd/src/tape.h"
#include "autograd/src/trace.h"
#include "core/src/check.h"

namespace reelgrad::detail {
namespace {

/// Infinities, as in a mask, count as zero.
Values finite_values(const Tensor& tensor) {
  Values values = tensor.defined() ? tensor.to_vector<double>() : Values();
  std::ranges::replace_if(
      values, [](double value) { return !std::isfinite(value); }, 0);
  return values;
}

struct Suspect {
  Suspect(const TracedOp& traced, TapeEntry& entry, RandomStream random)
      : name(entry.name), description(describe_op(name, entry.attributes) + " on") {
    GradientSlot slot;
    BackwardStep step = {entry, {}, [&](const Edge& e) { return e.entry || e.leaf_hooks ? &slot : nullptr; }};
    for (const Tensor& output : traced.outputs) {
      weights.push_back(
          random_direction(output.numel(), random.child(weights.size()), output.requires_grad()));
      step.output_gradients.push_back(shaped_like(output, weights.back().data()));
      size += std::sqrt(weighted_sum(finite_values(output), finite_values(output)));
    }
    for (const Tensor& gradient : entry.rule->gradients(step.context()))
      gradients.push_back(gradient.defined() ? gradient.to_vector<double>() : Values());
    for (const Tensor& input : traced.op.inputs)
      description += input.defined() ? " " + to_string(input.shape()) : "";
  }

  /// The sum above, and one over the inputs that the tape takes for constants.
  void read(const TracedOp& traced, Values& readings) const {
    double balance = size, constants = 0;
    for (std::size_t i = 0; i < weights.size(); ++i)
      balance += weighted_sum(weights[i], finite_values(traced.outputs.at(i)));
    for (std::size_t i = 0; i < gradients.size(); ++i) {
      const Values values = finite_values(traced.op.inputs.at(i));
      if (!values.empty() && traced.op.inputs[i].requires_grad()) {
        balance -= weighted_sum(gradients[i], values);
      } else {
        constants += weighted_sum(random_direction(values.size(), RandomStream(i)), values);
      }
    }
    readings.insert(readings.end(), {balance, constants});
  }

  std::string name, description;
  std::vector<Values> weights, gradients;  // for each output, and for each input
  double size = 0;                         // of the outputs, so that the sum's rounding is at their scale
};

}  // namespace

std::string name_culprit(const std::function<void()>& run, const Tensor& input, double precision) {
  std::string verdict =
      "No op's rule is wrong by itself, so look for a hook, or a result that bypasses the tape";
  double clearest = 0;
  for (int round = 0; round < 3 && clearest < 100; ++round) {
    const RandomStream random(round);
    std::vector<Suspect> suspects;
    const auto read = [&] {
      Values readings;
      Trace trace;
      trace.on_record = [&](const TracedOp& traced, TapeEntry& entry) {
        const Trace unobserved;
        const auto guard = no_grad();
        const std::size_t k = readings.size() / 2;
        if (k == suspects.size()) suspects.emplace_back(traced, entry, random.child(k));
        if (suspects[k].name == entry.name) suspects[k].read(traced, readings);
      };
      run();
      return readings;
    };
    const std::size_t count = read().size() / 2;
    Differences differences(input, random_direction(input.numel(), random, 1 / std::sqrt(input.numel())),
                            read, precision, {});
    for (std::size_t k = 0; k < count; ++k) {
      const auto dispute = differences.dispute(2 * k, 0, 0);
      if (!dispute) continue;
      // Cutting a value off can be harmless, as with the maximum in a softmax, so a clearly wrong rule comes
      // first.
      const bool is_cut_off = differences.dispute(2 * k + 1, 0, 0).has_value();
      const double clarity = is_cut_off ? std::min(dispute->clarity, 10.0) : dispute->clarity;
      if (clarity <= clearest) continue;
      clearest = clarity;
      const auto calls_before = [&](std::size_t end) {
        return std::ranges::count(suspects.data(), suspects.data() + end, suspects[k].name, &Suspect::name);
      };
      verdict = fmt::format("The op at fault is {}, call {} of {}: {}", suspects[k].description,
                            calls_before(k) + 1, calls_before(count),
                            is_cut_off ? "an input of it has lost its history, as by detach or no_grad"
                                       : "its gradient rule is wrong");
    }
  }
  return verdict;
}

}  // namespace reelgrad::detail
