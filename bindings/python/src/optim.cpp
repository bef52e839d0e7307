#include "binding.h"

namespace reelgrad::python {
namespace {

using GroupOptions = std::map<std::string, double>;

/// Starts with default options, which `set_options` replaces.
struct AnyOptimizer {
  template <class Algorithm>
  static AnyOptimizer of(const std::vector<Tensor>& params) {
    auto algorithm = std::make_shared<Algorithm>(params);
    return {algorithm,
            [algorithm](const std::vector<Tensor>& more) { algorithm->add_param_group(more, {}); }};
  }

  void set_options(const std::vector<GroupOptions>& options) const {
    const std::span<optim::ParamGroup> groups = optimizer->param_groups();
    if (options.size() != groups.size())
      throw ArgumentError("parameter groups can only be added with add_param_group");
    for (std::size_t i = 0; i < groups.size(); ++i) {
      for (const auto& [name, value] : options[i]) groups[i][name] = value;
    }
  }

  std::shared_ptr<optim::Optimizer> optimizer;
  std::function<void(const std::vector<Tensor>&)> add_group;
};

/// The rate and momentum after `steps` steps of a schedule that starts from `base_lr`.
template <class Schedule, class... Arguments>
std::pair<double, double> scheduled(double base_lr, int64_t steps, const Arguments&... arguments) {
  optim::SGD probe({empty({})}, {.lr = base_lr});
  Schedule(probe, arguments...).seek(steps);
  return {probe.param_groups()[0]["lr"], probe.param_groups()[0]["momentum"]};
}

void bind_schedules(nb::module_& m) {
  m.def("step_lr", [](double base_lr, int64_t steps, int64_t step_size, double gamma) {
    return scheduled<optim::StepLR>(base_lr, steps, step_size, gamma).first;
  });
  m.def("linear_lr",
        [](double base_lr, int64_t steps, double start_factor, double end_factor, int64_t total_iters) {
          return scheduled<optim::LinearLR>(base_lr, steps,
                                            optim::LinearLROptions{start_factor, end_factor, total_iters})
              .first;
        });
  m.def("cosine_lr", [](double base_lr, int64_t steps, int64_t t_max, double eta_min) {
    return scheduled<optim::CosineAnnealingLR>(base_lr, steps, t_max, eta_min).first;
  });
  m.def("one_cycle", [](double max_lr, int64_t steps, int64_t total_steps, double pct_start,
                        const std::string& strategy, double base_momentum, double max_momentum,
                        double div_factor, double final_div_factor, bool three_phase) {
    const auto anneal =
        static_cast<optim::AnnealStrategy>(choose("anneal_strategy", strategy, {"cos", "linear"}));
    return scheduled<optim::OneCycleLR>(
        max_lr, steps, max_lr, total_steps,
        optim::OneCycleLROptions{pct_start, anneal, true, base_momentum, max_momentum, div_factor,
                                 final_div_factor, three_phase});
  });
}

}  // namespace

void bind_optim(nb::module_& m) {
  nb::class_<AnyOptimizer>(m, "Optimizer")
      .def("add_group",
           [](const AnyOptimizer& self, const std::vector<Tensor>& params) { self.add_group(params); })
      .def("set_options", &AnyOptimizer::set_options)
      .def(
          "step", [](const AnyOptimizer& self) { self.optimizer->step(); }, Unlocked())
      .def("state_dict", [](const AnyOptimizer& self) { return self.optimizer->state_dict(); })
      .def("load_state_dict",
           [](const AnyOptimizer& self, const StateDict& state) { self.optimizer->load_state_dict(state); });
  m.def("sgd", AnyOptimizer::of<optim::SGD>);
  m.def("adam", AnyOptimizer::of<optim::Adam>);
  m.def("adamw", AnyOptimizer::of<optim::AdamW>);
  m.def("rmsprop", AnyOptimizer::of<optim::RMSprop>);
  m.def(
      "clip_grad_norm_",
      [](const std::vector<Tensor>& parameters, double max_norm, double norm_type, bool error_if_nonfinite) {
        return optim::clip_grad_norm_(parameters, max_norm, {norm_type, error_if_nonfinite});
      },
      Unlocked());
  bind_schedules(m);
}

}  // namespace reelgrad::python
