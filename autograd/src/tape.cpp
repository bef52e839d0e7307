#include "autograd/src/tape.h"

#include <algorithm>

#include "autograd/src/trace.h"
#include "core/src/check.h"
#include "core/src/kernels/copy.h"

namespace reelgrad {
namespace detail {
namespace {

std::atomic<std::uint64_t> next_sequence = 0;
thread_local Trace* current_trace = nullptr;

/// Destroying an entry frees the entries before it. They queue up here, so a long chain needs no deep stack.
void destroy_entry(TapeEntry* entry) {
  thread_local TapeEntry* queue = nullptr;
  thread_local bool draining = false;
  entry->next_to_destroy = std::exchange(queue, entry);
  if (std::exchange(draining, true)) return;
  while (queue != nullptr) delete std::exchange(queue, queue->next_to_destroy);
  draining = false;
}

TensorKind kind_of(const Tensor& tensor) {
  return tensor.defined() ? TensorKind{tensor.shape(), tensor.dtype()} : TensorKind{};
}

Tensor without_history(const Tensor& tensor) { return raw_view(tensor, tensor.shape(), tensor.strides()); }

SavedTensor save_for_backward(const Tensor& tensor, const std::vector<Tensor>& inputs,
                              std::span<const Tensor> outputs) {
  if (!tensor.defined()) return {};
  SavedTensor saved = {without_history(tensor), impl(tensor).storage->version, edge_of(tensor)};
  const auto is_it = [&](const Tensor& other) { return other.is_same(tensor); };
  const auto output = std::find_if(outputs.begin(), outputs.end(), is_it);
  if (output != outputs.end() && is_floating_point(tensor.dtype()) &&
      std::none_of(inputs.begin(), inputs.end(), is_it)) {
    saved.edge = {nullptr, static_cast<std::size_t>(output - outputs.begin()), {}};
    saved.is_own_output = true;
  }
  return saved;
}

std::shared_ptr<TapeEntry> make_entry(const autograd::Op& op, std::span<const Tensor> outputs,
                                      autograd::GradientRule rule) {
  std::shared_ptr<TapeEntry> entry(new TapeEntry, destroy_entry);
  entry->name = op.name;
  entry->attributes = op.attributes;
  entry->sequence = ++next_sequence;
  entry->rule = std::move(rule);
  for (const Tensor& input : op.inputs) {
    entry->inputs.push_back(edge_of(input));
    entry->input_kinds.push_back(kind_of(input));
  }
  for (const Tensor& output : outputs) entry->output_kinds.push_back(kind_of(output));
  for (const Tensor& tensor : op.saved) entry->saved.push_back(save_for_backward(tensor, op.inputs, outputs));
  return entry;
}

void check_outputs_finite(const autograd::Op& op, std::span<const Tensor> outputs) {
  for (const Tensor& output : outputs) {
    if (!has_nan_or_infinity(output)) continue;
    const auto culprit = std::find_if(op.inputs.begin(), op.inputs.end(), has_nan_or_infinity);
    fail<AutogradError>(
        "{} produced a NaN or infinity in its output {}{}", describe_op(op.name, op.attributes),
        output.shape(),
        culprit == op.inputs.end() ? "" : fmt::format("; its input {} had one", culprit - op.inputs.begin()));
  }
}

/// Replaces each of `outputs` with the tensor that the caller gets.
void record_in_place(const autograd::Op& op, std::span<Tensor> outputs, autograd::GradientRule rule) {
  for (const Tensor& output : outputs)
    check(output.defined(), "{}: an output is an undefined tensor", op.name);
  if (autograd::is_anomaly_enabled()) check_outputs_finite(op, outputs);
  const bool recorded = rule && std::any_of(op.inputs.begin(), op.inputs.end(), autograd::is_recorded);
  const auto entry = recorded ? make_entry(op, outputs, std::move(rule)) : nullptr;
  if (current_trace != nullptr) current_trace->ops.push_back({op, {}, {outputs.begin(), outputs.end()}});
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (recorded && is_floating_point(outputs[i].dtype())) {
      outputs[i] = as_output(outputs[i], entry, i);
    } else if (current_trace != nullptr || outputs[i].requires_grad()) {
      outputs[i] = without_history(outputs[i]);
    }
  }
  if (current_trace != nullptr) current_trace->ops.back().outputs.assign(outputs.begin(), outputs.end());
}

}  // namespace

Trace::Trace() : outer_(std::exchange(current_trace, this)) {}
Trace::~Trace() { current_trace = outer_; }
Trace* Trace::current() { return current_trace; }

Edge edge_of(const Tensor& tensor) {
  if (!tensor.defined() || !tensor.requires_grad()) return {};
  if (tensor.is_leaf()) return {nullptr, 0, TensorAccess::handle(tensor)};
  return {impl(tensor).producer, impl(tensor).output_index, {}};
}

Tensor as_output(const Tensor& values, std::shared_ptr<TapeEntry> entry, std::size_t output_index) {
  Tensor output = without_history(values);
  TensorImpl& self = impl(output);
  self.requires_grad = true;
  self.producer = std::move(entry);
  self.output_index = output_index;
  return output;
}

std::string describe_op(std::string_view name, const std::vector<autograd::Attribute>& attributes) {
  std::string list;
  for (const auto& attribute : attributes) {
    const auto text = std::visit([](const auto& value) { return fmt::format("{}", value); }, attribute.value);
    list += fmt::format("{}{}={}", list.empty() ? "" : ", ", attribute.name, text);
  }
  return list.empty() ? std::string(name) : fmt::format("{} ({})", name, list);
}

bool has_nan_or_infinity(const Tensor& tensor) {
  if (!tensor.defined() || !is_floating_point(tensor.dtype())) return false;
  const Tensor values = packed("detect_anomaly", tensor);
  return with_float_type(values.dtype(),
                         [&]<class T>(T) { return !kernels::all_finite(values.data<T>(), values.numel()); });
}

}  // namespace detail

namespace autograd {

bool is_recorded(const Tensor& input) {
  return input.defined() && input.requires_grad() && is_grad_enabled();
}

Tensor record(const Op& op, const Tensor& output, GradientRule rule) {
  Tensor result = output;
  detail::record_in_place(op, {&result, 1}, std::move(rule));
  return result;
}

std::vector<Tensor> record(const Op& op, const std::vector<Tensor>& outputs, GradientRule rule) {
  std::vector<Tensor> results = outputs;
  detail::record_in_place(op, results, std::move(rule));
  return results;
}

}  // namespace autograd

Tensor Tensor::detach() const {
  return autograd::record({.name = "detach", .inputs = {*this}}, detail::without_history(*this), nullptr);
}

}  // namespace reelgrad
