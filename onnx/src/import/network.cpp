// A file usually has the batch size of its exporter's example, in its inputs and in the constants of its
// reshapes. For another size those constants are scaled. Whether that is right is tried once, on random
// inputs; if it is not, the batch runs in parts of the file's size.

#include "onnx/src/import/network.h"

#include <reelgrad/autograd/grad_mode.h>
#include <reelgrad/core/random.h>
#include <reelgrad/ops/join.h>

#include <algorithm>
#include <cmath>

#include "autograd/src/trace.h"
#include "core/src/log.h"

namespace reelgrad::detail::onnx {
namespace {

/// The inputs of a run on a batch of another size than the file's.
struct Batch {
  const Graph& graph;
  const std::vector<Tensor>& inputs;
  BatchChange change;

  bool has_samples(std::size_t i) const {
    return graph.inputs[i].size(0) == change.declared && inputs[i].size(0) == change.actual;
  }
};

/// `index` counts parts of the file's size.
std::vector<Tensor> part_of(const Batch& batch, std::vector<Tensor> inputs, int64_t index) {
  const int64_t size = batch.change.declared;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (batch.has_samples(i)) inputs[i] = inputs[i].slice(0, index * size, (index + 1) * size);
  }
  return inputs;
}

/// Two parts, without a change to the thread's random numbers.
std::vector<Tensor> random_inputs(const Batch& batch) {
  const RngState before = get_rng_state();
  std::vector<Tensor> inputs = batch.inputs;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (!batch.has_samples(i)) continue;
    Shape shape = inputs[i].shape();
    shape[0] = 2 * batch.change.declared;
    const DType dtype = inputs[i].dtype();
    set_rng_state({.seed = i});
    inputs[i] =
        (is_floating_point(dtype) ? rand(shape) : randint(0, dtype == uint8 ? 256 : 2, shape)).to(dtype);
  }
  set_rng_state(before);
  return inputs;
}

bool is_joined_from(const Tensor& whole, const Tensor& first, const Tensor& second) {
  if (whole.dim() == 0 || (whole.dim() == first.dim() && whole.size(0) != 2 * first.size(0))) return false;
  const std::vector<double> actual = whole.to_vector<double>(),
                            expected = cat({first.flatten(), second.flatten()}).to_vector<double>();
  double largest = 0;
  for (const double value : expected)
    largest = std::isfinite(value) ? std::max(largest, std::abs(value)) : largest;
  return std::equal(actual.begin(), actual.end(), expected.begin(), expected.end(),
                    [&](double a, double b) { return !(std::abs(a - b) > 1e-3 * largest); });
}

std::string find_batch_obstacle(const Program& program, const OnnxState& state, const Batch& batch) {
  const auto guard = no_grad();
  std::optional<Trace> unseen_by_export;
  if (Trace::current() != nullptr) unseen_by_export.emplace();
  const OnnxState evaluating = {state.tensors, std::vector<bool>(state.tensors.size()), false};
  const std::vector<Tensor> inputs = random_inputs(batch);
  const std::vector<Tensor> first = program.run(evaluating, part_of(batch, inputs, 0)),
                            second = program.run(evaluating, part_of(batch, inputs, 1));
  try {
    const std::vector<Tensor> both =
        program.run(evaluating, inputs, {batch.change.declared, 2 * batch.change.declared});
    for (std::size_t i = 0; i < both.size(); ++i) {
      if (!is_joined_from(both[i], first[i], second[i])) return "its nodes would mix the samples";
    }
  } catch (const ArgumentError& error) {
    return error.what();
  }
  return {};
}

