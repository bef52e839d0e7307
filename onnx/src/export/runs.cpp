// Each traced op becomes nodes, and every other tensor that the ops read becomes a constant. ONNX has no
// memory that values share, so a write gives a new name to the tensor that owns the memory, and its views are
// taken again when they are next read.

#include "onnx/src/export/runs.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <deque>
#include <set>
#include <unordered_map>

#include "core/src/tensor_impl.h"
#include "onnx/src/export/step.h"
#include "onnx/src/import/preparation.h"

namespace reelgrad::detail::onnx {
namespace {

bool same_view(const Tensor& a, const Tensor& b) {
  return a.data_ptr() == b.data_ptr() && a.dtype() == b.dtype() && a.shape() == b.shape() &&
         a.strides() == b.strides();
}

bool same_values(const Tensor& a, const Tensor& b) {
  return same_view(a, b) || (a.dtype() == b.dtype() && a.shape() == b.shape() &&
                             std::memcmp(raw_copy(a).data_ptr(), raw_copy(b).data_ptr(),
                                         a.numel() * element_size(a.dtype())) == 0);
}

bool makes_view(const TracedOp& traced) {
  static const std::set<std::string_view> view_ops = {"expand", "flatten", "permute",  "reshape",
                                                      "slice",  "squeeze", "unsqueeze"};
  return view_ops.contains(traced.op.name) && traced.op.inputs.size() == 1 && traced.outputs.size() == 1 &&
         impl(traced.outputs[0]).storage == impl(traced.op.inputs[0]).storage;
}

/// A tensor of the first run, with all others that show the same memory in the same way.
struct TracedValue {
  /// The tensor from each run.
  std::vector<Tensor> versions;
  /// Empty for a constant that has not been read yet.
  Name name = {};
  /// Why it cannot be exported, which matters only if an output needs it.
  std::string refusal = {};
  bool is_computed = false;
  /// For a view: what it was taken of, and by which op.
  TracedValue* parent = nullptr;
  std::size_t op = 0;
  /// How many writes `name` includes.
  int64_t writes = 0;

  TracedValue& owner() { return parent != nullptr ? parent->owner() : *this; }
};

class Exporter {
 public:
  Exporter(const Runs& runs, const OnnxOptions& options)
      : runs_(runs),
        options_(options),
        batch_(graph_, runs.input_names[runs.batched_input],
               runs.collect([](const Run& run) { return run.batch; })) {}

  Graph graph() && {
    for (const Name& name : runs_.output_names) graph_.reserve_name(name);
    for (std::size_t i = 0; i < first().inputs.size(); ++i) {
      TracedValue& input = value_of(runs_.collect([&](const Run& run) { return run.inputs[i]; }));
      input.name = graph_.reserve_name(runs_.input_names[i]);
      input.is_computed = true;
      graph_.declare_input(input.name, input.versions[0].dtype(), dimensions(input.name, input.versions));
    }
    for (std::size_t i = 0; i < first().ops.size(); ++i)
      first().ops[i].outputs.empty() ? add_write(i) : add_op(i);
    for (std::size_t i = 0; i < first().outputs.size(); ++i) {
      const Name& name = runs_.output_names[i];
      const std::vector<Tensor> versions = runs_.collect([&](const Run& run) { return run.outputs[i]; });
      graph_.node_with_outputs("Identity", {name_of(value_of(versions), "the output")}, {name});
      graph_.declare_output(name, versions[0].dtype(), dimensions(name, versions));
    }
    Graph graph = std::move(graph_).finish(options_.metadata);
    sort_and_prune(graph);
    return graph;
  }

 private:
  const Run& first() const { return runs_.all[0]; }

  TracedValue& add_value(TracedValue value) {
    TracedValue& added = values_.emplace_back(std::move(value));
    const TensorImpl& tensor = impl(added.versions[0]);
    if (added.parent == nullptr) owners_[tensor.storage.get()].push_back(&added);
    return *(by_tensor_[&tensor] = &added);
  }

