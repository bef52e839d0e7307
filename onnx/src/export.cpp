// The model runs under a trace. The ops that lead to its output become nodes, and every other tensor that
// they read becomes a constant. For a dynamic batch it runs at three batch sizes, on different values, which
// shows what follows the batch size and what was computed behind the trace's back.

#include <reelgrad/onnx/export.h>
#include <reelgrad/ops/arithmetic.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <unordered_map>
#include <unordered_set>

#include "io/src/file.h"
#include "onnx/src/export_step.h"

namespace reelgrad {
namespace detail::onnx {
namespace {

struct Run {
  Tensor input;
  Tensor output;
  std::vector<TracedOp> ops;
};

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

Run run_traced(const std::function<Tensor(const Tensor&)>& model, const Tensor& input) {
  Trace trace;
  const Tensor output = model(input);
  check(output.defined(), "export_onnx: the model returned an undefined tensor");
  return {input, output, std::move(trace.ops)};
}

std::vector<Run> run_model(const std::function<Tensor(const Tensor&)>& model, const Tensor& example,
                           const OnnxOptions& options) {
  const StateKeeper keeper(options.names);
  if (!options.dynamic_batch) return {run_traced(model, raw_copy(example))};
  check(example.dim() > 0 && example.size(0) > 0,
        "export_onnx: example {} must be a batch with at least one sample", example.shape());
  std::vector<Run> runs;
  for (const int64_t batch : {2, 3, 5}) {
    Shape shape = example.shape();
    shape[0] = batch;
    const Tensor input = raw_copy(example.slice(0, 0, 1).expand(shape));
    if (is_floating_point(input.dtype())) add_(input, batch / 64.0);
    runs.push_back(run_traced(model, input));
  }
  return runs;
}

bool same_view(const Tensor& a, const Tensor& b) {
  return a.data_ptr() == b.data_ptr() && a.dtype() == b.dtype() && a.shape() == b.shape() &&
         a.strides() == b.strides();
}

bool same_values(const Tensor& a, const Tensor& b) {
  return same_view(a, b) || (a.dtype() == b.dtype() && a.shape() == b.shape() &&
                             std::memcmp(raw_copy(a).data_ptr(), raw_copy(b).data_ptr(),
                                         a.numel() * element_size(a.dtype())) == 0);
}

class Exporter {
 public:
  Exporter(std::vector<Run> runs, const OnnxOptions& options)
      : runs_(std::move(runs)),
        options_(options),
        input_(graph_.reserve_name(options.input_name)),
        output_(graph_.reserve_name(options.output_name)),
        batch_(graph_, input_,
               collect([](const Run& run) { return run.input.dim() > 0 ? run.input.size(0) : 1; })) {}

  std::string model() {
    check_same_ops();
    find_values();
    names_[&impl(first().input)] = input_;
    const std::vector<bool> needed = needed_ops();
    for (std::size_t i = 0; i < needed.size(); ++i) {
      if (needed[i]) add_op(i);
    }
    const auto outputs = collect([](const Run& run) { return run.output; });
    graph_.node_with_outputs("Identity", {name_of(outputs, "the output")}, {output_});
    graph_.declare_input(input_, first().input.dtype(), dimensions(&Run::input));
    graph_.declare_output(output_, first().output.dtype(), dimensions(&Run::output));
    return graph_.model(options_.metadata);
  }

 private:
  const Run& first() const { return runs_[0]; }

  template <class Read>
  std::vector<std::invoke_result_t<Read, const Run&>> collect(const Read& read) const {
    std::vector<std::invoke_result_t<Read, const Run&>> results;
    results.reserve(runs_.size());
    for (const Run& run : runs_) results.push_back(read(run));
    return results;
  }

  void check_same_ops() const {
    const auto alike = [](const TracedOp& a, const TracedOp& b) {
      return a.op.name == b.op.name && a.op.inputs.size() == b.op.inputs.size();
    };
    for (const Run& run : runs_) {
      check(std::equal(run.ops.begin(), run.ops.end(), first().ops.begin(), first().ops.end(), alike) &&
                run.output.dim() == first().output.dim(),
            "export_onnx: the model runs other ops on batch {} than on {}; try dynamic_batch = false",
            run.input.shape(), first().input.shape());
    }
  }

  /// Lists what ops made. An in-place change of any of it, or with any of it, would be missing from the file.
  void find_values() {
    values_.insert(&impl(first().input));
    std::unordered_set<const Storage*> memory = {impl(first().input).storage.get()};
    const auto is_computed = [&](const Tensor& tensor) {
      return memory.contains(impl(tensor).storage.get());
    };
    for (const TracedOp& traced : first().ops) {
      if (traced.outputs.empty() &&
          std::any_of(traced.op.inputs.begin(), traced.op.inputs.end(), is_computed)) {
        fail(
            "export_onnx: {} cannot be exported: it changes tensor {} in place; compute a new tensor instead",
            traced.op.name, traced.op.inputs[0].shape());
      }
      for (const Tensor& output : traced.outputs) {
        values_.insert(&impl(output));
        memory.insert(impl(output).storage.get());
      }
    }
  }

  /// Whether this is a custom function that other ops computed, which then stand for it.
  bool is_composite(const TracedOp& traced) const {
    return std::all_of(traced.computed.begin(), traced.computed.end(),
                       [&](const Tensor& tensor) { return values_.contains(&impl(tensor)); });
  }

