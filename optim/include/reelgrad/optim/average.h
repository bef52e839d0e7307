#pragma once

#include <reelgrad/core/state_dict.h>

#include <vector>

namespace reelgrad::optim {

/// average = decay * average + (1 - decay) * value for each pair, unseen by the tape. Tensors that are not
/// floating-point, such as batch norm's count, are copied. If it throws, nothing has changed.
void update_averages(const std::vector<Tensor>& averages, const std::vector<Tensor>& values, double decay);

/// An exponential moving average of a model's weights, which often scores better than its last weights.
///
///     optim::MovingAverage average(model.state_dict(), 0.999);
///     average.update();                             // after each step
///     model.load_state_dict(average.state_dict());  // at the end
class MovingAverage {
 public:
  /// Starts as a copy of `weights`, and keeps them to read again.
  explicit MovingAverage(const StateDict& weights, double decay = 0.999);

  void update();
  /// The averages, under the keys of the weights. They share this object's memory.
  const StateDict& state_dict() const { return averages_; }
  /// If it throws, nothing has changed.
  void load_state_dict(const StateDict& state);

 private:
  std::vector<Tensor> weights_;
  StateDict averages_;
  double decay_;
};

}  // namespace reelgrad::optim
