// An in-place op runs as its ordinary form on a stand-in for the target. Then the target takes the result's
// values and history.

#include <reelgrad/ops/in_place.h>

#include <algorithm>

#include "autograd/src/trace.h"
#include "core/src/op_timer.h"
#include "ops/src/pointwise/elementwise.h"
#include "ops/src/view/view_history.h"

namespace reelgrad {
namespace detail {
namespace {

/// The values and history of `target`, in a storage of their own, so that what an op saves of them can
/// outlast the change. It borrows the target's memory or shares its pending value.
Tensor stand_in_for(const Tensor& target) {
  if (!target.is_contiguous() || Trace::current() != nullptr) return target.clone();
  const std::shared_ptr<Storage>& original = impl(target).storage;
  auto storage = std::make_shared<Storage>();
  if (auto value = pending_value_of(target)) {
    defer(storage, std::move(value));
  } else {
    storage->data = const_cast<void*>(target.data_ptr());
    storage->owner = original;
    storage->is_lent = true;
  }
  Tensor old = make_tensor(std::move(storage), 0, target.dtype(), target.shape(), target.strides());
  if (!autograd::is_recorded(target)) return old;
  const Edge edge = edge_of(target);
  return as_output(old, edge.entry, edge.output_index);
}

/// Gives a stand-in memory of its own if more than `expected` tensors still use it.
void end_loan(const Tensor& old, long expected) {
  const std::shared_ptr<Storage>& storage = impl(old).storage;
  if (!storage->is_lent || (storage.use_count() <= expected && TensorAccess::handle(old).use_count() == 1))
    return;
  const Tensor copy = raw_copy(old);
  storage->data = impl(copy).storage->data;
  storage->buffer = std::move(impl(copy).storage->buffer);
  storage->owner = nullptr;
  storage->is_lent = false;
}

/// Where the op that made `result` has saved it, if it has.
std::vector<SavedTensor*> saved_copies_of(const Tensor& result) {
  std::vector<SavedTensor*> copies;
  if (result.is_leaf()) return copies;
  for (SavedTensor& saved : impl(result).producer->saved) {
    if (saved.is_own_output && saved.edge.output_index == impl(result).output_index) copies.push_back(&saved);
  }
  return copies;
}

/// `result_users` tensors that are about to go use the storage of `result`.
void move_values(const Tensor& target, const Tensor& old, const Tensor& result, long result_users) {
  const std::shared_ptr<Storage>&to = impl(target).storage, &from = impl(result).storage;
  release_dependents(*to);
  const auto value = pending_value_of(result);
  const auto operands = value ? value->operands() : std::vector<Tensor>();
  if (value && pending_value_of(target)) {
    defer(to, value);
    count_change(target);
  } else if (value && value->is_elementwise() && target.is_contiguous() && from.use_count() == result_users) {
    end_loan(old, 1 + std::count_if(operands.begin(), operands.end(), [&](const Tensor& operand) {
                    return operand.defined() && impl(operand).storage == impl(old).storage;
                  }));
    value->write(writable<float>(target), false);
  } else {
    settle(*from);
    end_loan(old, 1);
    const OpTimer timer("in-place copy", target, {}, {.bytes = 2 * size_in_bytes(target)});
    if (!pending_value_of(target)) return copy_into(target, result);
    settle_with(*to, [&](const PendingValue&, float* memory) {
      copy_into(from_blob(memory, target.shape()), result);
    });
    count_change(target);
  }
}

}  // namespace
}  // namespace detail

Tensor autograd::apply_in_place(const Tensor& target, const std::function<Tensor(const Tensor& old)>& op) {
  if (is_recorded(target)) detail::begin_recorded_change(target);
  detail::check_elements_distinct("an in-place op", target);
  const std::uint64_t entries_before = detail::entries_made();
  const Tensor old = detail::stand_in_for(target);
  Tensor result = op(old);
  detail::check(result.shape() == target.shape() && detail::can_hold(target.dtype(), result.dtype()),
                "the result of an in-place op is {} {}, which a {} {} tensor cannot hold", result.dtype(),
                result.shape(), target.dtype(), target.shape());
  if (result.is_same(old)) return target;
  result = result.to(target.dtype());

  const bool recorded = is_recorded(target) || is_recorded(result);
  const bool has_own_entry = !result.is_leaf() && detail::impl(result).producer->sequence > entries_before;
  if (detail::Trace::current() != nullptr || (recorded && !has_own_entry)) {
    detail::end_loan(old, 1);
    return target.copy_(result);
  }
  if (recorded) detail::begin_recorded_change(target);
  const auto saved_results = recorded ? detail::saved_copies_of(result) : std::vector<detail::SavedTensor*>();
  detail::move_values(target, old, result, 1 + std::ssize(saved_results));
  for (detail::SavedTensor* saved : saved_results) {
    saved->values = detail::without_history(target);
    saved->version = target.version();
  }
  if (recorded) detail::record_change(target, result);
  return target;
}

Tensor Tensor::copy_(const Tensor& source) const {
  Tensor result;
  if (is_floating_point(dtype()) && (autograd::is_recorded(*this) || autograd::is_recorded(source))) {
    detail::begin_recorded_change(*this);
    detail::broadcast_strides("copy_", source, shape());
    const Tensor values = source.to(dtype()).expand(shape());
    result = autograd::record(
        {.name = "overwrite", .inputs = {*this, values}}, detail::without_history(values),
        [](const autograd::BackwardContext& context) -> autograd::Gradients {
          return {context.needs_grad(0) ? zeros_like(context.grad()) : Tensor(), context.grad()};
        });
  }
  detail::Trace* trace = detail::Trace::current();
  const Tensor before = trace != nullptr ? detail::raw_copy(*this) : Tensor();
  detail::copy_into(*this, source);
  if (result.defined()) detail::record_change(*this, result);
  if (trace != nullptr) {
    trace->ops.push_back({{.name = "copy_", .inputs = {*this, source}}, {}, {}});
    trace->overwritten.emplace_back(*this, before);
  }
  return *this;
}

Tensor Tensor::fill_(double value) const { return copy_(full({}, value, {.dtype = dtype()})); }

}  // namespace reelgrad
