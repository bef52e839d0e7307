// The model runs under a trace. For a dynamic batch it runs at three batch sizes, on different values, which
// shows what follows the batch size and what was computed behind the trace's back.

#include <reelgrad/onnx/export.h>
#include <reelgrad/onnx/import.h>
#include <reelgrad/ops/arithmetic.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "core/src/tensor_impl.h"
#include "io/src/file.h"
#include "onnx/src/export/runs.h"

namespace reelgrad {
namespace detail::onnx {
namespace {

using ExportedModel = std::function<std::vector<Tensor>(const std::vector<Tensor>&)>;

/// Puts back what a run has changed, as a model in training mode does to its statistics.
class StateKeeper {
 public:
  explicit StateKeeper(const StateDict& state) {
    for (const auto& entry : state)
      kept_.push_back({entry.second, raw_copy(entry.second), impl(entry.second).storage->version});
  }
  ~StateKeeper() {
    for (const Kept& kept : kept_) {
      if (impl(kept.tensor).storage->version != kept.version) copy_into(kept.tensor, kept.values);
    }
  }
  StateKeeper(const StateKeeper&) = delete;
  StateKeeper& operator=(const StateKeeper&) = delete;

 private:
  struct Kept {
    Tensor tensor;
    Tensor values;
    std::uint64_t version;
  };
  std::vector<Kept> kept_;
};

bool are_defined(const std::vector<Tensor>& tensors) {
  return !tensors.empty() && std::all_of(tensors.begin(), tensors.end(), std::mem_fn(&Tensor::defined));
}

Run run_traced(const ExportedModel& model, int64_t batch, const std::vector<Tensor>& inputs) {
  Trace trace;
  // Afterwards, each tensor that becomes a constant has the values that the run first found in it.
  const auto undo_writes = [&] {
    for (auto write = trace.overwritten.rbegin(); write != trace.overwritten.rend(); ++write)
      copy_into(write->first, write->second);
  };
  std::vector<Tensor> outputs;
  try {
    outputs = model(inputs);
  } catch (...) {
    undo_writes();
    throw;
  }
  undo_writes();
  check(are_defined(outputs), "export_onnx: the model returned no tensor, or an undefined tensor");
  return {batch, inputs, outputs, std::move(trace.ops)};
}

Names names_for(const Name& what, Names given, std::size_t count) {
  check(given.size() <= count, "export_onnx: there are {} names for {} {}s", given.size(), count, what);
  for (std::size_t i = given.size(); i < count; ++i)
    given.push_back(i == 0 ? what : fmt::format("{}_{}", what, i));
  return given;
}

/// Which inputs have a row for each sample.
std::vector<bool> batched_inputs(const std::vector<Tensor>& examples, const Names& names,
                                 const OnnxOptions& options) {
  std::vector<bool> batched(examples.size());
  if (!options.dynamic_batch) return batched;
  for (const Name& name : options.unbatched_inputs)
    check(std::count(names.begin(), names.end(), name) > 0, "export_onnx: no input is named \"{}\"", name);
  int64_t batch = 0;
  for (std::size_t i = 0; i < examples.size(); ++i) {
    if (examples[i].dim() == 0 ||
        std::count(options.unbatched_inputs.begin(), options.unbatched_inputs.end(), names[i]) > 0)
      continue;
    if (batch == 0) batch = examples[i].size(0);
    batched[i] = batch > 0 && examples[i].size(0) == batch;
  }
  check(batch > 0, "export_onnx: example {} must be a batch with at least one sample", examples[0].shape());
  return batched;
}

Tensor input_for(const Tensor& example, bool is_batched, int64_t batch) {
  if (!is_batched) return raw_copy(example);
  Shape shape = example.shape();
  shape[0] = batch;
  Tensor input = raw_copy(example.slice(0, 0, 1).expand(shape));
  if (is_floating_point(input.dtype())) add_(input, static_cast<double>(batch) / 64);
  return input;
}

void check_runs_alike(const Run& run, const Run& first) {
  const auto same_op = [](const TracedOp& a, const TracedOp& b) {
    return a.op.name == b.op.name && a.op.inputs.size() == b.op.inputs.size();
  };
  const auto same_rank = [](const Tensor& a, const Tensor& b) { return a.dim() == b.dim(); };
  check(std::equal(run.ops.begin(), run.ops.end(), first.ops.begin(), first.ops.end(), same_op) &&
            std::equal(run.outputs.begin(), run.outputs.end(), first.outputs.begin(), first.outputs.end(),
                       same_rank),
        "export_onnx: the model runs other ops on a batch of {} than on one of {}; try dynamic_batch = false",
        run.batch, first.batch);
}

Runs run_model(const ExportedModel& model, const std::vector<Tensor>& examples, const OnnxOptions& options) {
  Runs runs = {{}, names_for("input", options.input_names, examples.size()), {}};
  const std::vector<bool> batched = batched_inputs(examples, runs.input_names, options);
  if (options.dynamic_batch)
    runs.batched_input = std::find(batched.begin(), batched.end(), true) - batched.begin();
  const StateKeeper keeper(options.names);
  for (const int64_t batch : options.dynamic_batch ? Shape{2, 3, 5} : Shape{1}) {
    std::vector<Tensor> inputs(examples.size());
    for (std::size_t i = 0; i < inputs.size(); ++i) inputs[i] = input_for(examples[i], batched[i], batch);
    runs.all.push_back(run_traced(model, batch, inputs));
    check_runs_alike(runs.all.back(), runs.all[0]);
  }
  runs.output_names = names_for("output", options.output_names, runs.all[0].outputs.size());
  std::set<Name> taken = {""};
  for (const Names* names : {&runs.input_names, &runs.output_names}) {
    for (const Name& name : *names)
      check(taken.insert(name).second,
            "export_onnx: each input and output needs a name of its own, but one has \"{}\"", name);
  }
  return runs;
}

bool agree(const Tensor& actual, const Tensor& expected) {
  const std::vector<double> wanted = expected.to_vector<double>();
  double largest = 0;
  for (const double value : wanted)
    largest = std::isfinite(value) ? std::max(largest, std::abs(value)) : largest;
  return std::ranges::equal(actual.to_vector<double>(), wanted,
                            [&](double a, double b) { return !(std::abs(a - b) > 1e-3 * largest + 1e-6); });
}

/// The traced batches are small, and a model may do something else on one of the example's size.
void check_on_examples(const ExportedModel& model, std::vector<Tensor> examples, Graph graph,
                       const OnnxOptions& options) {
  for (auto& entry : graph.initializers) entry.second = entry.second.detach();
  graph.role_source = RoleSource::list;
  std::vector<Tensor> actual;
  std::string cause = "other values than the model";
  try {
    for (const Tensor& output : OnnxModel(std::move(graph)).run(examples)) actual.push_back(raw_copy(output));
  } catch (const ArgumentError& error) {
    cause = fmt::format("an error ({})", error.what());
  }
  const StateKeeper keeper(options.names);
  for (Tensor& example : examples) example = raw_copy(example);
  const auto copying =
      [&](const std::vector<Tensor>& inputs) {  // as the trace undoes what was written in place
        std::vector<Tensor> outputs = model(inputs);
        for (Tensor& output : outputs) output = raw_copy(output);
        return outputs;
      };
  check(std::ranges::equal(actual, run_traced(copying, 0, examples).outputs, agree),
        "export_onnx: for the example {}, the file would give {}, as the model treats a batch of that size "
        "in another "
        "way than smaller ones; try dynamic_batch = false",
        examples[0].shape(), cause);
}

}  // namespace

Graph graph_of_model(const std::function<Tensor(const Tensor&)>& model, const Tensor& example,
                     const OnnxOptions& options) {
  check(model && example.defined(), "export_onnx: both a model and an example input are needed");
  const auto guard = no_grad();
  const auto with_lists = [&](const std::vector<Tensor>& inputs) { return std::vector{model(inputs[0])}; };
  return graph_of_runs(run_model(with_lists, {example}, options), options);
}

}  // namespace detail::onnx

void export_onnx_many(const detail::onnx::ExportedModel& model, const std::vector<Tensor>& examples,
                      const std::filesystem::path& path, const OnnxOptions& options) {
  using namespace detail::onnx;
  detail::check(model && are_defined(examples), "export_onnx: both a model and an example input are needed");
  const auto guard = no_grad();
  const Graph graph = graph_of_runs(run_model(model, examples, options), options);
  if (options.dynamic_batch) check_on_examples(model, examples, graph, options);
  detail::write_file(path, write_graph(graph));
}

void export_onnx(const std::function<Tensor(const Tensor&)>& model, const Tensor& example,
                 const std::filesystem::path& path, const OnnxOptions& options) {
  detail::check(model != nullptr, "export_onnx: both a model and an example input are needed");
  export_onnx_many([&](const std::vector<Tensor>& inputs) { return std::vector{model(inputs[0])}; },
                   {example}, path, options);
}

}  // namespace reelgrad
