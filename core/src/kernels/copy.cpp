#include "core/src/kernels/copy.h"

#include <atomic>
#include <numeric>

#include "core/src/dispatch.h"
#include "core/src/kernels/convert.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/src/kernels/copy.cpp"
#include <hwy/foreach_target.h>

#include "core/src/kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace reelgrad::kernels::HWY_NAMESPACE {

/// Calls `move(i)` for pieces of `width` that cover `count`, which is no less. The last may overlap another.
template <class Move>
HWY_INLINE void cover(int64_t count, int64_t width, const Move& move) {
  for (int64_t i = 0; i < count; i += width) move(std::min(i, count - width));
}

/// For a source that is contiguous from run to run, with at least 4 runs, and a target with a step of 1.
void transpose_floats(float* to, const float* from, CopiedBlock block) {
  const int64_t to_stride = block.target.run_stride, from_stride = block.source.step;
  const auto move = [&](int64_t i, int64_t run, auto width) REELGRAD_INLINE {
    Floats quad[4];
    load_quad(from + i * from_stride + run, from_stride, quad, width);
    REELGRAD_UNROLL
    for (int r = 0; r < 4; ++r) store(quad[r], to + (run + r) * to_stride + i, width);
  };
  // Rows that lie far apart may share a set of L1, so the inner loop stays within few of them.
  if (block.count < lanes) {
    cover(block.runs, 4, [&](int64_t run) REELGRAD_INLINE { move(0, run, block.count); });
  } else if (from_stride > to_stride) {
    cover(block.count, lanes, [&](int64_t i) REELGRAD_INLINE {
      cover(block.runs, 4, [&](int64_t run) REELGRAD_INLINE { move(i, run, Whole()); });
    });
  } else {
    cover(block.runs, 4, [&](int64_t run) REELGRAD_INLINE {
      cover(block.count, lanes, [&](int64_t i) REELGRAD_INLINE { move(i, run, Whole()); });
    });
  }
}

void copy_floats(void* target, const void* source, const CopiedBlock& given) {
  const CopiedBlock block = given;  // which no store can change
  const int64_t count = block.count, step = block.source.step;
  const auto each_run = [&](const auto& copy_run) REELGRAD_INLINE {
    for (int64_t run = 0; run < block.runs; ++run) {
      copy_run(static_cast<float*>(target) + run * block.target.run_stride,
               static_cast<const float*>(source) + run * block.source.run_stride);
    }
  };
  const auto each_vector = [&](const auto& read) REELGRAD_INLINE {
    each_run([&](float* to, const float* from) REELGRAD_INLINE {
      cover(count, lanes, [&](int64_t i) REELGRAD_INLINE { store(read(from, i), streamed(to + i)); });
    });
  };
  if (block.target.step == 1) {
    if (step == 1 && count >= lanes)
      return each_vector([](const float* from, int64_t i)
                             REELGRAD_INLINE { return load(streamed(from + i)); });
    if (step == 1)
      return each_run([&](float* to, const float* from)
                          REELGRAD_INLINE { copy_few<lanes>(to, from, count); });
    if (step == 0) {
      return each_run([&](float* to, const float* from) REELGRAD_INLINE {
        const Floats value = splat(*from);
        for_vectors<float>(count,
                           [&](int64_t i, auto width) REELGRAD_INLINE { store(value, to + i, width); });
      });
    }
    if (step == -1 && count >= lanes) {
      return each_vector([](const float* from, int64_t i) REELGRAD_INLINE {
        return hn::Reverse(Tag<float>(), load(from - i - (lanes - 1)));
      });
    }
    if (block.source.run_stride == 1 && block.runs >= 4)
      return transpose_floats(static_cast<float*>(target), static_cast<const float*>(source), block);
  }
  each_run([&](float* to, const float* from) REELGRAD_INLINE {
#pragma GCC unroll 4
    for (int64_t i = 0; i < count; ++i) to[i * block.target.step] = from[i * step];
  });
}

template <class T>
void accumulate(const detail::StridedLoop<2>& loop, T* target, const T* source) {
  const int64_t to_step = loop.step(0), from_step = loop.step(1);
  loop.parallel_runs([=](const auto& at, int64_t count) {
    T* to = target + at[0];
    const T* from = source + at[1];
    if (to_step != 1 || from_step > 1) {
      for (int64_t i = 0; i < count; ++i) to[i * to_step] += from[i * from_step];
      return;
    }
    const Vec<T> repeated = splat(*from);
    for_vectors<T>(count, [&](int64_t i, auto width) REELGRAD_INLINE {
      store(hn::Add(load(to + i, width), from_step == 0 ? repeated : load(from + i, width)), to + i, width);
    });
  });
}

template <class T>
bool all_finite(const T* values, int64_t count) {
  Vec<T> poison = zero<T>();  // x * 0 is NaN unless x is finite
  for_vectors<T>(
      count, [&](int64_t i, auto width) { poison = hn::MulAdd(load(values + i, width), zero<T>(), poison); });
  return sum_lanes<T>(poison) == 0;
}

}  // namespace reelgrad::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace reelgrad::kernels {
namespace {

/// A copy's two tensors, as bytes.
struct CopyEnds {
  BlockCopier copier;
  char* target;
  const char* source;
  int64_t target_size;  // of an element
  int64_t source_size;

