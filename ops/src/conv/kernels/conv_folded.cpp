// A large or strided kernel is a sum of small ones with stride 1, each over a shifted or subsampled copy of
// the image. With those copies as further input channels, Winograd does a 7x7 kernel in 16 products per
// output rather than 49, and a 5x5 one with stride 2 in 9 rather than 25.

#include "core/src/allocator.h"
#include "core/src/parallel.h"
#include "ops/src/conv/kernels/epilogue.h"

namespace reelgrad::kernels {
namespace {

using detail::ceil_div;
using detail::Range;
using detail::Scratch;

/// Element i of a part is element first + i * stride of the whole, where that exists.
struct PartAxis {
  PartAxis(int64_t start, int64_t step, int64_t part_size, int64_t whole_size)
      : first(start), stride(step), size(part_size), whole(whole_size) {
    const auto reach = [&](int64_t end) {
      return std::min(size, ceil_div(std::max<int64_t>(0, end - first), stride));
    };
    inside = {reach(0), reach(whole)};
  }
  int64_t first, stride, size, whole;
  Range inside;
};

int64_t parts_along(const WindowAxis& axis, int64_t size) {
  return std::min(axis.stride, axis.kernel) * ceil_div(ceil_div(axis.kernel, axis.stride), size);
}

/// Maps planes, of images or of filters, to their parts and back.
class Folding {
 public:
  Folding(const ConvGeometry& g, const ConvGeometry& folded, bool of_filters)
      : channels_(g.in_channels), planes_(channels_ * (of_filters ? g.out_channels : g.batch)) {
    const auto cut = [&](const WindowAxis& axis, const WindowAxis& to) {
      std::vector<PartAxis> parts;
      const int64_t phases = std::min(axis.stride, axis.kernel);
      for (int64_t part = 0; part < parts_along(axis, to.kernel); ++part) {
        const int64_t first_tap = part / phases * to.kernel * axis.stride + part % phases;
        parts.push_back(of_filters
                            ? PartAxis(first_tap, axis.stride, to.kernel, axis.kernel)
                            : PartAxis(axis.position(0, first_tap), axis.stride, to.input, axis.input));
      }
      return parts;
    };
    rows_ = cut(g.rows, folded.rows);
    columns_ = cut(g.columns, folded.columns);
  }

  int64_t folded_size() const { return planes_ * folded_plane(); }

  void fold(const ConvInput<float>& input, float* to) const {
    const bool plain = input.transform.is_identity();
    for_each_plane([&](int64_t plane) {
      const Scratch<float> transformed(plain ? 0 : whole_plane());
      const float* const source = input.data + plane * whole_plane();
      if (!plain) {
        apply_transform({1, 1, whole_plane()}, {{0, 1}, {0, 1}, {0, whole_plane()}}, source,
                        input.transform.from(layout(), plane / channels_, plane % channels_),
                        transformed.data());
      }
      const float* const from = plain ? source : transformed.data();
      std::fill_n(to + plane * folded_plane(), folded_plane(), 0.0F);
      for_each_element(plane, [=](int64_t whole, int64_t part) { to[part] = from[whole]; });
    });
  }

  /// The adjoint.
  void unfold(const float* from, const ConvOutput<float>& output) const {
    Epilogue epilogue(layout(), output, planes_ / channels_);
    for_each_plane([&](int64_t plane) {
      float* const to = output.data + plane * whole_plane();
      if (!output.accumulate) std::fill_n(to, whole_plane(), 0.0F);
      for_each_element(plane, [=](int64_t whole, int64_t part) { to[whole] += from[part]; });
      const int64_t image = plane / channels_, channel = plane % channels_;
      epilogue.finish(image, {{image, image + 1}, {channel, channel + 1}, {0, whole_plane()}});
    });
    epilogue.total();
  }

 private:
  ChannelLayout layout() const { return {planes_ / channels_, channels_, whole_plane()}; }
  int64_t whole_plane() const { return rows_[0].whole * columns_[0].whole; }
  int64_t folded_plane() const {
    return std::ssize(rows_) * std::ssize(columns_) * rows_[0].size * columns_[0].size;
  }

  template <class Body>
  void for_each_plane(const Body& body) const {
    detail::parallel_ranges(planes_, detail::rows_per_task(folded_plane()), [&](int64_t begin, int64_t end) {
      for (int64_t plane = begin; plane < end; ++plane) body(plane);
    });
  }

  /// Calls `move(index in the whole plane, index in the parts)`.
  template <class Move>
  void for_each_element(int64_t plane, const Move& move) const {
    int64_t part = plane * folded_plane();
    for (const PartAxis& rows : rows_) {
      for (const PartAxis& columns : columns_) {
        for (int64_t i = rows.inside.begin; i < rows.inside.end; ++i) {
          const int64_t whole = (rows.first + i * rows.stride) * columns.whole + columns.first;
          const auto move_row = [&, row = part + i * columns.size](int64_t stride) {
            for (int64_t j = columns.inside.begin; j < columns.inside.end; ++j)
              move(whole + j * stride, row + j);
          };
          // With a constant stride, the compiler vectorises these moves.
          columns.stride == 1 ? move_row(1) : columns.stride == 2 ? move_row(2) : move_row(columns.stride);
        }
        part += rows.size * columns.size;
      }
    }
  }

  int64_t channels_, planes_;
  std::vector<PartAxis> rows_, columns_;
};

/// The folded convolution, with room for its x and w or for their gradients.
struct FoldedConv {
  explicit FoldedConv(const ConvGeometry& g)
      : geometry(fold_geometry(g, best_folded_size(g))),
        images(g, geometry, false),
        filters(g, geometry, true),
        x(images.folded_size()),
        w(filters.folded_size()) {}

  ConvGeometry geometry;
  Folding images, filters;
  Scratch<float> x, w;
};

void forward(const ConvGeometry& g, const ConvInput<float>& x, ConvWeights<float> w,
             const ConvOutput<float>& y) {
  const FoldedConv folded(g);
  folded.images.fold(x, folded.x.data());
  folded.filters.fold({w.data}, folded.w.data());
  winograd_conv().forward(folded.geometry, {folded.x.data()}, {folded.w.data()}, y);
}

void input_gradient(const ConvGeometry& g, const float* dy, ConvWeights<float> w,
                    const ConvOutput<float>& dx) {
  const FoldedConv folded(g);
  folded.filters.fold({w.data}, folded.w.data());
  winograd_conv().input_gradient(folded.geometry, dy, {folded.w.data()}, {folded.x.data()});
  folded.images.unfold(folded.x.data(), dx);
}

void weight_gradient(const ConvGeometry& g, const ConvInput<float>& x, const float* dy, float* dw) {
  const FoldedConv folded(g);
  folded.images.fold(x, folded.x.data());
  winograd_conv().weight_gradient(folded.geometry, {folded.x.data()}, dy, folded.w.data());
  folded.filters.unfold(folded.w.data(), {dw});
}

}  // namespace

ConvGeometry fold_geometry(const ConvGeometry& g, int64_t size) {
  const auto folded = [&](const WindowAxis& axis) {
    return WindowAxis{axis.output + size - 1, axis.output, size};
  };
  return {g.batch,        g.in_channels * parts_along(g.rows, size) * parts_along(g.columns, size),
          g.out_channels, 1,
          folded(g.rows), folded(g.columns)};
}

ConvAlgorithm<float> folded_conv() { return {"folded Winograd", forward, input_gradient, weight_gradient}; }

}  // namespace reelgrad::kernels
