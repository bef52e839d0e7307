// One look-up per line, next to which the softmax before it is all the work. So these loops are plain.

#include "ops/src/loss/kernels/nll.h"

#include "core/src/parallel.h"

namespace reelgrad::kernels {
namespace {

constexpr int64_t widest_group = 1024;

/// Calls `body(first, count, start)` on the library's threads for groups of lines that lie side by side, such
/// as the pixels of an image. `start` is the offset of line `first`.
template <class Body>
void for_line_groups(Lines lines, const Body& body) {
  const int64_t grain = std::max(detail::rows_per_task(lines.length), std::min(lines.inner, widest_group));
  detail::parallel_ranges(lines.count(), grain, [&](int64_t begin, int64_t end) {
    for (int64_t first = begin, count = 0; first < end; first += count) {
      count = std::min({end - first, lines.inner - first % lines.inner, widest_group});
      body(first, count, lines.start(first));
    }
  });
}

}  // namespace

template <class T>
void nll(const Labels<T>& target, const T* log_probabilities, T* losses) {
  const Lines lines = target.lines;
  for_line_groups(lines, [=](int64_t first, int64_t count, int64_t start) {
    const T* const scores = log_probabilities + start;
    double all[widest_group];  // each line's weighted sum
    std::fill_n(all, count, 0);
    if (target.smoothing > 0 && lines.inner == 1) {
      double sum = 0;
      for (int64_t c = 0; c < lines.length; ++c) sum += target.weights[c] * scores[c];
      all[0] = sum;
    } else if (target.smoothing > 0) {
      for (int64_t c = 0; c < lines.length; ++c) {
        for (int64_t i = 0; i < count; ++i) all[i] += target.weights[c] * scores[c * lines.inner + i];
      }
    }
    const double share = target.smoothing / lines.length;
    for (int64_t i = 0; i < count; ++i) {
      const int64_t label = target.labels[first + i];
      losses[first + i] = 0;
      if (label == target.ignore_index) continue;
      const double own = (1 - target.smoothing) * target.weights[label] * scores[label * lines.inner + i];
      losses[first + i] = static_cast<T>(-(own + share * all[i]));
    }
  });
}

template <class T>
void nll_gradient(const Labels<T>& target, const T* loss_gradients, T* input_gradient) {
  const Lines lines = target.lines;
  for_line_groups(lines, [=](int64_t first, int64_t count, int64_t start) {
    const int64_t* const labels = target.labels + first;
    const T* const gradients = loss_gradients + first;
    T* const to = input_gradient + start;
    T shared[widest_group];  // what smoothing gives to every class of a line
    std::fill_n(shared, count, 0);
    for (int64_t i = 0; i < count && target.smoothing > 0; ++i) {
      if (labels[i] != target.ignore_index) shared[i] = -gradients[i] * target.smoothing / lines.length;
    }
    if (lines.inner == 1) {
      for (int64_t c = 0; c < lines.length; ++c) to[c] = shared[0] * target.weights[c];
    } else {
      for (int64_t c = 0; c < lines.length; ++c) {
        const T weight = target.weights[c];
        for (int64_t i = 0; i < count; ++i) to[c * lines.inner + i] = shared[i] * weight;
      }
    }
    for (int64_t i = 0; i < count; ++i) {
      if (labels[i] != target.ignore_index)
        to[labels[i] * lines.inner + i] -= gradients[i] * (1 - target.smoothing) * target.weights[labels[i]];
    }
  });
}

template void nll(const Labels<float>&, const float*, float*);
template void nll(const Labels<double>&, const double*, double*);
template void nll_gradient(const Labels<float>&, const float*, float*);
template void nll_gradient(const Labels<double>&, const double*, double*);

}  // namespace reelgrad::kernels
