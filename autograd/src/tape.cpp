#include "autograd/src/tape.h"

#include <algorithm>

#include "autograd/src/hooks.h"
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

SavedTensor save_for_backward(const Tensor& tensor, const std::vector<Tensor>& inputs,
                              std::span<const Tensor> outputs) {
  if (!tensor.defined()) return {};
  SavedTensor saved = {without_history(tensor), tensor.version(), edge_of(tensor)};
  const auto is_it = [&](const Tensor& other) { return other.is_same(tensor); };
  const auto output = std::find_if(outputs.begin(), outputs.end(), is_it);
  if (output != outputs.end() && is_floating_point(tensor.dtype()) &&
      std::none_of(inputs.begin(), inputs.end(), is_it)) {
    saved.edge = {nullptr, static_cast<std::size_t>(output - outputs.begin()), {}};
    saved.is_own_output = true;
  }
  return saved;
}

void check_outputs_finite(const autograd::Op& op, std::span<const Tensor> outputs) {
  for (const Tensor& output : outputs) {
    // A view produces no values, and may be of memory that is about to be filled.
    const auto shares_memory = [&](const Tensor& input) {
      return input.defined() && impl(input).storage == impl(output).storage;
    };
    if (std::ranges::any_of(op.inputs, shares_memory) || !has_nan_or_infinity(output)) continue;
    const auto culprit = std::find_if(op.inputs.begin(), op.inputs.end(), has_nan_or_infinity);
    fail<AutogradError>(
        "{} produced a NaN or infinity in its output {}{}", describe_op(op.name, op.attributes),
        output.shape(),
        culprit == op.inputs.end() ? "" : fmt::format("; its input {} had one", culprit - op.inputs.begin()));
  }
}

/// Whether a custom function has returned one of its inputs, or a view of one.
bool shows_an_input(const autograd::Op& op, const Tensor& output) {
  const TensorImpl& self = impl(output);
  return std::any_of(op.inputs.begin(), op.inputs.end(), [&](const Tensor& input) {
    return input.defined() && impl(input).storage == self.storage &&
           (input.is_same(output) || self.base || self.is_untracked_view);
  });
}

bool is_op_recorded(const autograd::Op& op) {
  return std::any_of(op.inputs.begin(), op.inputs.end(), autograd::is_recorded);
}

/// Replaces each of `outputs` with the tensor that the caller gets. `rule` is null unless the op is recorded.
void record_outputs(const autograd::Op& op, std::span<Tensor> outputs, std::shared_ptr<const Rule> rule) {
  for (const Tensor& output : outputs)
    check(output.defined(), "{}: an output is an undefined tensor", op.name);
  if (autograd::is_anomaly_enabled()) check_outputs_finite(op, outputs);
  const bool recorded = rule != nullptr;
  const auto entry = recorded ? make_entry(op, outputs, std::move(rule)) : nullptr;
  if (current_trace != nullptr) current_trace->ops.push_back({op, {}, {outputs.begin(), outputs.end()}});
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (recorded && is_floating_point(outputs[i].dtype())) {
      const bool is_view = shows_an_input(op, outputs[i]);
      outputs[i] = as_output(outputs[i], entry, i);
      impl(outputs[i]).is_untracked_view = is_view;
    } else if (current_trace != nullptr || outputs[i].requires_grad()) {
      outputs[i] = without_history(outputs[i]);
    }
  }
  if (current_trace == nullptr) return;
  current_trace->ops.back().outputs.assign(outputs.begin(), outputs.end());
  if (recorded && current_trace->on_record) current_trace->on_record(current_trace->ops.back(), *entry);
}

}  // namespace

Trace::Trace() : outer_(std::exchange(current_trace, this)) {}
Trace::~Trace() { current_trace = outer_; }
Trace* Trace::current() { return current_trace; }

std::shared_ptr<const Rule> as_rule(autograd::GradientRule function) {
  return function ? std::make_shared<FunctionRule>(std::move(function)) : nullptr;
}

std::shared_ptr<TapeEntry> make_entry(const autograd::Op& op, std::span<const Tensor> outputs,
                                      std::shared_ptr<const Rule> rule) {
  std::shared_ptr<TapeEntry> entry(new TapeEntry, destroy_entry);
  entry->name = op.name;
  entry->attributes = op.attributes;
  entry->rule = std::move(rule);
  for (const Tensor& input : op.inputs) {
    entry->inputs.push_back(edge_of(input));
    entry->input_kinds.push_back(kind_of(input));
  }
  for (const Tensor& output : outputs) entry->outputs.push_back({kind_of(output)});
  for (const Tensor& tensor : op.saved) entry->saved.push_back(save_for_backward(tensor, op.inputs, outputs));
  entry->sequence = ++next_sequence;  // last, as a view among the inputs may only now have got its entry
  return entry;
}

std::uint64_t entries_made() { return next_sequence; }

Tensor record_typed(const autograd::Op& op, const Tensor& output, std::shared_ptr<const Rule> rule) {
  Tensor result = output;
  record_outputs(op, {&result, 1}, is_op_recorded(op) ? std::move(rule) : nullptr);
  return result;
}

const Tensor& TapeEntry::saved_values(std::size_t index) const {
  check(index < saved.size(), "{}: the rule asks for saved tensor {} of {}", name, index, saved.size());
  const Tensor& values = saved[index].values;
  if (values.defined() && values.version() != saved[index].version) {
    fail<AutogradError>(
        "backward: a tensor {} that {} saved for its gradient has since been changed in place",
        values.shape(), name);
  }
  return values;
}

Edge edge_of(const Tensor& tensor) {
  if (!tensor.defined() || !tensor.requires_grad()) return {};
  if (tensor.is_leaf()) return {nullptr, 0, TensorAccess::handle(tensor), hooks_of(impl(tensor))};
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
  return detail::record_typed(op, output,
                              detail::is_op_recorded(op) ? detail::as_rule(std::move(rule)) : nullptr);
}

std::vector<Tensor> record(const Op& op, const std::vector<Tensor>& outputs, GradientRule rule) {
  std::vector<Tensor> results = outputs;
  detail::record_outputs(op, results,
                         detail::is_op_recorded(op) ? detail::as_rule(std::move(rule)) : nullptr);
  return results;
}

}  // namespace autograd

Tensor Tensor::detach() const {
  return autograd::record({.name = "detach", .inputs = {*this}}, detail::without_history(*this), nullptr);
}

Tensor Tensor::variable_data() const {
  Tensor values = detach();
  values.impl_->own_version = std::make_shared<std::atomic<std::uint64_t>>(0);
  return values;
}

}  // namespace reelgrad
