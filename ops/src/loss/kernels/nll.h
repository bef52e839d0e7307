#pragma once

#include "ops/src/kernels/lines.h"

namespace reelgrad::kernels {

/// What each line of class scores is held against.
template <class T>
struct Labels {
  Lines lines;
  const int64_t* labels;  // one per line: a class, or `ignore_index`
  const T* weights;       // one per class
  int64_t ignore_index;
  double smoothing;
};

/// The negative log-likelihood of each line.
template <class T>
void nll(const Labels<T>& target, const T* log_probabilities, T* losses);

template <class T>
void nll_gradient(const Labels<T>& target, const T* loss_gradients, T* input_gradient);

}  // namespace reelgrad::kernels
