#pragma once

#include <array>
#include <variant>

#include "core/src/arithmetic.h"

namespace reelgrad::detail {

/// One step of one parameter `p`. It starts with g = grad_scale * g + weight_decay * p.
struct UpdateRule {
  static constexpr std::size_t max_buffers = 3;

  /// Buffer: the momentum.
  struct Sgd {
    double momentum;
    double dampening;
    bool nesterov;
  };
  /// Buffers: the mean, the mean square, and the largest mean square so far.
  struct Adam {
    double beta1;
    double beta2;
    double eps;
    double root_correction;  // 1 / sqrt(1 - beta2^step)
    double shrink;           // the factor of p that is decoupled weight decay
  };
  /// Buffers: the mean square, the momentum, and the mean.
  struct RmsProp {
    double alpha;
    double eps;
    double momentum;
  };
  /// Buffers: the mean squares of the gradient and of the update.
  struct Adadelta {
    double rho;
    double eps;
  };

  std::variant<Sgd, Adam, RmsProp, Adadelta> method;
  std::array<bool, max_buffers> uses_buffer;
  double step_size;
  double grad_scale;
  double weight_decay;
};

}  // namespace reelgrad::detail

namespace reelgrad::kernels {

/// Contiguous memory of one type. Buffers that the rule does not use are null.
template <class T>
struct UpdateOperands {
  T* param;
  const T* grad;
  std::array<T*, detail::UpdateRule::max_buffers> buffers;
};

// Each covers elements `range`, on the calling thread.

template <class T>
void update(const detail::UpdateRule& rule, const UpdateOperands<T>& operands, detail::Range range);

template <class T>
double sum_of_squares(const T* values, detail::Range range);

template <class T>
void scale_in_place(T* values, double factor, detail::Range range);

}  // namespace reelgrad::kernels