  TracedValue& value_of(const std::vector<Tensor>& versions) {
    const TensorImpl& tensor = impl(versions[0]);
    if (const auto found = by_tensor_.find(&tensor); found != by_tensor_.end()) return *found->second;
    bool is_written = false;
    for (TracedValue* other : owners_[tensor.storage.get()]) {
      if (same_view(other->versions[0], versions[0])) return *(by_tensor_[&tensor] = other);
      is_written |= other->writes > 0;
    }
    return add_value({.versions = versions, .refusal = is_written ? unseen_sharing(versions[0]) : ""});
  }

  static std::string unseen_sharing(const Tensor& tensor) {
    return fmt::format(
        "export_onnx: tensor {} cannot be exported: its memory is changed in place through another tensor, "
        "which no op of the model made from it",
        tensor.shape());
  }

  TracedValue& input_of(std::size_t op, std::size_t input) {
    return value_of(runs_.collect([&](const Run& run) { return run.ops[op].op.inputs[input]; }));
  }

  Step step_for(std::size_t op, Names inputs) {
    return {graph_, batch_, runs_.collect([&](const Run& run) { return &run.ops[op]; }), std::move(inputs)};
  }

  /// For the present values. Throws the value's refusal.
  Name name_of(TracedValue& value, std::string_view role) {
    if (value.parent != nullptr && (value.name.empty() || value.writes != value.owner().writes)) {
      value.name = translate(step_for(value.op, {name_of(*value.parent, role)}))[0];
      value.writes = value.owner().writes;
    }
    if (!value.refusal.empty()) throw ArgumentError(value.refusal);
    if (value.name.empty()) value.name = constant_for(value.versions, role);
    return value.name;
  }

  /// Whether this is a custom function that other ops computed, which then stand for it. A 3-D convolution
  /// is computed in that way too, but has a node of its own.
  bool is_composite(const TracedOp& traced) const {
    if (traced.op.name == "conv3d" || traced.op.name == "conv_transpose3d") return false;
    return std::all_of(traced.computed.begin(), traced.computed.end(), [&](const Tensor& tensor) {
      const auto found = by_tensor_.find(&impl(tensor));
      return found != by_tensor_.end() && found->second->is_computed;
    });
  }

  void add_op(std::size_t index) {
    const TracedOp& traced = first().ops[index];
    const auto output_versions = [&](std::size_t i) {
      return runs_.collect([&](const Run& run) { return run.ops[index].outputs[i]; });
    };
    if (is_composite(traced)) {
      for (std::size_t i = 0; i < traced.outputs.size(); ++i)
        by_tensor_[&impl(traced.outputs[i])] = by_tensor_.at(&impl(traced.computed[i]));
    } else if (makes_view(traced)) {
      add_value(
          {.versions = output_versions(0), .is_computed = true, .parent = &input_of(index, 0), .op = index});
    } else if ((traced.op.name == "alias" || traced.op.name == "detach") && traced.op.inputs.size() == 1 &&
               same_view(traced.op.inputs[0], traced.outputs[0])) {
      TracedValue* same = &input_of(index, 0);
      by_tensor_[&impl(traced.outputs[0])] = same;
    } else {
      Names names(traced.outputs.size());
      const std::string refusal = refusal_of([&] { names = translated(index); });
      for (std::size_t i = 0; i < names.size(); ++i) add_value({output_versions(i), names[i], refusal, true});
    }
  }

  static std::string refusal_of(const std::function<void()>& translation) {
    try {
      translation();
    } catch (const ArgumentError& error) {
      return error.what();
    }
    return {};
  }

  Names translated(std::size_t index) {
    const TracedOp& traced = first().ops[index];
    Names inputs(traced.op.inputs.size());
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (traced.op.inputs[i].defined())
        inputs[i] = name_of(input_of(index, i), fmt::format("input {} of {}", i, traced.op.name));
    }
    const Step step = step_for(index, std::move(inputs));
    Names outputs = translate(step);
    if (outputs.size() != traced.outputs.size()) step.refuse("it is not the library's op of that name");
    return outputs;
  }

  void add_write(std::size_t index) {
    const autograd::Op& op = first().ops[index].op;
    check(op.name == "copy_", "export_onnx: {} cannot be exported: it changes a tensor in place", op.name);
    TracedValue &target = input_of(index, 0), &owner = target.owner();
    Name written;
    const std::string refusal = refusal_of([&] { written = after_write(target, input_of(index, 1)); });
    for (TracedValue* other : owners_[impl(owner.versions[0]).storage.get()])
      other->refusal = unseen_sharing(other->versions[0]);
    owner.name = written;
    owner.refusal = refusal;
    ++owner.writes;
  }

