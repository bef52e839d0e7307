#include "ops/src/view/view_history.h"

#include "autograd/src/hooks.h"
#include "ops/src/rule.h"

namespace reelgrad::detail {
namespace {

/// Undefined unless `view` is one, and its base has not been given other memory since.
Tensor base_of(const Tensor& view) {
  const TensorImpl& self = impl(view);
  return self.base && self.base->storage == self.storage ? TensorAccess::wrap(self.base) : Tensor();
}

/// Where the elements of a view lie in its base. The three ops are linear and each other's gradients.
class Region {
 public:
  Region(const Tensor& view, const Tensor& base)
      : base_shape_(base.shape()),
        base_strides_(base.strides()),
        shape_(view.shape()),
        strides_(view.strides()),
        offset_((impl(view).offset - impl(base).offset) / element_size(view.dtype())) {}

  /// The region of `whole`.
  Tensor take(const Tensor& whole) const {
    const Tensor laid_out = whole.strides() == base_strides_ ? whole : lay_out(whole);
    return autograd::record(
        {.name = "take_region", .inputs = {whole}}, raw_copy(raw_view(laid_out, shape_, strides_, offset_)),
        [*this](const BackwardContext& context) -> Gradients { return {place(context.grad())}; });
  }

  /// Zeros, with `part` added to the region.
  Tensor place(const Tensor& part) const {
    Region distinct = *this;  // without the repeats of a broadcast view
    for (int64_t d = 0; d < shape_.size(); ++d) {
      if (strides_[d] == 0) distinct.shape_[d] = std::min<int64_t>(shape_[d], 1);
    }
    return distinct.overwrite(zeros({}, {.dtype = part.dtype()}).expand(base_shape_),
                              sum_to(part, distinct.shape_));
  }

  /// `whole`, with `part` in the region.
  Tensor overwrite(const Tensor& whole, const Tensor& part) const {
    const Tensor result = lay_out(whole);
    copy_into(raw_view(result, shape_, strides_, offset_), part);
    return record_overwrite(whole, part, result);
  }

  Tensor record_overwrite(const Tensor& whole, const Tensor& part, const Tensor& result) const {
    return autograd::record({.name = "overwrite_region", .inputs = {whole, part}}, result,
                            [*this](const BackwardContext& context) { return overwrite_rule(context); });
  }

 private:
  Gradients overwrite_rule(const BackwardContext& context) const {
    // A loop that fills a tensor row by row costs only its rows here, as each step reuses the gradient.
    const Tensor spare = context.grad().strides() == base_strides_ ? reusable_gradient(context) : Tensor();
    const Tensor &g = context.grad(), zero = zeros({}, {.dtype = g.dtype()});
    Gradients gradients = {{}, context.needs_grad(1) ? take(g) : Tensor()};
    if (!context.needs_grad(0)) return gradients;
    if (spare.defined()) copy_into(raw_view(spare, shape_, strides_, offset_), zero);
    gradients[0] = spare.defined() ? spare : overwrite(g, zero.expand(shape_));
    return gradients;
  }

  /// A copy with the strides of the base.
  Tensor lay_out(const Tensor& whole) const {
    int64_t extent = base_shape_.numel() > 0 ? 1 : 0;
    for (int64_t d = 0; d < base_shape_.size() && extent > 0; ++d)
      extent += (base_shape_[d] - 1) * base_strides_[d];
    Tensor copy = raw_view(empty({extent}, {.dtype = whole.dtype()}), base_shape_, base_strides_);
    copy_into(copy, whole);
    return copy;
  }

  Shape base_shape_, base_strides_, shape_, strides_;
  int64_t offset_;
};

void take_history_from(const Tensor& base, const Tensor& view) {
  const auto rule = [region = Region(view, base)](const BackwardContext& context) -> Gradients {
    return {region.place(context.grad())};
  };
  set_history(view, {make_entry({.name = "view", .inputs = {base}}, {&view, 1}, as_rule(rule)), 0, {}});
}

/// Whether a hook waits on the view, or on one that it was taken through.
bool has_hooks_above(const Tensor& base, const Tensor& view) {
  for (Edge edge = edge_of(view); edge.entry && edge.entry != impl(base).producer;) {
    const auto& hooks = edge.entry->outputs[edge.output_index].hooks;
    if (hooks && !hooks->empty()) return true;
    edge = Edge(edge.entry->inputs[0]);
  }
  return false;
}

}  // namespace

Tensor record_view(const autograd::Op& op, const Tensor& view, autograd::GradientRule rule) {
  const Tensor& input = op.inputs[0];
  Tensor output = autograd::record(op, view, std::move(rule));
  TensorImpl& self = impl(output);
  self.is_untracked_view = !is_grad_enabled() || impl(input).is_untracked_view;
  if (is_grad_enabled() && is_floating_point(input.dtype())) {
    const Tensor base = base_of(input);
    self.base = TensorAccess::handle(base.defined() ? base : input);
    self.changes_followed = self.base->changes();
  }
  return output;
}

void follow_base(const Tensor& view) {
  static std::recursive_mutex mutex;  // threads may share a view that they only read
  const std::lock_guard lock(mutex);
  TensorImpl& self = impl(view);
  const std::uint64_t changes = self.base->changes();
  if (self.changes_followed == changes) return;
  if (const Tensor base = base_of(view); base.defined() && (base.requires_grad() || self.producer))
    take_history_from(base, view);
  std::atomic_ref(self.changes_followed) = changes;
}

void begin_recorded_change(const Tensor& target) {
  const Tensor base = base_of(target), owner = base.defined() ? base : target;
  check<AutogradError>(
      !(owner.requires_grad() || target.requires_grad()) || !owner.is_leaf(),
      "tensor {} is {}a leaf that requires a gradient, so it can only be changed in place under "
      "no_grad",
      target.shape(), base.defined() ? "a view of " : "");
  check<AutogradError>(
      !impl(target).is_untracked_view,
      "tensor {} is a view that was made under no_grad or by a custom function, so an in-place "
      "change of it would be lost to the gradient; clone it first",
      target.shape());
  check_elements_distinct("an in-place op", owner);
  // As in PyTorch, the gradient of the old values goes straight to the base.
  if (base.defined() && has_hooks_above(base, target)) take_history_from(base, target);
}

void record_change(const Tensor& target, const Tensor& result) {
  const Tensor base = base_of(target);
  if (base.defined()) {
    const autograd::AnomalyGuard unchecked(false);  // the rest of the base is not this op's doing
    set_history(base, edge_of(Region(target, base).record_overwrite(base, result, without_history(base))));
  } else {
    impl(target).base = nullptr;
    set_history(target, edge_of(result));
  }
  ++impl(base.defined() ? base : target).recorded_changes;
  if (base.defined() && target.retains_grad()) follow_base(target);
}

}  // namespace reelgrad::detail