  std::vector<bool> needed_ops() const {
    std::vector<bool> needed(first().ops.size());
    std::unordered_set<const TensorImpl*> read = {&impl(first().output)};
    for (std::size_t i = needed.size(); i-- > 0;) {
      const TracedOp& traced = first().ops[i];
      needed[i] = std::any_of(traced.outputs.begin(), traced.outputs.end(),
                              [&](const Tensor& output) { return read.contains(&impl(output)); });
      if (!needed[i]) continue;
      for (const Tensor& input : is_composite(traced) ? traced.computed : traced.op.inputs) {
        if (input.defined()) read.insert(&impl(input));
      }
    }
    return needed;
  }

  void add_op(std::size_t index) {
    const TracedOp& traced = first().ops[index];
    Names outputs;
    if (is_composite(traced)) {
      for (const Tensor& tensor : traced.computed) outputs.push_back(names_.at(&impl(tensor)));
    } else {
      Step step = {graph_, batch_, collect([&](const Run& run) { return &run.ops[index]; }), {}};
      for (std::size_t i = 0; i < traced.op.inputs.size(); ++i) {
        step.inputs.push_back(name_of(collect([&](const Run& run) { return run.ops[index].op.inputs[i]; }),
                                      fmt::format("input {} of {}", i, traced.op.name)));
      }
      outputs = translate(step);
      if (outputs.size() != traced.outputs.size()) step.refuse("it is not the library's op of that name");
    }
    for (std::size_t i = 0; i < outputs.size(); ++i) names_[&impl(traced.outputs[i])] = outputs[i];
  }

  /// `versions` has the tensor from each run.
  Name name_of(const std::vector<Tensor>& versions, std::string_view role) {
    const Tensor& tensor = versions[0];
    if (!tensor.defined()) return {};
    Name& name = names_[&impl(tensor)];
    if (!name.empty()) return name;
    if (!std::all_of(versions.begin(), versions.end(),
                     [&](const Tensor& other) { return same_values(other, tensor); })) {
      return name = filled_by_batch(versions, role);
    }
    const auto known = std::find_if(options_.names.begin(), options_.names.end(),
                                    [&](const auto& entry) { return same_view(entry.second, tensor); });
    return name = graph_.constant(tensor, known != options_.names.end() ? known->first : "constant");
  }

  /// For tensors such as `zeros({x.size(0), 3})`, and numbers such as `x.size(0)`.
  Name filled_by_batch(const std::vector<Tensor>& versions, std::string_view role) {
    std::vector<Shape> shapes, whole_values;
    std::vector<double> values;
    bool uniform = true, whole = true;
    for (const Tensor& tensor : versions) {
      const std::vector<double> all = tensor.to_vector<double>();
      values.push_back(all.empty() ? 0 : all[0]);
      uniform &= std::count(all.begin(), all.end(), values.back()) == std::ssize(all);
      whole &= values.back() == std::trunc(values.back()) && std::abs(values.back()) < 0x1p53;
      whole_values.push_back({whole ? static_cast<int64_t>(values.back()) : 0});
      shapes.push_back(tensor.shape());
    }
    const DType dtype = versions[0].dtype();
    const bool fixed = std::count(values.begin(), values.end(), values[0]) == std::ssize(values);
    const std::optional<Name> shape = batch_.follow(shapes);
    std::optional<Name> value = fixed ? graph_.scalar(values[0], dtype) : batch_.follow(whole_values);
    if (!uniform || !(fixed || whole) || !shape || !value) {
      fail(
          "export_onnx: {}, of shape {}, cannot be exported: it changes from one call of the model to the "
          "next, but no op computed it",
          role, versions[0].shape());
    }
    if (!fixed) value = graph_.node("Cast", {graph_.node("Squeeze", {*value})}, {{"to", type_code(dtype)}});
    return graph_.node("Expand", {*value, *shape});
  }

  std::vector<Dimension> dimensions(Tensor Run::*which) const {
    std::vector<Dimension> result;
    for (int64_t d = 0; d < (first().*which).dim(); ++d) {
      const std::vector<int64_t> sizes = collect([&](const Run& run) { return (run.*which).size(d); });
      if (std::count(sizes.begin(), sizes.end(), sizes[0]) == std::ssize(sizes)) {
        result.emplace_back(sizes[0]);
      } else {
        result.emplace_back(sizes == collect([](const Run& run) { return run.input.size(0); })
                                ? "batch"
                                : fmt::format("output_size_{}", d));
      }
    }
    return result;
  }

  std::vector<Run> runs_;
  const OnnxOptions& options_;
  Graph graph_;
  Name input_;
  Name output_;
  BatchSizes batch_;
  // By the tensors of the first run.
  std::unordered_set<const TensorImpl*> values_;
  std::unordered_map<const TensorImpl*, Name> names_;
};

}  // namespace
}  // namespace detail::onnx

void export_onnx(const std::function<Tensor(const Tensor&)>& model, const Tensor& example,
                 const std::filesystem::path& path, const OnnxOptions& options) {
  detail::check(model && example.defined(), "export_onnx: both a model and an example input are needed");
  detail::check(!options.input_name.empty() && !options.output_name.empty() &&
                    options.input_name != options.output_name,
                "export_onnx: the input and output need two names, but have \"{}\" and \"{}\"",
                options.input_name, options.output_name);
  const auto guard = no_grad();
  detail::write_file(
      path, detail::onnx::Exporter(detail::onnx::run_model(model, example, options), options).model());
}

}  // namespace reelgrad
