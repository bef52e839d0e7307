#include <nanobind/stl/tuple.h>

#include "binding.h"

namespace reelgrad::python {
namespace {

using GroupOptions = std::map<std::string, double>;

optim::ParamGroup::Options by_name(const GroupOptions& options) { return {options.begin(), options.end()}; }

struct AnyOptimizer {
  AnyOptimizer(const std::string& name, const std::vector<Tensor>& params, const GroupOptions& options)
      : optimizer(optim::make_optimizer(name, params, by_name(options))) {}

  /// With the options that Python's groups hold by then.
  void step(const std::vector<GroupOptions>& options) const {
    const std::span<optim::ParamGroup> groups = optimizer->param_groups();
    for (std::size_t i = 0; i < groups.size(); ++i) {
      for (const auto& [name, value] : options.at(i)) groups[i][name] = value;
    }
    optimizer->step();
  }

  std::shared_ptr<optim::Optimizer> optimizer;
};

void bind_schedules(nb::module_& m) {
  m.def("step_lr", optim::step_lr);
  m.def("linear_lr",
        [](double base_lr, int64_t steps, double start_factor, double end_factor, int64_t total_iters) {
          return optim::linear_lr(base_lr, steps, {start_factor, end_factor, total_iters});
        });
  m.def("cosine_lr", optim::cosine_annealing_lr);
  m.def("one_cycle", [](double max_lr, int64_t steps, int64_t total_steps, double pct_start,
                        const std::string& strategy, double base_momentum, double max_momentum,
                        double div_factor, double final_div_factor, bool three_phase) {
    const auto anneal =
        static_cast<optim::AnnealStrategy>(choose("anneal_strategy", strategy, {"cos", "linear"}));
    const optim::RateAndMomentum now = optim::one_cycle(
        max_lr, steps, total_steps,
        {pct_start, anneal, true, base_momentum, max_momentum, div_factor, final_div_factor, three_phase});
    return std::pair(now.lr, now.momentum);
  });
}

void bind_plateau(nb::module_& m) {
  using Options = optim::ReduceLROnPlateauOptions;
  nb::class_<Options>(m, "Plateau")
      .def("__init__",
           [](Options* self, const std::string& mode, double factor, int64_t patience, double threshold,
              const std::string& threshold_mode, int64_t cooldown, double eps) {
             new (self) Options{.mode = static_cast<optim::PlateauMode>(choose("mode", mode, {"min", "max"})),
                                .factor = factor,
                                .patience = patience,
                                .threshold = threshold,
                                .threshold_mode = static_cast<optim::ThresholdMode>(
                                    choose("threshold_mode", threshold_mode, {"rel", "abs"})),
                                .cooldown = cooldown,
                                .eps = eps};
             self->check();
           })
      .def("observe",
           [](const Options& self, double metric, double best, int64_t bad_epochs, int64_t cooldown) {
             optim::PlateauState state = {best, bad_epochs, cooldown};
             const bool reduce = optim::reaches_plateau(state, metric, self);
             return std::tuple(reduce, state.best, state.num_bad_epochs, state.cooldown_counter);
           })
      .def("reduced", [](Options self, double lr, double min_lr) {
        self.min_lr = min_lr;
        return optim::reduced_lr(lr, self);
      });
}

}  // namespace

void bind_optim(nb::module_& m) {
  nb::class_<AnyOptimizer>(m, "Optimizer")
      .def(nb::init<const std::string&, const std::vector<Tensor>&, const GroupOptions&>())
      .def("add_group",
           [](const AnyOptimizer& self, const std::vector<Tensor>& params, const GroupOptions& options) {
             self.optimizer->add_group(params, by_name(options));
           })
      .def("step", &AnyOptimizer::step, Unlocked())
      .def("buffer_names", [](const AnyOptimizer& self) { return self.optimizer->buffer_names(); })
      .def("state_dict", [](const AnyOptimizer& self) { return self.optimizer->state_dict(); })
      .def("load_state_dict",
           [](const AnyOptimizer& self, const StateDict& state) { self.optimizer->load_state_dict(state); });
  m.def(
      "clip_grad_norm_",
      [](const std::vector<Tensor>& parameters, double max_norm, double norm_type, bool error_if_nonfinite) {
        return optim::clip_grad_norm_(parameters, max_norm, {norm_type, error_if_nonfinite});
      },
      Unlocked());
  m.def("update_averages", optim::update_averages, Unlocked());
  bind_schedules(m);
  bind_plateau(m);
}

}  // namespace reelgrad::python
