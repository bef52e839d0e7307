#include <reelgrad/optim/optimizer.h>

#include <cmath>
#include <unordered_set>

#include "core/src/check.h"
#include "core/src/op_timer.h"
#include "core/src/tensor_impl.h"
#include "optim/src/joint_loop.h"
#include "optim/src/kernels/update.h"

namespace reelgrad::optim {
namespace {

template <class Options>
auto& find_option(Options& options, std::string_view name) {
  const auto found = options.find(name);
  if (found != options.end()) return found->second;
  std::string names;
  for (const auto& option : options) names += fmt::format("{}{}", names.empty() ? "" : ", ", option.first);
  detail::fail("a parameter group has no option \"{}\"; it has {}", name, names);
}

/// One parameter's part of a step. Strided operands are stood in for by contiguous copies.
struct PendingUpdate {
  detail::UpdateRule rule;
  Tensor param, values, grad;
  std::variant<kernels::UpdateOperands<float>, kernels::UpdateOperands<double>> operands = {};
};

/// Makes the buffers that the rule needs, or converts them if the model has changed its dtype.
void bind_operands(PendingUpdate& update, std::vector<Tensor>& buffers) {
  auto* sgd = std::get_if<detail::UpdateRule::Sgd>(&update.rule.method);
  if (sgd != nullptr && !buffers[0].defined())
    sgd->dampening = 0;  // the momentum starts as the whole gradient
  detail::with_float_type(update.param.dtype(), [&]<class T>(T) {
    kernels::UpdateOperands<T> operands = {update.values.mutable_data<T>(), update.grad.data<T>(), {}};
    for (std::size_t i = 0; i < buffers.size(); ++i) {
      if (!update.rule.uses_buffer[i]) continue;
      if (!buffers[i].defined()) buffers[i] = zeros_like(update.param);
      if (buffers[i].dtype() != dtype_of<T>) buffers[i] = detail::raw_copy(buffers[i], dtype_of<T>);
      operands.buffers[i] = buffers[i].mutable_data<T>();
    }
    update.operands = operands;
  });
}

}  // namespace

double& ParamGroup::operator[](std::string_view name) { return find_option(options_, name); }
double ParamGroup::operator[](std::string_view name) const { return find_option(options_, name); }

Optimizer::Optimizer(std::string name, std::vector<std::string> buffer_names)
    : name_(std::move(name)), buffer_names_(std::move(buffer_names)) {}

void Optimizer::add_group(std::vector<Tensor> params, ParamGroup::Options options) {
  detail::check(!params.empty() || !groups_.empty(), "{}: the list of parameters is empty", name_);
  std::unordered_set<const detail::TensorImpl*> seen;
  for (const ParamGroup& group : groups_) {
    for (const Tensor& param : group.params_) seen.insert(&detail::impl(param));
  }
  for (std::size_t i = 0; i < params.size(); ++i) {
    const Tensor& param = params[i];
    detail::check_floating(name_, fmt::format("parameter {}", i), param);
    detail::check(param.is_leaf(), "{}: parameter {} {} is the result of an op, so it gets no gradient",
                  name_, i, param.shape());
    detail::check(seen.insert(&detail::impl(param)).second, "{}: parameter {} {} is listed twice", name_, i,
                  param.shape());
    for (int64_t d = 0; d < param.dim(); ++d) {
      detail::check(param.strides()[d] != 0 || param.size(d) <= 1,
                    "{}: parameter {} {} is broadcast, so its elements share memory", name_, i,
                    param.shape());
    }
  }
  ParamGroup group;
  group.states_.resize(params.size(), {.buffers = std::vector<Tensor>(buffer_names_.size())});
  group.params_ = std::move(params);
  group.options_ = std::move(options);
  check_options(group);
  groups_.push_back(std::move(group));
}

void Optimizer::check_options(const ParamGroup& group) const {
  for (const auto& [option, value] : group.options_) {
    detail::check(std::isfinite(value) && value >= 0, "{}: {} is {}, but must be finite and not negative",
                  name_, option, value);
    detail::check(!option.starts_with("beta") || value < 1, "{}: {} is {}, but must be below 1", name_,
                  option, value);
    detail::check(option != "alpha" || value <= 1, "{}: alpha is {}, but must be at most 1", name_, value);
  }
}

void Optimizer::step() {
  std::vector<PendingUpdate> updates;
  detail::JointLoop loop;
  double bytes = 0;
  for (ParamGroup& group : groups_) {
    check_options(group);
    detail::UpdateRule latest_rule = {};
    int64_t latest_step = 0;
    for (std::size_t i = 0; i < group.params_.size(); ++i) {
      const Tensor& param = group.params_[i];
      const Tensor grad = param.grad();
      if (!grad.defined()) continue;
      detail::check(grad.dtype() == param.dtype(), "{}: parameter {} {} is {}, but its gradient is {}", name_,
                    i, param.shape(), param.dtype(), grad.dtype());
      ParamGroup::State& state = group.states_[i];
      if (latest_step != state.steps + 1) latest_rule = rule(group, latest_step = state.steps + 1);
      updates.push_back({latest_rule, param, detail::packed(name_, param), detail::packed(name_, grad)});
      bind_operands(updates.back(), state.buffers);
      loop.add(param);
      const auto buffers_used =
          std::count(latest_rule.uses_buffer.begin(), latest_rule.uses_buffer.end(), true);
      bytes += static_cast<double>(3 + 2 * buffers_used) * detail::size_in_bytes(param);
    }
  }

  const detail::OpTimer timer(name_, {}, {}, {.bytes = bytes});
  loop.run([&](int64_t, int64_t index, detail::Range range) {
    const PendingUpdate& update = updates[index];
    std::visit([&](const auto& operands) { kernels::update(update.rule, operands, range); }, update.operands);
  });
  for (const PendingUpdate& update : updates) {
    if (!update.values.is_same(update.param)) detail::copy_into(update.param, update.values);
  }
  for (ParamGroup& group : groups_) {
    for (std::size_t i = 0; i < group.params_.size(); ++i) {
      if (group.params_[i].grad().defined()) ++group.states_[i].steps;
    }
  }
}

void Optimizer::zero_grad() const {
  for (const ParamGroup& group : groups_) {
    for (const Tensor& param : group.params_) param.set_grad({});
  }
}

}  // namespace reelgrad::optim
