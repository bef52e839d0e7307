#include <reelgrad/autograd/grad_mode.h>
#include <reelgrad/optim/clip.h>
#include <reelgrad/optim/guarded_step.h>

#include <algorithm>
#include <cmath>

#include "core/src/check.h"
#include "core/src/tensor_impl.h"
#include "optim/src/joint_loop.h"
#include "optim/src/kernels/update.h"

namespace reelgrad {

/// Copies of all that a step may change.
class detail::StepUndo {
 public:
  StepUndo(optim::Optimizer& optimizer, const StateDict& buffers) : groups_(optimizer.param_groups()) {
    for (const auto& buffer : buffers) remember(buffer.second);
    for (const optim::ParamGroup& group : groups_) states_.push_back(group.states_);
  }

  /// Call it once the gradients show which parameters will change.
  void remember_parameters() {
    for (const optim::ParamGroup& group : groups_) {
      for (std::size_t i = 0; i < group.params_.size(); ++i) {
        if (!group.params_[i].grad().defined()) continue;
        remember(group.params_[i]);
        for (const Tensor& buffer : group.states_[i].buffers) remember(buffer);
      }
    }
  }

  /// Allocates nothing for contiguous tensors, as memory may have run out.
  void restore() {
    for (std::size_t g = 0; g < groups_.size(); ++g) groups_[g].states_.swap(states_[g]);
    for (const auto& [tensor, copy] : copies_) {
      if (!tensor.is_contiguous()) {
        copy_into(tensor, copy);
        continue;
      }
      with_type(tensor.dtype(), [target = &tensor, source = &copy]<class T>(T) {
        std::copy_n(source->data<T>(), source->numel(), detail::writable<T>(*target));
      });
    }
  }

 private:
  void remember(const Tensor& tensor) {
    if (tensor.defined()) copies_.emplace_back(tensor, raw_copy(tensor));
  }

  std::span<optim::ParamGroup> groups_;
  std::vector<std::vector<optim::ParamState>> states_;
  std::vector<std::pair<Tensor, Tensor>> copies_;
};

namespace optim {
namespace {

template <class T>
bool all_finite(const T* values, detail::Range range) {
  return std::isfinite(kernels::sum_of_squares(values, range)) ||  // or else the squares may have overflowed
         std::all_of(values + range.begin, values + range.end, [](T value) { return std::isfinite(value); });
}

/// The place of the first tensor that holds a NaN or an infinity, or else their number.
std::size_t first_not_finite(const std::vector<Tensor>& tensors) {
  std::vector<Tensor> contiguous;
  detail::JointLoop loop;
  for (const Tensor& tensor : tensors)
    loop.add(contiguous.emplace_back(detail::packed("guarded_step", tensor)));
  std::vector<std::size_t> first(loop.task_count() + 1, tensors.size());
  loop.run([&](int64_t task, int64_t index, detail::Range range) {
    const Tensor& tensor = contiguous[index];
    const bool finite = tensor.dtype() == float32   ? all_finite(tensor.data<float>(), range)
                        : tensor.dtype() == float64 ? all_finite(tensor.data<double>(), range)
                                                    : true;
    if (!finite) first[task] = std::min<std::size_t>(first[task], index);
  });
  return *std::min_element(first.begin(), first.end());
}

void check_all_finite(const StateDict& named, std::string_view owner) {
  std::vector<Tensor> tensors;
  tensors.reserve(named.size());
  for (const auto& entry : named) tensors.push_back(entry.second);
  if (const auto bad = static_cast<int64_t>(first_not_finite(tensors)); bad < std::ssize(tensors))
    detail::fail<DivergenceError>("{} \"{}\" has overflowed", owner, std::next(named.begin(), bad)->first);
}

}  // namespace

double guarded_step(Optimizer& optimizer, const std::function<double()>& backward,
                    const GuardedStepOptions& options) {
  detail::check(backward != nullptr, "guarded_step: backward is an empty function");
  std::optional<detail::StepUndo> undo;
  if (options.undo) undo.emplace(optimizer, options.buffers);
  try {
    const auto recording = enable_grad();
    optimizer.zero_grad();
    const double loss = backward();
    detail::check<DivergenceError>(std::isfinite(loss), "the loss is {}", loss);
    check_all_finite(options.buffers, "the buffer");

    std::vector<Tensor> changing;
    for (const ParamGroup& group : optimizer.param_groups()) {
      for (const Tensor& param : group.params()) {
        if (param.grad().defined()) changing.push_back(param);
      }
    }
    if (options.max_grad_norm) clip_grad_norm_(changing, *options.max_grad_norm);
    if (undo) undo->remember_parameters();
    optimizer.step();

    // A gradient that is not finite shows here too, or in the state.
    if (const std::size_t bad = first_not_finite(changing); bad < changing.size()) {
      const bool sound_gradient = first_not_finite({changing[bad].grad()}) == 1;
      detail::fail<DivergenceError>("the {} of a parameter {} has overflowed",
                                    sound_gradient ? "update" : "gradient", changing[bad].shape());
    }
    if (undo) check_all_finite(optimizer.state_dict(), "the optimiser's");
    return loss;
  } catch (...) {
    if (undo) undo->restore();
    throw;
  }
}

}  // namespace optim
}  // namespace reelgrad
