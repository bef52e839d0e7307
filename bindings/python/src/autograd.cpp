#include <reelgrad/autograd/hooks.h>

#include <array>

#include "binding.h"

namespace reelgrad::python {
namespace {

/// Python's `with` blocks restore a mode themselves, so the guard that sets it is never ended.
template <class Guard>
void set_mode(bool enabled) {
  alignas(Guard) std::array<std::byte, sizeof(Guard)> memory;
  new (memory.data()) Guard(enabled);
}

using Tensors = std::vector<Tensor>;
using MaybeTensors = std::vector<MaybeTensor>;

struct PythonRule {
  /// From the gradients of the outputs and the saved tensors.
  std::function<MaybeTensors(const Tensors&, const MaybeTensors&)> call;
  std::size_t output_count, saved_count;

  Tensors operator()(const autograd::BackwardContext& context) const {
    Tensors gradients(output_count), kept(saved_count);
    for (std::size_t i = 0; i < output_count; ++i) gradients[i] = context.grad(i);
    for (std::size_t i = 0; i < saved_count; ++i) kept[i] = context.saved(i);
    const auto running = call;  // outlives the entry, should Python code free that
    return or_undefined(running(gradients, or_none(kept)));
  }
};

struct PythonHook {
  std::function<MaybeTensor(const Tensor&)> call;

  Tensor operator()(const Tensor& gradient) const { return or_undefined(call(gradient)); }
};

// These change only under the GIL, so they are the same throughout a collection.
bool has_had_callbacks = false;
int running_passes = 0;

/// Runs a backward pass without the GIL. Such a pass takes hold of tensors, so no callback is collected
/// meanwhile.
class UnlockedPass {
  struct Count {
    Count() { ++running_passes; }
    ~Count() { --running_passes; }
  };
  Count count_;
  nb::gil_scoped_release unlocked_;
};

std::function<void()> register_hook(const Tensor& x, const decltype(PythonHook::call)& hook) {
  has_had_callbacks = true;
  return [handle = autograd::add_hook(x, PythonHook{hook})] { handle.remove(); };
}

Tensors record_function(const std::string& name, const Tensors& inputs, const MaybeTensors& saved,
                        const Tensors& outputs, const decltype(PythonRule::call)& rule) {
  has_had_callbacks = true;
  return autograd::record({.name = name, .inputs = inputs, .saved = or_undefined(saved)}, outputs,
                          PythonRule{rule, outputs.size(), saved.size()});
}

template <class Ours>
int visit_callbacks(const auto& callbacks, visitproc visit, void* argument) {
  for (const auto* callback : callbacks) {
    const Ours* ours = callback->template target<Ours>();
    // The reference that `find` makes is dropped first, as the collector is counting them.
    PyObject* function = ours != nullptr ? nb::find(ours->call).ptr() : nullptr;
    if (const int stop = function != nullptr ? visit(function, argument) : 0) return stop;
  }
  return 0;
}

}  // namespace

int traverse_callbacks(const Tensor& tensor, visitproc visit, void* argument) {
  if (!has_had_callbacks || running_passes > 0) return 0;
  const autograd::Callbacks owned = autograd::callbacks_owned_by(tensor);
  const int stop = visit_callbacks<PythonHook>(owned.hooks, visit, argument);
  return stop != 0 ? stop : visit_callbacks<PythonRule>(owned.rules, visit, argument);
}

void bind_autograd(nb::module_& m) {
  m.def("is_grad_enabled", is_grad_enabled);
  m.def("set_grad_enabled", set_mode<GradModeGuard>);
  m.def("is_anomaly_enabled", autograd::is_anomaly_enabled);
  m.def("set_anomaly_enabled", set_mode<autograd::AnomalyGuard>);

  m.def("is_recorded", autograd::is_recorded);
  m.def("requires_grad", [](const Tensor& x) { return x.requires_grad(); });
  m.def("set_requires_grad", [](const Tensor& x, bool requires_grad) { x.requires_grad_(requires_grad); });
  m.def("get_grad", [](const Tensor& x) { return or_none(x.grad()); });
  m.def(
      "set_grad", [](const Tensor& x, const MaybeTensor& grad) { x.set_grad(or_undefined(grad)); },
      "tensor"_a, "grad"_a.none());

  m.def(
      "backward",
      [](const Tensor& x, const MaybeTensor& gradient, bool retain_graph, bool create_graph) {
        x.backward(or_undefined(gradient), {.retain_graph = retain_graph, .create_graph = create_graph});
      },
      "tensor"_a, "gradient"_a.none(), "retain_graph"_a, "create_graph"_a, nb::call_guard<UnlockedPass>());
  m.def(
      "grad",
      [](const Tensors& outputs, const Tensors& inputs, const MaybeTensors& grad_outputs, bool retain_graph,
         bool create_graph, bool allow_unused) {
        return or_none(autograd::grad(
            outputs, inputs, {or_undefined(grad_outputs), retain_graph, create_graph, allow_unused}));
      },
      nb::call_guard<UnlockedPass>());
  m.def("register_hook", register_hook);
  m.def("record", record_function);
  m.def(
      "gradcheck",
      [](const autograd::MultiOutputFunction& function, const Tensors& inputs, bool second_order,
         std::optional<double> eps, std::optional<double> atol, double rtol, bool raise_exception,
         bool fast_mode) {
        const autograd::GradcheckOptions options = {eps, atol, rtol, raise_exception, fast_mode};
        return second_order ? autograd::gradgradcheck(function, inputs, options)
                            : autograd::gradcheck(function, inputs, options);
      },
      "function"_a, "inputs"_a, "second_order"_a, "eps"_a.none(), "atol"_a.none(), "rtol"_a,
      "raise_exception"_a, "fast_mode"_a, nb::call_guard<UnlockedPass>());
}

}  // namespace reelgrad::python
