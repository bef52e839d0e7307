#include "core/src/dispatch.h"
#include "ops/src/kernels/tiling.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/src/fusion/kernels/blend_planes.cpp"
#include <hwy/foreach_target.h>

#include "ops/src/fusion/kernels/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace reelgrad::kernels::HWY_NAMESPACE {
namespace {

/// `count` vectors, each the weighted sum of what lies at `from` and a `stride` apart.
HWY_INLINE void blend_vectors(const float* from, int64_t stride, const float* weights, int64_t taps,
                              int64_t count, float* to) {
  for (int64_t i = 0; i < count * lanes; i += lanes) {
    Floats sum = taps > 0 ? splat(weights[0]) * load(from + i) : zero();
    for (int64_t t = 1; t < taps; ++t) sum = hn::MulAdd(splat(weights[t]), load(from + t * stride + i), sum);
    store(sum, to + i);
  }
}

}  // namespace

void blend_planes(const Input& in, const BlendAxis& rows, const BlendAxis& columns, const Output& out) {
  const ChannelLayout& layout = out.to.layout;
  const std::vector<float> row_weights(rows.weights.begin(), rows.weights.end()),
      column_weights(columns.weights.begin(), columns.weights.end());
  const int64_t width = columns.output(), blocks = blocks_of(layout.channels), line = columns.input * lanes;
  // A piece is some rows of results, counted through the batch, whose sources fit L1.
  const int64_t floats_per_row = std::max(width * lanes, line * ceil_div(rows.input, rows.output()));
  const Cut pieces(layout.batch * rows.output(), l1_floats / 2 / floats_per_row);
  const int64_t parts = parts_for(std::max(layout.pixels(), in.source.layout.pixels()), pieces.count);
  const Writer writer(out, layout, parts, Run().ahead);
  parallel_for(parts * blocks, [&](int64_t task) {
    const int64_t part = task / blocks, block = task % blocks;
    const Scratch<float> blended(line), spare(pieces.size * width * lanes);
    for (auto [index, end] = even_part(pieces.count, parts, part); index < end; ++index) {
      const Range piece = pieces[index];
      int64_t image = piece.begin / rows.output(), row = piece.begin % rows.output();
      const Range sources = {
          image * rows.input + rows.sources[row].begin,
          (piece.end - 1) / rows.output() * rows.input + rows.sources[(piece.end - 1) % rows.output()].end};
      const Scratch<float> lines(sources.size() * line);
      if (sources.size() > 0)
        read(in, block, {sources.begin * columns.input, sources.end * columns.input}, lines.data());
      float* const results = writer.place(block, piece.begin * width, spare.data());
      for (float* to = results; to != results + piece.size() * width * lanes;) {
        const Range down = rows.sources[row];
        blend_vectors(lines.data() + (image * rows.input + down.begin - sources.begin) * line, line,
                      &row_weights[row * rows.taps], down.size(), columns.input, blended.data());
        for (int64_t x = 0; x < width; ++x, to += lanes) {
          const Range across = columns.sources[x];
          blend_vectors(blended.data() + across.begin * lanes, lanes, &column_weights[x * columns.taps],
                        across.size(), 1, to);
        }
        if (++row == rows.output()) row = 0, ++image;
      }
      writer.write(part, block, {piece.begin * width, piece.end * width}, results);
    }
  });
  writer.finish();
}

}  // namespace reelgrad::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace reelgrad::kernels {

void blend_planes(const Input& in, const BlendAxis& rows, const BlendAxis& columns, const Output& out) {
  REELGRAD_DISPATCH(blend_planes)(in, rows, columns, out);
}

}  // namespace reelgrad::kernels
#endif
