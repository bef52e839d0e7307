#include <reelgrad/optim/average.h>

#include "core/src/check.h"
#include "core/src/op_timer.h"
#include "core/src/tensor_impl.h"
#include "optim/src/joint_loop.h"
#include "optim/src/kernels/update.h"

namespace reelgrad::optim {
namespace {

void check_decay(double decay) {
  detail::check(decay >= 0 && decay <= 1, "the decay of an average is {}, but must be from 0 to 1", decay);
}

std::vector<Tensor> tensors_of(const StateDict& state) {
  std::vector<Tensor> tensors;
  tensors.reserve(state.size());
  for (const auto& entry : state) tensors.push_back(entry.second);
  return tensors;
}

template <class T>
void move_towards(const Tensor& average, const Tensor& value, double share) {
  // average -= share * (average - value), which is a step of plain SGD with weight decay.
  const detail::UpdateRule rule = {.method = detail::UpdateRule::Sgd{},
                                   .uses_buffer = {},
                                   .step_size = share,
                                   .grad_scale = -1,
                                   .weight_decay = 1};
  const Tensor target = detail::packed("update_averages", average);
  const Tensor source = detail::packed("update_averages", value);
  const kernels::UpdateOperands<T> operands = {detail::writable<T>(target), source.data<T>(), {}};
  detail::JointLoop loop;
  loop.add(target);
  loop.run([&](int64_t, int64_t, detail::Range range) { kernels::update(rule, operands, range); });
  if (!target.is_same(average)) detail::copy_into(average, target);
}

}  // namespace

void update_averages(const std::vector<Tensor>& averages, const std::vector<Tensor>& values, double decay) {
  check_decay(decay);
  detail::check(averages.size() == values.size(), "update_averages: there are {} averages of {} tensors",
                averages.size(), values.size());
  for (std::size_t i = 0; i < values.size(); ++i) {
    detail::check(averages[i].shape() == values[i].shape() && averages[i].dtype() == values[i].dtype(),
                  "update_averages: tensor {} is {} {}, but its average is {} {}", i, values[i].dtype(),
                  values[i].shape(), averages[i].dtype(), averages[i].shape());
  }
  const detail::OpTimer timer("update_averages", Tensor());
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (decay > 0 && values[i].dtype() == float32) {
      move_towards<float>(averages[i], values[i], 1 - decay);
    } else if (decay > 0 && values[i].dtype() == float64) {
      move_towards<double>(averages[i], values[i], 1 - decay);
    } else {
      detail::copy_into(averages[i], values[i]);
    }
  }
}

MovingAverage::MovingAverage(const StateDict& weights, double decay)
    : weights_(tensors_of(weights)), decay_(decay) {
  check_decay(decay);
  for (const auto& [name, weight] : weights) averages_[name] = detail::raw_copy(weight);
}

void MovingAverage::update() { update_averages(tensors_of(averages_), weights_, decay_); }

void MovingAverage::load_state_dict(const StateDict& state) {
  for (const auto& entry : averages_)
    detail::check(state.contains(entry.first), "MovingAverage: the state to load has no \"{}\"", entry.first);
  update_averages(tensors_of(averages_), tensors_of(state), 0);
}

}  // namespace reelgrad::optim
