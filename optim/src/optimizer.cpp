#include <reelgrad/autograd/grad_mode.h>
#include <reelgrad/optim/optimizer.h>

#include <cmath>
#include <unordered_set>

#include "core/src/check.h"
#include "core/src/tensor_impl.h"

namespace reelgrad::optim {
namespace {

constexpr std::size_t buffer_limit = 32;  // a saved state has a bit for each in one number

template <class Options>
auto& find_option(Options& options, std::string_view name) {
  const auto found = options.find(name);
  if (found != options.end()) return found->second;
  std::string names;
  for (const auto& option : options) names += fmt::format("{}{}", names.empty() ? "" : ", ", option.first);
  detail::fail("a parameter group has no option \"{}\"; it has {}", name, names);
}

}  // namespace

double& ParamGroup::operator[](std::string_view name) { return find_option(options_, name); }
double ParamGroup::operator[](std::string_view name) const { return find_option(options_, name); }

bool ParamUpdate::has_buffer(std::size_t index) const {
  detail::check(index < state_->buffers.size(), "there is no buffer {}, as the optimiser has named {}", index,
                state_->buffers.size());
  return state_->buffers[index].defined();
}

const Tensor& ParamUpdate::buffer(std::size_t index) const {
  if (!has_buffer(index)) state_->buffers[index] = zeros(param_->shape(), {.dtype = param_->dtype()});
  Tensor& buffer = state_->buffers[index];
  detail::check(buffer.shape() == param_->shape(),
                "a parameter has become {}, but its optimiser's state is {}", param_->shape(),
                buffer.shape());
  if (buffer.dtype() != param_->dtype() || !buffer.is_contiguous())
    buffer = detail::raw_copy(buffer, param_->dtype());
  return buffer;
}

Optimizer::Optimizer(std::string name, std::vector<std::string> buffer_names)
    : name_(std::move(name)), buffer_names_(std::move(buffer_names)) {
  detail::check(buffer_names_.size() <= buffer_limit, "{}: there are {} buffers, but the limit is {}", name_,
                buffer_names_.size(), buffer_limit);
  std::unordered_set<std::string_view> taken = {"step", "buffers"};  // the other keys of a saved state
  for (const std::string& buffer : buffer_names_)
    detail::check(taken.insert(buffer).second, "{}: the buffer's name \"{}\" is taken", name_, buffer);
}

void Optimizer::add_group(std::vector<Tensor> params, const ParamGroup::Options& options) {
  detail::check(!options.contains("size") && !options.contains("initial_lr"),
                "{}: an option cannot be called size or initial_lr", name_);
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
  if (groups_.empty()) defaults_ = options;
  ParamGroup group = with_changes(defaults_, options);
  group.states_.resize(params.size(), {.buffers = std::vector<Tensor>(buffer_names_.size())});
  group.params_ = std::move(params);
  groups_.push_back(std::move(group));
}

ParamGroup Optimizer::with_changes(const ParamGroup::Options& base,
                                   const ParamGroup::Options& changes) const {
  ParamGroup group;
  group.options_ = base;
  for (const auto& [option, value] : changes) group[option] = value;
  check_each_option(group);
  check_combination(group);
  return group;
}

void Optimizer::set_options(const ParamGroup::Options& options) {
  for (const ParamGroup& group : groups_) with_changes(group.options_, options);
  for (const auto& [option, value] : options) {
    find_option(defaults_, option) = value;
    for (ParamGroup& group : groups_) group[option] = value;
  }
}

void Optimizer::check_option(std::string_view option, double value) const {
  detail::check(std::isfinite(value) && value >= 0, "{}: {} is {}, but must be finite and not negative",
                name_, option, value);
}

void Optimizer::check_each_option(const ParamGroup& group) const {
  for (const auto& [option, value] : group.options_) check_option(option, value);
}

void Optimizer::step() {
  detail::check(!groups_.empty(), "step: this optimiser has no parameters, or has been moved from");
  std::vector<ParamUpdate> updates;
  for (ParamGroup& group : groups_) {
    check_each_option(group);
    for (std::size_t i = 0; i < group.params_.size(); ++i) {
      const Tensor& param = group.params_[i];
      const Tensor grad = param.grad();
      if (!grad.defined()) continue;
      detail::check(grad.dtype() == param.dtype() && grad.shape() == param.shape(),
                    "{}: parameter {} {} is {}, but its gradient is {} {}", name_, i, param.shape(),
                    param.dtype(), grad.dtype(), grad.shape());
      updates.push_back({param, group, group.states_[i]});
    }
  }
  const auto unrecorded = no_grad();
  update(updates);
  for (const ParamUpdate& done : updates) ++done.state_->steps;
}

void Optimizer::zero_grad() const {
  for (const ParamGroup& group : groups_) {
    for (const Tensor& param : group.params_) param.set_grad({});
  }
}

}  // namespace reelgrad::optim
