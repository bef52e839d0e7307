#include "ops/src/reduce/kernels/order.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <type_traits>

#include "core/src/allocator.h"
#include "core/src/parallel.h"

namespace reelgrad::kernels {
namespace {

/// A value's place in the order above its position, so that one comparison of integers sorts stably.
__extension__ using Ranked = unsigned __int128;

template <class T>
std::uint64_t order_key(T value) {
  constexpr std::uint64_t sign = std::uint64_t{1} << 63;
  if constexpr (std::is_floating_point_v<T>) {
    const auto bits = std::bit_cast<std::uint64_t>(static_cast<double>(value) + 0.0);  // -0 becomes 0
    return std::isnan(value) ? UINT64_MAX : bits ^ ((bits & sign) != 0 ? UINT64_MAX : sign);
  } else {
    return static_cast<std::uint64_t>(value) ^ sign;
  }
}

/// Leaves the `count` lowest of `rank(0)` to `rank(length - 1)` in `best`, in order. For a few of many, as
/// most are turned away by one comparison.
template <class Rank>
void keep_lowest(Ranked* best, int64_t count, int64_t length, const Rank& rank) {
  std::fill_n(best, count, ~Ranked{0});
  Ranked bar = best[0];
  for (int64_t i = 0; i < length; ++i) {
    const Ranked candidate = rank(i);
    if (candidate >= bar) continue;
    int64_t place = count - 1;
    for (; place > 0 && best[place - 1] > candidate; --place) best[place] = best[place - 1];
    best[place] = candidate;
    bar = best[count - 1];
  }
}

/// Puts the `count` lowest first, in order.
void sort_first(Ranked* all, int64_t length, int64_t count) {
  constexpr int64_t heap_share = 16;  // a heap wins while most elements are turned away at its top
  if (count * heap_share <= length) return std::partial_sort(all, all + count, all + length);
  if (count < length) std::nth_element(all, all + count, all + length);
  std::sort(all, all + count);
}

}  // namespace

template <class T>
void rank_lines(Lines lines, int64_t count, bool descending, const T* input, int64_t* positions) {
  constexpr int64_t cost_per_element = 8;  // in elements of a plain pass
  constexpr int64_t most_kept_by_insertion = 8;
  const Lines results = {lines.outer, count, lines.inner};
  const std::uint64_t inversion = descending ? UINT64_MAX : 0;
  const int64_t grain = detail::rows_per_task(cost_per_element * lines.length);
  detail::parallel_ranges(count > 0 ? lines.count() : 0, grain, [=](int64_t begin, int64_t end) {
    const detail::Scratch<Ranked> scratch(lines.length);
    Ranked* const ranked = scratch.data();
    for (int64_t line = begin; line < end; ++line) {
      const T* from = input + lines.start(line);
      const auto rank = [=](int64_t i) {
        return Ranked{order_key(from[i * lines.inner]) ^ inversion} << 64 | static_cast<std::uint64_t>(i);
      };
      if (count <= most_kept_by_insertion) {
        keep_lowest(ranked, count, lines.length, rank);
      } else {
        for (int64_t i = 0; i < lines.length; ++i) ranked[i] = rank(i);
        sort_first(ranked, lines.length, count);
      }
      int64_t* to = positions + results.start(line);
      for (int64_t i = 0; i < count; ++i) to[i * lines.inner] = static_cast<int64_t>(ranked[i]);
    }
  });
}

template <class T>
void running_sums(Lines lines, bool reverse, const T* input, T* output) {
  using Sum = std::conditional_t<std::is_floating_point_v<T>, double, std::uint64_t>;
  constexpr int64_t block_columns = 256;
  const int64_t blocks = detail::ceil_div(lines.inner, block_columns),
                step = reverse ? -lines.inner : lines.inner;
  const int64_t grain = detail::rows_per_task(lines.length * std::min(lines.inner, block_columns));
  detail::parallel_ranges(lines.outer * blocks, grain, [=](int64_t begin, int64_t end) {
    for (int64_t item = begin; item < end; ++item) {
      const detail::Range columns = detail::even_part(lines.inner, blocks, item % blocks);
      int64_t at =
          (item / blocks * lines.length + (reverse ? lines.length - 1 : 0)) * lines.inner + columns.begin;
      if (lines.inner == 1) {
        Sum sum = 0;
        for (int64_t i = 0; i < lines.length; ++i, at += step) output[at] = static_cast<T>(sum += input[at]);
        continue;
      }
      Sum sums[block_columns];
      std::fill_n(sums, columns.size(), 0);
      for (int64_t i = 0; i < lines.length; ++i, at += step) {
        for (int64_t c = 0; c < columns.size(); ++c)
          output[at + c] = static_cast<T>(sums[c] += input[at + c]);
      }
    }
  });
}

template void rank_lines(Lines, int64_t, bool, const float*, int64_t*);
template void rank_lines(Lines, int64_t, bool, const double*, int64_t*);
template void rank_lines(Lines, int64_t, bool, const int64_t*, int64_t*);
template void running_sums(Lines, bool, const float*, float*);
template void running_sums(Lines, bool, const double*, double*);
template void running_sums(Lines, bool, const int64_t*, int64_t*);

}  // namespace reelgrad::kernels
