// A large or strided kernel is a sum of small ones with stride 1, each over a shifted or subsampled copy of
// the image. With those copies as further input channels, Winograd does a 7x7 kernel in 16 products per
// output rather than 49, and a 5x5 one with stride 2 in 9 rather than 25.

#include "core/src/dispatch.h"
#include "ops/src/conv/kernels/conv.h"
#include "ops/src/conv/kernels/prepared_weights.h"
#include "ops/src/kernels/tiling.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/src/conv/kernels/folded.cpp"
#include <hwy/foreach_target.h>

#include "ops/src/fusion/kernels/lanes-inl.h"
#include "ops/src/kernels/channels_last-inl.h"

HWY_BEFORE_NAMESPACE();
namespace reelgrad::kernels::HWY_NAMESPACE::folded {
namespace {

/// The first tap of each copy along an axis. Its others follow a stride apart.
std::vector<int64_t> first_taps(const WindowAxis& axis, int64_t size) {
  const int64_t phases = std::min(axis.stride, axis.kernel);
  std::vector<int64_t> taps(folded_copies(axis, size));
  for (int64_t i = 0; i < std::ssize(taps); ++i) taps[i] = i / phases * size * axis.stride + i % phases;
  return taps;
}

/// The folded convolution. Its x is [N, rows, columns, copies down, copies across, C].
class Folding {
 public:
  explicit Folding(const ConvPlan& plan)
      : g_(plan.geometry),
        folded_(fold_geometry(g_, best_folded_size(g_)), ConvAlgorithm::winograd),
        f_(folded_.geometry),
        down_(first_taps(g_.rows, f_.rows.kernel)),
        across_(first_taps(g_.columns, f_.rows.kernel)),
        memory_(f_.input_layout().size()) {}

  const ConvPlan& plan() const { return folded_; }
  /// Room for x, or its gradient.
  Images images() const { return {f_.input_layout(), nullptr, memory_.data(), true}; }

  void fold(const Input& x) const {
    const int64_t width = g_.columns.input, length = f_.columns.input * f_.in_channels;
    parallel_ranges(g_.batch * f_.rows.input, detail::rows_per_task(length), [&](int64_t begin, int64_t end) {
      const Scratch<float> line(width * lanes);
      for (int64_t row = begin; row < end; ++row) {
        std::fill_n(&memory_[row * length], length, 0.0F);
        for (std::size_t copy = 0; copy < down_.size(); ++copy) {
          const int64_t y = g_.rows.position(row % f_.rows.input, down_[copy]);
          const int64_t first = (row / f_.rows.input * g_.rows.input + y) * width;
          for (int64_t block = 0; g_.rows.inside(y) && block < blocks_of(g_.in_channels); ++block) {
            read(x, block, {first, first + width}, line.data());
            for_each_pixel(row, copy, block, [&](int64_t column, float* folded, auto count) REELGRAD_INLINE {
              store(load(&line[column * lanes]), folded, count);
            });
          }
        }
      }
    });
  }

  /// The adjoint.
  void unfold(const Output& dx) const {
    const int64_t width = g_.columns.input, rows = g_.batch * g_.rows.input,
                  parts = parts_for(rows * width, rows);
    const Writer writer(dx, g_.input_layout(), parts);
    parallel_for(parts, [&](int64_t part) {
      const Scratch<float> line(width * lanes);
      for (auto [row, end] = even_part(rows, parts, part); row < end; ++row) {
        for (int64_t block = 0; block < blocks_of(g_.in_channels); ++block) {
          fill_vectors(line.data(), width, zero());
          for (std::size_t copy = 0; copy < down_.size(); ++copy) {
            const int64_t distance = row % g_.rows.input - g_.rows.position(0, down_[copy]),
                          y = distance / g_.rows.stride;
            if (distance < 0 || distance % g_.rows.stride != 0 || y >= f_.rows.input) continue;
            for_each_pixel(row / g_.rows.input * f_.rows.input + y, copy, block,
                           [&](int64_t column, float* folded, auto count) REELGRAD_INLINE {
                             store(load(&line[column * lanes]) + load(folded, count), &line[column * lanes]);
                           });
          }
          writer.write(part, block, {row * width, (row + 1) * width}, line.data());
        }
      }
    });
    writer.finish();
  }

