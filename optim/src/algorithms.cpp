#include <reelgrad/optim/algorithms.h>

#include <cmath>

#include "core/src/check.h"
#include "optim/src/kernels/update.h"

namespace reelgrad::optim {
namespace {

using detail::UpdateRule;

double grad_scale(const ParamGroup& group) { return group["maximize"] != 0 ? -1 : 1; }

template <class Options>
std::map<std::string, Option> adam_options(const Options& options) {
  return {{"lr", options.lr},
          {"beta1", options.betas[0]},
          {"beta2", options.betas[1]},
          {"eps", options.eps},
          {"amsgrad", options.amsgrad},
          {"weight_decay", options.weight_decay},
          {"maximize", options.maximize}};
}

std::vector<std::string> adam_buffers() { return {"exp_avg", "exp_avg_sq", "max_exp_avg_sq"}; }

UpdateRule adam_rule(const ParamGroup& group, int64_t step, bool decoupled_decay) {
  const double lr = group["lr"], beta1 = group["beta1"], beta2 = group["beta2"],
               decay = group["weight_decay"];
  return {.method = UpdateRule::Adam{.beta1 = beta1,
                                     .beta2 = beta2,
                                     .eps = group["eps"],
                                     .root_correction = 1 / std::sqrt(1 - std::pow(beta2, step)),
                                     .shrink = decoupled_decay ? 1 - lr * decay : 1},
          .uses_buffer = {true, true, group["amsgrad"] != 0},
          .step_size = lr / (1 - std::pow(beta1, step)),
          .grad_scale = grad_scale(group),
          .weight_decay = decoupled_decay ? 0 : decay};
}

}  // namespace

SGD::SGD(std::vector<Tensor> params, const SGDOptions& options) : FusedOptimizer("SGD", {"momentum_buffer"}) {
  add_param_group(std::move(params), options);
}

void SGD::add_param_group(std::vector<Tensor> params, const SGDOptions& options) {
  add_given(std::move(params), {{"lr", options.lr},
                                {"momentum", options.momentum},
                                {"dampening", options.dampening},
                                {"weight_decay", options.weight_decay},
                                {"nesterov", options.nesterov},
                                {"maximize", options.maximize}});
}

void SGD::check_combination(const ParamGroup& group) const {
  detail::check(group["nesterov"] == 0 || (group["momentum"] > 0 && group["dampening"] == 0),
                "SGD: nesterov needs momentum and no dampening, but momentum is {} and dampening is {}",
                group["momentum"], group["dampening"]);
}

UpdateRule SGD::rule(const ParamGroup& group, int64_t /*step*/) const {
  return {.method = UpdateRule::Sgd{.momentum = group["momentum"],
                                    .dampening = group["dampening"],
                                    .nesterov = group["nesterov"] != 0},
          .uses_buffer = {group["momentum"] != 0},
          .step_size = group["lr"],
          .grad_scale = grad_scale(group),
          .weight_decay = group["weight_decay"]};
}

Adam::Adam(std::vector<Tensor> params, const AdamOptions& options) : FusedOptimizer("Adam", adam_buffers()) {
  add_param_group(std::move(params), options);
}

void Adam::add_param_group(std::vector<Tensor> params, const AdamOptions& options) {
  auto named = adam_options(options);
  named.emplace("decoupled_weight_decay", options.decoupled_weight_decay);
  add_given(std::move(params), named);
}

UpdateRule Adam::rule(const ParamGroup& group, int64_t step) const {
  return adam_rule(group, step, group["decoupled_weight_decay"] != 0);
}

AdamW::AdamW(std::vector<Tensor> params, const AdamWOptions& options)
    : FusedOptimizer("AdamW", adam_buffers()) {
  add_param_group(std::move(params), options);
}

void AdamW::add_param_group(std::vector<Tensor> params, const AdamWOptions& options) {
  add_given(std::move(params), adam_options(options));
}

UpdateRule AdamW::rule(const ParamGroup& group, int64_t step) const { return adam_rule(group, step, true); }

RMSprop::RMSprop(std::vector<Tensor> params, const RMSpropOptions& options)
    : FusedOptimizer("RMSprop", {"square_avg", "momentum_buffer", "grad_avg"}) {
  add_param_group(std::move(params), options);
}

void RMSprop::add_param_group(std::vector<Tensor> params, const RMSpropOptions& options) {
  add_given(std::move(params), {{"lr", options.lr},
                                {"alpha", options.alpha},
                                {"eps", options.eps},
                                {"weight_decay", options.weight_decay},
                                {"momentum", options.momentum},
                                {"centered", options.centered},
                                {"maximize", options.maximize}});
}

UpdateRule RMSprop::rule(const ParamGroup& group, int64_t /*step*/) const {
  return {
      .method =
          UpdateRule::RmsProp{.alpha = group["alpha"], .eps = group["eps"], .momentum = group["momentum"]},
      .uses_buffer = {true, group["momentum"] != 0, group["centered"] != 0},
      .step_size = group["lr"],
      .grad_scale = grad_scale(group),
      .weight_decay = group["weight_decay"]};
}

Adadelta::Adadelta(std::vector<Tensor> params, const AdadeltaOptions& options)
    : FusedOptimizer("Adadelta", {"square_avg", "acc_delta"}) {
  add_param_group(std::move(params), options);
}

void Adadelta::add_param_group(std::vector<Tensor> params, const AdadeltaOptions& options) {
  add_given(std::move(params), {{"lr", options.lr},
                                {"rho", options.rho},
                                {"eps", options.eps},
                                {"weight_decay", options.weight_decay},
                                {"maximize", options.maximize}});
}

UpdateRule Adadelta::rule(const ParamGroup& group, int64_t /*step*/) const {
  return {.method = UpdateRule::Adadelta{.rho = group["rho"], .eps = group["eps"]},
          .uses_buffer = {true, true},
          .step_size = group["lr"],
          .grad_scale = grad_scale(group),
          .weight_decay = group["weight_decay"]};
}

std::unique_ptr<Optimizer> make_optimizer(std::string_view name, std::vector<Tensor> params,
                                          const ParamGroup::Options& options) {
  std::unique_ptr<Optimizer> optimizer;
  if (name == "sgd") {
    optimizer = std::make_unique<SGD>(std::move(params));
  } else if (name == "adam") {
    optimizer = std::make_unique<Adam>(std::move(params));
  } else if (name == "adamw") {
    optimizer = std::make_unique<AdamW>(std::move(params));
  } else if (name == "rmsprop") {
    optimizer = std::make_unique<RMSprop>(std::move(params));
  } else if (name == "adadelta") {
    optimizer = std::make_unique<Adadelta>(std::move(params));
  } else {
    detail::fail("there is no optimiser \"{}\"; choose from sgd, adam, adamw, rmsprop, adadelta", name);
  }
  optimizer->set_options(options);
  return optimizer;
}

}  // namespace reelgrad::optim
