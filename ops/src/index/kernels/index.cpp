// Scattered reads and writes wait for memory, so these loops are plain.

#include "ops/src/index/kernels/index.h"

#include "core/src/check.h"
#include "core/src/kernels/copy.h"

namespace reelgrad::kernels {
namespace {

int64_t checked_position(const char* op, int64_t position, int64_t length) {
  if (static_cast<std::uint64_t>(position) >= static_cast<std::uint64_t>(length)) {
    detail::fail("{}: index {} is out of range for a dimension of size {}", op, int64_t{position},
                 int64_t{length});
  }
  return position;
}

template <class T>
void gather_run(const detail::StridedLoop<3>& loop, IndexedDim dim, T* to, const int64_t* positions,
                const T* from, int64_t count) {
  const int64_t position_step = loop.step(1), from_step = loop.step(2);
  for (int64_t i = 0; i < count; ++i) {
    to[i] =
        from[i * from_step + checked_position(dim.op, positions[i * position_step], dim.length) * dim.stride];
  }
}

template <class T>
T plus(T a, T b) {
  if constexpr (std::is_floating_point_v<T>) {
    return a + b;
  } else {
    return static_cast<T>(static_cast<std::uint64_t>(a) + static_cast<std::uint64_t>(b));
  }
}

/// Columns [columns.begin, columns.end) of one outer position, which no other task writes.
template <class T>
void scatter_block(Scatter plan, int64_t outer, detail::Range columns, T* target, const T* source) {
  const int64_t length = plan.target.length, inner = plan.target.inner, width = columns.size();
  target += outer * length * inner + columns.begin;
  for (int64_t k = 0; k < plan.count; ++k) {
    const int64_t row = (outer * plan.count + k) * inner + columns.begin;
    const T* __restrict from = source + row;
    if (plan.whole_slices && width > 1) {
      T* __restrict to = target + checked_position(plan.op, plan.positions[k], length) * inner;
      for (int64_t c = 0; c < width; ++c) to[c] = plan.accumulate ? plus(to[c], from[c]) : from[c];
      continue;
    }
    const int64_t* positions = plan.positions + (plan.whole_slices ? k : row);
    int64_t c = 0;
    do {
      T& to = target[checked_position(plan.op, positions[c], length) * inner + c];
      to = plan.accumulate ? plus(to, from[c]) : from[c];
    } while (++c < width);
  }
}

}  // namespace

void gather(const detail::StridedLoop<3>& loop, IndexedDim dim, DType dtype, void* output,
            const int64_t* positions, const void* input) {
  const BlockCopier copy_run = block_copier(dtype, dtype);
  loop.parallel_runs([&](const auto& at, int64_t count) {
    detail::with_type(dtype, [&]<class T>(T) {
      T* to = static_cast<T*>(output) + at[0];
      const T* from = static_cast<const T*>(input) + at[2];
      if (loop.step(1) != 0) return gather_run(loop, dim, to, positions + at[1], from, count);
      copy_run(to, from + checked_position(dim.op, positions[at[1]], dim.length) * dim.stride,
               {.count = count, .source = {loop.step(2)}});
    });
  });
}

void scatter(const Scatter& plan, DType dtype, void* target, const void* source) {
  constexpr int64_t block_columns = 1024;
  const int64_t inner = plan.target.inner, blocks = detail::ceil_div(inner, block_columns);
  const int64_t grain = detail::rows_per_task(plan.count * std::min(inner, block_columns));
  detail::parallel_ranges(plan.target.outer * blocks, grain, [&](int64_t begin, int64_t end) {
    detail::with_type(dtype, [&]<class T>(T) {
      for (int64_t item = begin; item < end; ++item) {
        // An item may be one element, which would not pay for the divisions.
        const int64_t outer = blocks == 1 ? item : item / blocks;
        const auto columns =
            blocks == 1 ? detail::Range{0, inner} : detail::even_part(inner, blocks, item % blocks);
        scatter_block(plan, outer, columns, static_cast<T*>(target), static_cast<const T*>(source));
      }
    });
  });
}

}  // namespace reelgrad::kernels
