// One look-up per line, next to which the softmax before it is all the work. So these loops are plain.

#include "ops/src/loss/kernels/nll.h"

#include "core/src/parallel.h"

namespace reelgrad::kernels {

template <class T>
void nll(const Labels<T>& target, const T* log_probabilities, T* losses) {
  const Lines lines = target.lines;
  detail::parallel_ranges(
      lines.count(), detail::rows_per_task(lines.length), [&](int64_t begin, int64_t end) {
        for (int64_t line = begin; line < end; ++line) {
          const int64_t label = target.labels[line];
          losses[line] = 0;
          if (label == target.ignore_index) continue;
          const T* scores = log_probabilities + lines.start(line);
          double likelihood = (1 - target.smoothing) * target.weights[label] * scores[label * lines.inner];
          if (target.smoothing > 0) {
            double all = 0;
            for (int64_t c = 0; c < lines.length; ++c) all += target.weights[c] * scores[c * lines.inner];
            likelihood += target.smoothing / lines.length * all;
          }
          losses[line] = static_cast<T>(-likelihood);
        }
      });
}

template <class T>
void nll_gradient(const Labels<T>& target, const T* loss_gradients, T* input_gradient) {
  const Lines lines = target.lines;
  detail::parallel_ranges(
      lines.count(), detail::rows_per_task(lines.length), [&](int64_t begin, int64_t end) {
        for (int64_t line = begin; line < end; ++line) {
          const int64_t label = target.labels[line];
          const bool counted = label != target.ignore_index;
          const T shared =
              counted && target.smoothing > 0 ? -loss_gradients[line] * target.smoothing / lines.length : 0;
          T* to = input_gradient + lines.start(line);
          for (int64_t c = 0; c < lines.length; ++c) to[c * lines.inner] = shared * target.weights[c];
          if (counted)
            to[label * lines.inner] -= loss_gradients[line] * (1 - target.smoothing) * target.weights[label];
        }
      });
}

template void nll(const Labels<float>&, const float*, float*);
template void nll(const Labels<double>&, const double*, double*);
template void nll_gradient(const Labels<float>&, const float*, float*);
template void nll_gradient(const Labels<double>&, const double*, double*);

}  // namespace reelgrad::kernels
