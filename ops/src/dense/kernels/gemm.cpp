// Our threads share a product block by block, and each block is computed on the thread that takes it.

#include "ops/src/dense/kernels/gemm.h"

#include "ops/src/dense/kernels/blas.h"
#include "ops/src/kernels/typed_dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/src/dense/kernels/gemm.cpp"
#include <hwy/foreach_target.h>

#include "core/src/kernels/copy.h"
#include "core/src/kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace reelgrad::kernels::HWY_NAMESPACE {
namespace {

template <class T>
void rectify_row(T* row, int64_t count, T negative_slope) {
  for_vectors<T>(count, [=](int64_t i, auto width) REELGRAD_INLINE {
    const Vec<T> x = load(row + i, width);
    const Vec<T> negative = negative_slope == 0 ? zero<T>() : x * splat(negative_slope);
    store(hn::IfThenElse(hn::Lt(x, zero<T>()), negative, x), row + i, width);
  });
}

}  // namespace
}  // namespace reelgrad::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace reelgrad::kernels {
namespace {

using detail::Range;

struct Block {
  Range rows;
  Range columns;
  Range depth;
};

/// Writes or adds the block's part of a * b to `output`, which is laid out like the whole result.
template <class T>
void multiply_part(const Product<T>& product, const Block& block, T* output, bool accumulate) {
  Matrix<T> a = product.a, b = product.b;
  a.data = a.at(block.rows.begin, block.depth.begin), b.data = b.at(block.depth.begin, block.columns.begin);
  output += block.rows.begin * product.columns + block.columns.begin;
  multiply_block(BlockProduct<T>{block.rows.size(), block.columns.size(), block.depth.size(), a, b, output,
                                 product.columns, accumulate});
}

/// How many parts each side is cut into.
struct Split {
  int64_t rows = 1;
  int64_t columns = 1;
  int64_t depth = 1;
};

/// Operands are packed anew for each block, at a cost that grows as blocks get thinner. So blocks
/// stay near square and large, and only a product that would otherwise keep to one thread is cut finer.
Split plan_split(int64_t rows, int64_t columns, int64_t depth) {
  constexpr int64_t least_area = 128 * 128, ample_area = 512 * 512, ample_blocks = 16;
  constexpr int64_t least_depth = 768;
  constexpr double least_work = 1 << 18;  // multiplications: some microseconds
  Split split;
  const auto blocks = [&] { return split.rows * split.columns * split.depth; };
  const auto area = [&] { return rows / split.rows * (columns / split.columns); };
  // With few rows, the time goes to reading b.
  const auto worth_halving = [&] {
    return 1.0 * std::max<int64_t>(rows, 8) * columns * depth >= 2 * least_work * blocks();
  };
  const auto halve_output = [&] {
    (rows / split.rows > columns / split.columns ? split.rows : split.columns) *= 2;
  };
  while (area() >= 2 * (blocks() < ample_blocks ? least_area : ample_area) && worth_halving()) halve_output();
  while (blocks() < ample_blocks && depth / split.depth >= 2 * least_depth && worth_halving())
    split.depth *= 2;
  if (blocks() == 1 && worth_halving()) halve_output();
  return split;
}

/// Like `even_part`, with cuts on multiples of 16: whole vectors and cache lines.
Range aligned_part(int64_t total, int64_t parts, int64_t index) {
  const Range range = detail::even_part(detail::ceil_div(total, 16), parts, index);
  return {range.begin * 16, std::min(total, range.end * 16)};
}

template <class T>
void start_rows(const Product<T>& product, Range rows, Range columns) {
  for (int64_t i = rows.begin; i < rows.end; ++i) {
    T* row = product.output + i * product.columns + columns.begin;
    if (product.bias != nullptr) {
      std::copy_n(product.bias + columns.begin, columns.size(), row);
    } else {
      std::fill_n(row, columns.size(), T(0));
    }
  }
}

template <class T>
void finish_rows(const Product<T>& product, Range rows, Range columns) {
  const auto rectify = REELGRAD_DISPATCH_FOR(T, rectify_row);
  for (int64_t i = rows.begin; i < rows.end && product.relu; ++i) {
    rectify(product.output + i * product.columns + columns.begin, columns.size(), product.negative_slope);
  }
}

}  // namespace

template <class T>
void gemm(const Product<T>& product) {
  const int64_t size = product.rows * product.columns;
  if (size == 0) return;
  const Split split = plan_split(product.rows, product.columns, product.depth);
  // The first part of the depth goes to the output, and each other one to a matrix of its own.
  const detail::Buffer buffer((split.depth - 1) * size * static_cast<int64_t>(sizeof(T)));
  T* const partial = static_cast<T*>(buffer.data());
  detail::parallel_for(split.depth * split.rows * split.columns, [&](int64_t task) {
    const int64_t layer = task / (split.rows * split.columns);
    const Block block = {aligned_part(product.rows, split.rows, task / split.columns % split.rows),
                         aligned_part(product.columns, split.columns, task % split.columns),
                         aligned_part(product.depth, split.depth, layer)};
    if (block.rows.size() == 0 || block.columns.size() == 0) return;
    if (layer > 0) return multiply_part(product, block, partial + (layer - 1) * size, false);
    const bool prefill = !product.accumulate && (product.bias != nullptr || product.depth == 0);
    if (prefill) start_rows(product, block.rows, block.columns);
    if (product.depth > 0) multiply_part(product, block, product.output, product.accumulate || prefill);
    if (split.depth == 1) finish_rows(product, block.rows, block.columns);
  });
  if (split.depth == 1) return;
  detail::parallel_ranges(
      product.rows, detail::rows_per_task(split.depth * product.columns), [&](int64_t begin, int64_t end) {
        const int64_t first = begin * product.columns;
        for (int64_t layer = 1; layer < split.depth; ++layer) {
          accumulate(detail::StridedLoop<2>({(end - begin) * product.columns}, {Shape{1}, Shape{1}}),
                     product.output + first, partial + (layer - 1) * size + first);
        }
        finish_rows(product, {begin, end}, {0, product.columns});
      });
}

template void gemm(const Product<float>&);
template void gemm(const Product<double>&);

}  // namespace reelgrad::kernels
#endif
