#include <reelgrad/optim/clip.h>

#include <cmath>
#include <numeric>

#include "core/src/check.h"
#include "core/src/op_timer.h"
#include "core/src/tensor_impl.h"
#include "optim/src/joint_loop.h"
#include "optim/src/kernels/update.h"

namespace reelgrad::optim {
namespace {

/// Adds powers of magnitudes, or for the infinity norm keeps the larger, where NaN wins.
double join_norm_terms(double a, double b, double p) {
  return !std::isinf(p) ? a + b : std::isnan(a) || a > b ? a : b;
}

template <class T>
double norm_terms(const T* values, detail::Range range, double p) {
  if (p == 2) {
    const double squares = kernels::sum_of_squares(values, range);
    if (!std::isinf(squares)) return squares;  // or else float32 may just have overflowed
  }
  double total = 0;
  for (int64_t i = range.begin; i < range.end; ++i) {
    const double magnitude = std::abs(values[i]);
    total = join_norm_terms(total, p == 1 || std::isinf(p) ? magnitude : std::pow(magnitude, p), p);
  }
  return total;
}

}  // namespace

double clip_grad_norm_(const std::vector<Tensor>& parameters, double max_norm, const ClipOptions& options) {
  const double p = options.norm_type;
  detail::check(max_norm >= 0, "clip_grad_norm_: max_norm is {}, but must not be negative", max_norm);
  detail::check(p > 0, "clip_grad_norm_: norm_type is {}, but must be positive", p);
  const detail::OpTimer timer("clip_grad_norm_", Tensor());
  std::vector<Tensor> grads;
  std::vector<int64_t> owners;  // the place of each gradient's parameter
  detail::JointLoop loop;
  for (const Tensor& parameter : parameters) {
    if (!parameter.grad().defined()) continue;
    grads.push_back(detail::packed("clip_grad_norm_", parameter.grad()));
    owners.push_back(&parameter - parameters.data());
    parameter.set_grad(grads.back());
    loop.add(grads.back());
  }
  if (const auto shared = detail::find_shared_memory(grads)) {  // two tasks must not scale the same memory
    detail::fail("clip_grad_norm_: parameter {} {} is listed twice, or shares its gradient with another",
                 owners[*shared], grads[*shared].shape());
  }

  std::vector<double> partial(loop.task_count());
  loop.run([&](int64_t task, int64_t index, detail::Range range) {
    detail::with_float_type(grads[index].dtype(), [&]<class T>(T) {
      partial[task] = join_norm_terms(partial[task], norm_terms(grads[index].data<T>(), range, p), p);
    });
  });
  const double total = std::accumulate(partial.begin(), partial.end(), 0.0,
                                       [p](double a, double b) { return join_norm_terms(a, b, p); });
  const double norm = std::isinf(p) ? total : std::pow(total, 1 / p);
  detail::check<AutogradError>(std::isfinite(norm) || !options.error_if_nonfinite,
                               "clip_grad_norm_: the norm of the gradients is {}", norm);

  const double factor = max_norm / (norm + 1e-6);
  if (factor >= 1) return norm;
  loop.run([&](int64_t, int64_t index, detail::Range range) {
    detail::with_float_type(grads[index].dtype(), [&]<class T>(T) {
      kernels::scale_in_place(detail::writable<T>(grads[index]), factor, range);
    });
  });
  return norm;
}

}  // namespace reelgrad::optim