std::vector<Tensor> run_in_parts(const Program& program, const OnnxState& state, const Batch& batch,
                                 const std::string& obstacle) {
  const auto [declared, actual] = batch.change;
  const auto require = [&](bool ok, const char* reason) {
    check(ok,
          "the ONNX model was written for batches of {} and cannot take {} at once, as {}. It cannot take "
          "them in parts either, as {}. "
          "Export it with a dynamic batch",
          batch.change.declared, batch.change.actual, obstacle, reason);
  };
  require(actual > 0 && actual % declared == 0, "they do not divide into such batches");
  require(!program.uses_batch_statistics(state), "its batch norms are training");
  std::vector<std::vector<Tensor>> parts;  // of each result
  for (int64_t index = 0; index < actual / declared; ++index) {
    const std::vector<Tensor> results = program.run(state, part_of(batch, batch.inputs, index));
    parts.resize(results.size());
    for (std::size_t i = 0; i < results.size(); ++i) {
      require(results[i].dim() > 0 && results[i].size(0) == batch.change.declared,
              "a result has no row for each sample");
      parts[i].push_back(results[i]);
    }
  }
  std::vector<Tensor> joined;
  joined.reserve(parts.size());
  for (const std::vector<Tensor>& each : parts) joined.push_back(cat(each));
  return joined;
}

}  // namespace

std::shared_ptr<Network::Plan> Network::plan_for(const Names& wanted) const {
  constexpr std::size_t most_plans = 16;
  const std::lock_guard lock(mutex_);
  if (const auto found = plans_.find(wanted); found != plans_.end()) return found->second;
  Names values = wanted;
  if (wanted.empty()) {
    for (const ValueInfo& output : prepared_.graph.outputs) values.push_back(output.name);
  }
  auto plan = std::make_shared<Plan>(Plan{Program(prepared_, values)});
  if (plans_.size() == most_plans) plans_.clear();
  return plans_[wanted] = std::move(plan);
}

void Network::check_inputs(const std::vector<Tensor>& inputs) const {
  const std::vector<ValueInfo>& declared = prepared_.graph.inputs;
  check(inputs.size() == declared.size(), "the ONNX model has {} inputs, but got {}", declared.size(),
        inputs.size());
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const ValueInfo& info = declared[i];
    check(inputs[i].defined(), "the ONNX model's input \"{}\" is an undefined tensor", info.name);
    check(inputs[i].dtype() == info.dtype ||
              (is_floating_point(inputs[i].dtype()) && is_floating_point(info.dtype)),
          "the ONNX model's input \"{}\" must be {}, but is {}", info.name, info.dtype, inputs[i].dtype());
    if (info.shape && std::ssize(*info.shape) != inputs[i].dim()) {
      fail("the ONNX model's input \"{}\" must have {} dimensions, but is {}", info.name, info.shape->size(),
           inputs[i].shape());
    }
  }
}

std::vector<Tensor> Network::run(const OnnxState& state, const std::vector<Tensor>& inputs,
                                 const Names& wanted) const {
  check_inputs(inputs);
  const std::size_t count = prepared_.state.size();
  check(state.tensors.size() == count && state.holder_is_training.size() == count &&
            std::all_of(state.tensors.begin(), state.tensors.end(), std::mem_fn(&Tensor::defined)),
        "the ONNX model needs a state of {} tensors", count);
  const std::shared_ptr<Plan> plan = plan_for(wanted);
  const int64_t declared = inputs.empty() ? -1 : prepared_.graph.inputs[0].size(0);
  if (declared <= 0 || declared == inputs[0].size(0)) return plan->program.run(state, inputs);

  const Batch batch = {prepared_.graph, inputs, {declared, inputs[0].size(0)}};
  std::unique_lock lock(mutex_);
  std::optional<std::string> obstacle = plan->batch_obstacle;
  lock.unlock();
  if (!obstacle) {
    obstacle = find_batch_obstacle(plan->program, state, batch);
    if (!obstacle->empty())
      log(LogLevel::warn, "an ONNX model runs its batches in parts of {}, as {}", declared, *obstacle);
    lock.lock();
    plan->batch_obstacle = obstacle;
    lock.unlock();
  }
  return obstacle->empty() ? plan->program.run(state, inputs, batch.change)
                           : run_in_parts(plan->program, state, batch, *obstacle);
}

}  // namespace reelgrad::detail::onnx