  void copy(int64_t to, int64_t from, const CopiedBlock& block) const {
    copier(target + to * target_size, source + from * source_size, block);
  }
};

/// `loop` with its dimensions in another order.
detail::StridedLoop<2> reordered(const detail::StridedLoop<2>& loop, const Dims& order) {
  const auto pick = [&](const Shape& values) {
    Shape picked = order;
    for (int64_t& d : picked) d = values[d];
    return picked;
  };
  return {pick(loop.shape()), {pick(loop.strides(0)), pick(loop.strides(1))}};
}

/// The order in which the target lies in memory. Only where that makes blocks of a few short runs, as in a
/// shuffle of channels, the two dimensions before the last trade places.
detail::StridedLoop<2> in_copying_order(const detail::StridedLoop<2>& given) {
  constexpr int64_t small_block = 256;
  Dims order = given.shape();
  std::iota(order.begin(), order.end(), 0);
  for (int64_t d = 1; d < order.size(); ++d) {
    for (int64_t e = d; e > 0 && given.strides(0)[order[e - 1]] < given.strides(0)[order[e]]; --e)
      std::swap(order[e - 1], order[e]);
  }
  const detail::StridedLoop<2> loop = reordered(given, order);
  const Shape& shape = loop.shape();
  if (shape.size() < 3 || shape[-1] * shape[-2] >= small_block || shape[-3] <= shape[-2] || shape[-2] > 4)
    return loop;
  order = shape;
  std::iota(order.begin(), order.end(), 0);
  std::swap(order[-2], order[-3]);
  return reordered(loop, order);
}

/// For a source that is contiguous along `across`, not along the last dimension. It goes in tiles, so that
/// each cache line of either side is fetched once.
void copy_transposed(const detail::StridedLoop<2>& loop, int64_t across, const CopyEnds& ends) {
  constexpr int64_t short_side = 128, tile_elements = detail::elements_per_task;
  const int64_t last = loop.shape().size() - 1;
  const int64_t count = loop.shape()[last], runs = loop.shape()[across];
  const int64_t tile_count = std::min(count, std::max(short_side, tile_elements / runs / 16 * 16));
  const int64_t tile_runs = std::min(runs, std::max(short_side, tile_elements / count / 16 * 16));
  // A loop over tiles, where two more operands count the first element and the first run of each.
  Shape tiles = loop.shape();
  std::array<Shape, 4> strides = {loop.strides(0), loop.strides(1), tiles, tiles};
  for (int64_t d = 0; d <= last; ++d) {
    strides[2][d] = d == last ? 1 : 0;
    strides[3][d] = d == across ? 1 : 0;
    const int64_t side = d == last ? tile_count : d == across ? tile_runs : 1;
    tiles[d] = detail::ceil_div(tiles[d], side);
    for (Shape& operand : strides) operand[d] *= side;
  }
  const detail::StridedLoop<4> tile_loop(tiles, strides);
  const auto copy_tiles = [&](std::array<int64_t, 4> at, int64_t left) {
    for (; left > 0; --left) {
      ends.copy(at[0], at[1],
                {std::min(tile_count, count - at[2]),
                 std::min(tile_runs, runs - at[3]),
                 {loop.step(0), loop.strides(0)[across]},
                 {loop.step(1), 1}});
      for (std::size_t i = 0; i < at.size(); ++i) at[i] += tile_loop.step(i);
    }
  };
  tile_loop.parallel_runs(copy_tiles, tile_elements / (tile_count * tile_runs));
}

}  // namespace

BlockCopier block_copier(DType target_dtype, DType source_dtype) {
  if (target_dtype == float32 && source_dtype == float32) return REELGRAD_DISPATCH(copy_floats);
  return block_converter(target_dtype, source_dtype);
}

void copy(const detail::StridedLoop<2>& given, void* target, DType target_dtype, const void* source,
          DType source_dtype) {
  const int64_t numel = given.shape().numel();
  if (numel == 0) return;
  const detail::StridedLoop<2> loop = given.shape().size() > 1 ? in_copying_order(given) : given;
  const CopyEnds ends = {block_copier(target_dtype, source_dtype), static_cast<char*>(target),
                         static_cast<const char*>(source), element_size(target_dtype),
                         element_size(source_dtype)};
  const Shape& strides = loop.strides(1);
  if (const auto* unit = std::find(strides.begin(), strides.end(), 1);
      loop.step(1) > 1 && unit != strides.end())
    return copy_transposed(loop, unit - strides.begin(), ends);
  const BlockStrides to = {loop.step(0), loop.run_stride(0)}, from = {loop.step(1), loop.run_stride(1)};
  detail::parallel_ranges(numel, detail::elements_per_task, [&](int64_t begin, int64_t end) {
    loop.for_blocks(begin, end, [&](const auto& at, int64_t count, int64_t runs) {
      ends.copy(at[0], at[1], {count, runs, to, from});
    });
  });
}

template <class T>
void accumulate(const detail::StridedLoop<2>& loop, T* target, const T* source) {
  REELGRAD_DISPATCH(accumulate<T>)(loop, target, source);
}

template <class T>
bool all_finite(const T* values, int64_t count) {
  const auto kernel = REELGRAD_DISPATCH(all_finite<T>);
  std::atomic<bool> finite = true;
  detail::parallel_ranges(count, detail::elements_per_task, [&](int64_t begin, int64_t end) {
    if (!kernel(values + begin, end - begin)) finite = false;
  });
  return finite;
}

template void accumulate(const detail::StridedLoop<2>&, float*, const float*);
template void accumulate(const detail::StridedLoop<2>&, double*, const double*);
template bool all_finite(const float*, int64_t);
template bool all_finite(const double*, int64_t);

}  // namespace reelgrad::kernels
#endif