  WeightForm fold(ConvWeights w) const {
    return {w.prepared,
            {"folded", {f_.rows.kernel, g_.rows.stride, g_.columns.stride}},
            f_.weight_count(),
            [&](float* to) {
              std::fill_n(to, f_.weight_count(), 0.0F);
              for_each_weight([&](int64_t plain, int64_t folded) { to[folded] = w.data[plain]; });
            }};
  }

  /// Calls `body(index in w, index in the folded w)`.
  template <class Body>
  void for_each_weight(const Body& body) const {
    const int64_t size = f_.rows.kernel, channels = g_.in_channels;
    parallel_ranges(
        g_.out_channels, detail::rows_per_task(4 * channels * g_.taps()), [&](int64_t begin, int64_t end) {
          for (int64_t k = begin, filter = begin * f_.in_channels; k < end; ++k) {
            for (const int64_t top : down_) {
              for (const int64_t left : across_) {
                for (int64_t c = 0; c < channels; ++c, ++filter) {
                  for (int64_t i = 0, y = top; i < size && y < g_.rows.kernel; ++i, y += g_.rows.stride) {
                    for (int64_t j = 0, x = left; j < size && x < g_.columns.kernel;
                         ++j, x += g_.columns.stride)
                      body(((k * channels + c) * g_.rows.kernel + y) * g_.columns.kernel + x,
                           (filter * size + i) * size + j);
                  }
                }
              }
            }
          }
        });
  }

 private:
  /// Calls `body(column of x, place, lanes)` for what a row of the folded x has of one row and block of x.
  template <class Body>
  HWY_INLINE void for_each_pixel(int64_t row, int64_t copy_down, int64_t block, const Body& body) const {
    const int64_t count = width_of(block, g_.in_channels), step = f_.in_channels, stride = g_.columns.stride;
    for (int64_t copy = 0; copy < std::ssize(across_); ++copy) {
      float* const first =
          &memory_[row * f_.columns.input * step + (copy_down * std::ssize(across_) + copy) * g_.in_channels +
                   block * lanes];
      const int64_t left = g_.columns.position(0, across_[copy]);
      const auto reaching = [&](int64_t x) {
        return std::min(f_.columns.input, ceil_div(std::max<int64_t>(x - left, 0), stride));
      };
      const auto cover = [&](auto width) REELGRAD_INLINE {
        for (int64_t j = reaching(0), end = reaching(g_.columns.input); j < end; ++j)
          body(left + j * stride, first + j * step, width);
      };
      count == lanes ? cover(Whole()) : cover(count);
    }
  }

  ConvGeometry g_;
  ConvPlan folded_;
  const ConvGeometry& f_;
  std::vector<int64_t> down_, across_;
  Scratch<float> memory_;
};

void forward(const ConvPlan& plan, const Input& x, ConvWeights w, const Output& y) {
  const Folding folding(plan);
  folding.fold(x);
  const WeightForm weights = folding.fold(w);
  winograd_kernels().forward(folding.plan(), {folding.images()}, {weights.data()}, y);
}

void backward(const ConvPlan& plan, const ConvGradients& pass) {
  const Folding folding(plan);
  if (pass.dw != nullptr) {
    const Scratch<float> dw(folding.plan().geometry.weight_count());
    folding.fold(pass.x);
    winograd_kernels().backward(folding.plan(), {{folding.images()}, {nullptr}, pass.dy, nullptr, dw.data()});
    folding.for_each_weight([&](int64_t plain, int64_t folded) { pass.dw[plain] = dw[folded]; });
  }
  if (pass.dx != nullptr) {
    const WeightForm weights = folding.fold(pass.w);
    const Output dx = {.to = folding.images()};
    winograd_kernels().backward(folding.plan(), {{}, {weights.data()}, pass.dy, &dx, nullptr});
    folding.unfold(*pass.dx);
  }
}

}  // namespace

ConvKernels all_kernels() {
  return {forward, backward, [](const ConvPlan&) { return false; }};
}

}  // namespace reelgrad::kernels::HWY_NAMESPACE::folded
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace reelgrad::kernels {

ConvKernels folded_kernels() { return REELGRAD_DISPATCH(folded::all_kernels)(); }

ConvGeometry fold_geometry(const ConvGeometry& g, int64_t size) {
  const auto folded = [&](const WindowAxis& axis) {
    return WindowAxis{axis.output + size - 1, axis.output, size};
  };
  return {g.batch,        g.in_channels * folded_copies(g.rows, size) * folded_copies(g.columns, size),
          g.out_channels, 1,
          folded(g.rows), folded(g.columns)};
}

}  // namespace reelgrad::kernels
#endif
