#include <reelgrad/optim/algorithms.h>

#include <algorithm>
#include <limits>

#include "core/src/check.h"
#include "core/src/op_timer.h"
#include "core/src/tensor_impl.h"
#include "optim/src/joint_loop.h"
#include "optim/src/kernels/update.h"

namespace reelgrad::detail {
namespace {

/// One parameter's part of a step. Strided operands are stood in for by contiguous copies.
struct BoundUpdate {
  UpdateRule rule;
  Tensor values, grad;
  std::variant<kernels::UpdateOperands<float>, kernels::UpdateOperands<double>> operands = {};
};

BoundUpdate bind_operands(std::string_view name, const optim::ParamUpdate& update, const UpdateRule& rule) {
  BoundUpdate bound = {rule, packed(name, update.param()), packed(name, update.param().grad())};
  auto* sgd = std::get_if<UpdateRule::Sgd>(&bound.rule.method);
  if (sgd != nullptr && !update.has_buffer(0)) sgd->dampening = 0;  // the momentum starts as the gradient
  with_float_type(bound.values.dtype(), [&]<class T>(T) {
    kernels::UpdateOperands<T> operands = {writable<T>(bound.values), bound.grad.data<T>(), {}};
    for (std::size_t i = 0; i < UpdateRule::max_buffers; ++i) {
      if (rule.uses_buffer[i]) operands.buffers[i] = writable<T>(update.buffer(i));
    }
    bound.operands = operands;
  });
  return bound;
}

/// One parallel loop over parameters that share no memory.
void update_together(std::string_view name, std::span<const optim::ParamUpdate> updates,
                     std::span<const UpdateRule> rules) {
  std::vector<BoundUpdate> bound;
  bound.reserve(updates.size());
  JointLoop loop;
  double bytes = 0;
  for (std::size_t i = 0; i < updates.size(); ++i) {
    bound.push_back(bind_operands(name, updates[i], rules[i]));
    loop.add(updates[i].param());
    const auto buffers_used = std::count(rules[i].uses_buffer.begin(), rules[i].uses_buffer.end(), true);
    bytes += static_cast<double>(3 + 2 * buffers_used) * size_in_bytes(updates[i].param());
  }

  const OpTimer timer(name, Tensor(), {}, {.bytes = bytes});
  loop.run([&](int64_t, int64_t index, Range range) {
    const BoundUpdate& update = bound[index];
    std::visit([&](const auto& operands) { kernels::update(update.rule, operands, range); }, update.operands);
  });
  for (std::size_t i = 0; i < updates.size(); ++i) {
    if (!bound[i].values.is_same(updates[i].param())) copy_into(updates[i].param(), bound[i].values);
  }
}

}  // namespace

void FusedOptimizer::add_given(std::vector<Tensor> params,
                               const std::map<std::string, optim::Option>& options) {
  optim::ParamGroup::Options taken;
  for (const auto& [name, option] : options) {
    if (option.given || param_groups().empty()) taken[name] = option;
  }
  add_group(std::move(params), taken);
}

void FusedOptimizer::check_option(std::string_view option, double value) const {
  Optimizer::check_option(option, value);
  check(!option.starts_with("beta") || value < 1, "{}: {} is {}, but must be below 1", name(), option, value);
  check((option != "alpha" && option != "rho") || value <= 1, "{}: {} is {}, but must be at most 1", name(),
        option, value);
}

void FusedOptimizer::update(std::span<const optim::ParamUpdate> updates) {
  std::vector<UpdateRule> rules;
  std::vector<Tensor> params;
  rules.reserve(updates.size());
  params.reserve(updates.size());
  for (std::size_t i = 0; i < updates.size(); ++i) {
    const optim::ParamUpdate& update = updates[i];
    const bool as_before =
        i > 0 && &update.group() == &updates[i - 1].group() && update.step() == updates[i - 1].step();
    rules.push_back(as_before ? rules.back() : rule(update.group(), update.step()));
    params.push_back(update.param());
    if (update.param().dtype() == float32 && rules.back().step_size > std::numeric_limits<float>::max())
      fail<DivergenceError>("{}: a step with lr {} overflows float32", name(), update.group()["lr"]);
  }
  if (!find_shared_memory(params)) return update_together(name(), updates, rules);
  for (std::size_t i = 0; i < updates.size(); ++i)
    update_together(name(), updates.subspan(i, 1), {&rules[i], 1});
}

}  // namespace reelgrad::detail
