#include <nanobind/stl/tuple.h>

#include <cmath>

#include "binding.h"

namespace reelgrad::python {
namespace {

using Groups = std::vector<std::pair<std::vector<Tensor>, optim::ParamGroup::Options>>;

std::unique_ptr<optim::Optimizer> optimizer_of(const std::string& name, const Groups& groups) {
  auto optimizer = optim::make_optimizer(name, groups.at(0).first, groups[0].second);
  for (std::size_t g = 1; g < groups.size(); ++g) optimizer->add_group(groups[g].first, groups[g].second);
  return optimizer;
}

/// Undefined if `state` has no such entry, or None.
Tensor entry_of(const nb::dict& state, const std::string& name) {
  MaybeTensor tensor;
  if (state.contains(name) && !nb::try_cast(state[name.c_str()], tensor))
    throw ArgumentError("an optimiser's \"" + name + "\" must be a tensor");
  return or_undefined(tensor);
}

/// `states` has PyTorch's dictionary for each parameter, which is read before the step and filled after it.
void optimizer_step(const std::string& name, const Groups& groups, const std::vector<nb::dict>& states) {
  const std::unique_ptr<optim::Optimizer> optimizer = optimizer_of(name, groups);
  const std::vector<std::string>& buffers = optimizer->buffer_names();
  const bool counts_steps = name != "sgd";
  std::vector<std::pair<nb::dict, optim::ParamState*>> updated;
  std::size_t next = 0;
  for (optim::ParamGroup& group : optimizer->param_groups()) {
    for (std::size_t i = 0; i < group.params().size(); ++i, ++next) {
      if (group.params()[i].grad().defined()) updated.emplace_back(states.at(next), &group.states()[i]);
    }
  }
  for (const auto& [given, held] : updated) {
    const Tensor count = entry_of(given, "step");
    const double steps = count.defined() ? count.item() : 0;
    const bool is_count = steps >= 0 && steps < 0x1p53 && steps == std::floor(steps);
    if (!is_count)
      throw ArgumentError("an optimiser's \"step\" is " + std::to_string(steps) + ", but must be a count");
    held->steps = static_cast<int64_t>(steps);
    for (std::size_t b = 0; b < buffers.size(); ++b) held->buffers[b] = entry_of(given, buffers[b]);
  }
  {
    const nb::gil_scoped_release unlocked;
    optimizer->step();
  }
  for (const auto& [given, held] : updated) {
    if (counts_steps && !entry_of(given, "step").defined()) given["step"] = zeros({});
    if (counts_steps) entry_of(given, "step").fill_(static_cast<double>(held->steps));
    for (std::size_t b = 0; b < buffers.size(); ++b) {
      if (held->buffers[b].defined() && !held->buffers[b].is_same(entry_of(given, buffers[b])))
        given[buffers[b].c_str()] = held->buffers[b];
    }
  }
}

void bind_schedules(nb::module_& m) {
  m.def("step_recurrence", optim::recurrences::step);
  m.def("multi_step_recurrence", optim::recurrences::multi_step);
  m.def("linear_recurrence", [](double start_factor, double end_factor, int64_t total_iters) {
    return optim::recurrences::linear({start_factor, end_factor, total_iters});
  });
  m.def("constant_recurrence", optim::recurrences::constant);
  m.def("polynomial_recurrence", optim::recurrences::polynomial);
  m.def("cosine_recurrence", optim::recurrences::cosine_annealing);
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
  m.def("check_optimizer", [](const std::string& name, const Groups& groups) { optimizer_of(name, groups); });
  m.def("optimizer_step", optimizer_step,
        nb::sig(
            "def optimizer_step(name: str, groups: list[typing.Any], states: list[typing.Any], /) -> None"));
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