  static bool same_shapes(const TracedValue& a, const TracedValue& b) {
    return std::equal(a.versions.begin(), a.versions.end(), b.versions.begin(),
                      [](const Tensor& x, const Tensor& y) { return x.shape() == y.shape(); });
  }

  Name shape_of(TracedValue& value) {
    std::vector<Shape> shapes;
    shapes.reserve(value.versions.size());
    for (const Tensor& version : value.versions) shapes.push_back(version.shape());
    const std::optional<Name> shape = batch_.follow(shapes);
    return shape ? *shape : graph_.node("Shape", {name_of(value, "the target of an in-place op")});
  }

  /// The values of the target's owner, once `source` is in the target.
  Name after_write(TracedValue& target, TracedValue& source) {
    TracedValue& owner = target.owner();
    const DType dtype = target.versions[0].dtype();
    Name part = name_of(source, "the source of an in-place op");
    if (source.versions[0].dtype() != dtype) part = graph_.node("Cast", {part}, {{"to", type_code(dtype)}});
    if (!same_shapes(source, target)) part = graph_.node("Expand", {part, shape_of(target)});
    if (&target == &owner) return part;
    if (is_reshaped_owner(target)) return graph_.node("Reshape", {part, shape_of(owner)});

    // The target's views, taken of 0, 1, 2 and so on, list where its elements are.
    const auto flat = [&](const Name& name) { return graph_.node("Reshape", {name, graph_.integers({-1})}); };
    const Name whole = name_of(owner, "the target of an in-place op"), shape = shape_of(owner);
    const Name count = graph_.node(
        "Range", {graph_.scalar(0, int64), graph_.node("Size", {whole}), graph_.scalar(1, int64)});
    const Name positions = viewed_as(target, graph_.node("Reshape", {count, shape}));
    return graph_.node("Reshape",
                       {graph_.node("ScatterElements", {flat(whole), flat(positions), flat(part)}), shape});
  }

  bool is_reshaped_owner(const TracedValue& view) const {
    if (view.parent == nullptr) return true;
    const std::string& op = first().ops[view.op].op.name;
    return op != "slice" && op != "permute" && op != "expand" && is_reshaped_owner(*view.parent);
  }

  Name viewed_as(const TracedValue& view, const Name& whole) {
    return view.parent == nullptr ? whole : translate(step_for(view.op, {viewed_as(*view.parent, whole)}))[0];
  }

  Name constant_for(const std::vector<Tensor>& versions, std::string_view role) {
    if (!std::all_of(versions.begin(), versions.end(),
                     [&](const Tensor& other) { return same_values(other, versions[0]); }))
      return filled_by_batch(versions, role);
    const auto known = std::find_if(options_.names.begin(), options_.names.end(),
                                    [&](const auto& entry) { return same_view(entry.second, versions[0]); });
    return graph_.constant(versions[0], known != options_.names.end() ? known->first : "constant");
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

  std::vector<Dimension> dimensions(const Name& name, const std::vector<Tensor>& versions) const {
    std::vector<Dimension> result;
    for (int64_t d = 0; d < versions[0].dim(); ++d) {
      bool is_fixed = true, is_batch = true;
      for (std::size_t i = 0; i < versions.size(); ++i) {
        is_fixed &= versions[i].size(d) == versions[0].size(d);
        is_batch &= versions[i].size(d) == runs_.all[i].batch;
      }
      result.push_back(is_fixed ? Dimension(versions[0].size(d))
                                : Dimension(is_batch ? "batch" : fmt::format("{}_size_{}", name, d)));
    }
    return result;
  }

  const Runs& runs_;
  const OnnxOptions& options_;
  GraphBuilder graph_;
  BatchSizes batch_;
  std::deque<TracedValue> values_;
  std::unordered_map<const TensorImpl*, TracedValue*> by_tensor_;
  std::unordered_map<const Storage*, std::vector<TracedValue*>> owners_;  // those that are no views
};

}  // namespace

Graph graph_of_runs(const Runs& runs, const OnnxOptions& options) { return Exporter(runs, options).graph(); }

}  // namespace reelgrad::detail::onnx
