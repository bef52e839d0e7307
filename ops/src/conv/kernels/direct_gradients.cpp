// The direct algorithm's weight gradients, which are sums over pixels. Tasks take chunks of the pixels, and
// slices of the channels.

#include <bit>

#include "core/src/dispatch.h"
#include "ops/src/conv/kernels/weight_gradient_parts.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/src/conv/kernels/direct_gradients.cpp"
#include <hwy/foreach_target.h>

#include "ops/src/conv/kernels/direct-inl.h"
#include "ops/src/kernels/channels_last-inl.h"

HWY_BEFORE_NAMESPACE();
namespace reelgrad::kernels::HWY_NAMESPACE::direct {
namespace {

constexpr int64_t block_pixels = 128;
/// Of the channels that a task keeps sums for, which then stay in L2.
constexpr int64_t widest_slice = 96;

/// As many chunks as make enough tasks, while their partial sums cost little beside the pixels.
int64_t count_chunks(const ConvPlan& plan, int64_t blocks, int64_t slices) {
  const ConvGeometry& g = plan.geometry;
  const int64_t values = g.input_layout().size() + g.output_layout().size();
  const int64_t affordable =
      std::max(values / (4 * g.out_channels * plan.filter_size()), int64_t{slices > 1 ? 1 : 2});
  const int64_t most = std::min({affordable, blocks, ceil_div(enough_tasks, slices),
                                 std::max<int64_t>(2, g.batch * g.output_plane() / 256)});
  return static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(most)));
}

/// Both gradients of a pointwise layer from one read of x and dy. A task has a chunk, and some panels of x.
class PointwiseGradients {
 public:
  PointwiseGradients(const ConvPlan& plan, const ConvGradients& pass)
      : g_(plan.geometry),
        pass_(pass),
        plan_(plan),
        stencil_(stencil_of(g_, true, block_pixels)),
        pixels_(stencil_.blocks.columns),
        panels_(blocks_of(g_.in_channels)),
        depths_(g_.out_channels, deepest_slice / 3, lanes),
        slices_(count_slices()),
        chunks_(count_chunks(plan, pixels_.count, slices_)),
        row_(round_up(g_.in_channels, lanes)),
        weights_(plan, stencil_, pass.dx != nullptr ? pass.w : ConvWeights{nullptr}, true,
                 pass.dx != nullptr && pixels_.count > 2),
        dw_(pass.dw, g_.out_channels, g_.in_channels, row_, chunks_),
        writer_(pass.dx != nullptr ? *pass.dx : no_output_, g_.input_layout(), chunks_) {}

  void run() const {
    const int64_t slices =
        slices_ * cuts_to_fill(get_num_threads(), chunks_ * slices_, panels_.count / slices_);
    parallel_for(chunks_ * slices, [&](int64_t task) {
      run_task(task / slices, even_part(panels_.count, slices, task % slices));
    });
    writer_.finish();
    dw_.total();
  }

 private:
  /// Each slice reads dy anew, so there are only as many as keep its x, w and dw in cache.
  int64_t count_slices() const {
    return std::min(panels_.count, static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(
                                       ceil_div(g_.in_channels, widest_slice * 3 / 2)))));
  }

  void run_task(int64_t chunk, Range mine) const {
    const Range blocks = panels_[mine], indices = even_part(pixels_.count, chunks_, chunk);
    const int64_t pitch = spread_pitch(pixels_.size * lanes);
    const Scratch<float> x(blocks.size() * pitch), dy(blocks_of(depths_.size) * pitch),
        dx((depths_.count > 1 ? blocks.size() : panel_vectors) * pitch),
        spare(weights_.spare_size(depths_.size));
    const bool weights_are_cold =
        pixels_.count <= 2 || g_.out_channels * blocks.size() * lanes > l2_floats / 4;
    Lookahead lookahead;
    for (int64_t index = indices.begin; index < indices.end; ++index) {
      const Range pixels = pixels_[index], next = index + 1 < indices.end ? pixels_[index + 1] : Range{};
      for (int64_t block = blocks.begin; block < blocks.end; ++block)
        read(pass_.x, block, pixels, &x[(block - blocks.begin) * pitch], 0);
      for (int64_t slice = 0; slice < depths_.count; ++slice) {
        const Range depth = depths_[slice], filters = blocks_of(depth);
        const bool is_last = slice + 1 == depths_.count;
        for (int64_t block = filters.begin; block < filters.end; ++block)
          read(pass_.dy, block, pixels, &dy[(block - filters.begin) * pitch], 0);
        const Range next_filters = blocks_of(depths_[is_last ? 0 : slice + 1]);
        for (int64_t panel = mine.begin, share = ceil_div(next_filters.size(), mine.size()); panel < mine.end;
             ++panel) {
          const Range some = panels_[panel];
          const int64_t offset = (some.begin - blocks.begin) * pitch,
                        fetched = next_filters.begin + (panel - mine.begin) * share;
          lookahead.clear();
          if (pass_.dx != nullptr && weights_are_cold) weights_.add_to(lookahead, {0, some, depth});
          if (is_last) lookahead.add(writer_.output(), some, pixels);
          lookahead.spread_over(pixels.size() * depth.size() * some.size() * 7 / 8);
          const auto fetch_next = [&] {
            lookahead.add(pass_.dy, {fetched, std::min(next_filters.end, fetched + share)},
                          is_last ? next : pixels);
            if (is_last) lookahead.add(pass_.x, some, next);
            lookahead.spread_over(pixels.size() * depth.size() * some.size());
          };
          if (pass_.dx == nullptr) fetch_next();
          multiply(Product{.form = Product::by_channels,
                           .rows = depth.size(),
                           .depth = pixels.size(),
                           .vectors = some.size(),
                           .a = dy.data(),
                           .a_block = pitch,
                           .b = &x[offset],
                           .b_block = pitch,
                           .c_step = row_,
                           .accumulate = index > indices.begin}
                       .into(dw_.of(chunk) + depth.begin * row_ + some.begin * lanes, lanes),
                   lookahead);
          if (pass_.dx == nullptr) continue;

          lookahead.clear();
          fetch_next();
          Product product = {.form = Product::by_pixels,
                             .rows = pixels.size(),
                             .depth = depth.size(),
                             .vectors = some.size(),
                             .a = dy.data(),
                             .a_block = pitch,
                             .b = weights_.get({0, some, depth}, spare.data()).of_phase(0, 1),
                             .accumulate = slice > 0,
                             .groups = groups_of(plan_, true, 1, depth.begin, some.begin)};
          multiply(product.into(&dx[depths_.count > 1 ? offset : 0], pitch), lookahead);
          for (int64_t v = 0; is_last && v < some.size(); ++v)
            writer_.write(chunk, some.begin + v, pixels, product.c[v]);
        }
      }
    }
  }

  const ConvGeometry& g_;
  const ConvGradients& pass_;
  const ConvPlan& plan_;
  Stencil stencil_;
  Cut pixels_;
  Panels panels_;  // of x
  Cut depths_;     // of dy
  int64_t slices_, chunks_, row_;
  PackedWeights weights_;
  WeightGradientParts dw_;
  Output no_output_;
  Writer writer_;
};

}  // namespace

void pointwise_gradients(const ConvPlan& plan, const ConvGradients& pass) {
  PointwiseGradients(plan, pass).run();
}

void weight_gradient(const ConvPlan& plan, const Input& x, const Input& dy, float* dw) {
  const ConvGeometry& g = plan.geometry;
  const Stencil stencil =
      stencil_of(g, false, g.in_channels <= picture_channels ? 2 * block_pixels : block_pixels);
  const BandLayout band_layout(stencil, !g.is_pointwise() && BandLayout::suits_planes(x));
  if (stencil.live_taps == 0) return void(std::fill_n(dw, g.out_channels * plan.filter_size(), 0.0F));
  // A task's sums, [its blocks of dy, its channels of x, taps], stay in L2.
  const Cut inputs(plan.bundles.in, 6 * widest_slice / g.taps(), lanes),
      outputs(plan.bundles.out, widest_slice, 2 * lanes);
  const int64_t slices = plan.bundles.count * outputs.count * inputs.count;
  const int64_t chunks = count_chunks(plan, stencil.blocks.count(), slices);
  const WeightGradientParts parts(dw, g.out_channels, plan.filter_size(), plan.filter_size(), chunks);
  const int64_t pitch = spread_pitch(stencil.block_results() * lanes),
                sums_pitch = spread_pitch(inputs.size * g.taps() * lanes);

  parallel_for(chunks * slices, [&](int64_t task) {
    const int64_t chunk = task / slices, bundle = task % slices / (outputs.count * inputs.count);
    const auto within = [](Range some, Range all) {
      return Range{all.begin + some.begin, std::min(all.end, all.begin + some.end)};
    };
    const Range in = within(inputs[task % inputs.count], plan.inputs_of(bundle)),
                out = within(outputs[task / inputs.count % outputs.count], plan.outputs_of(bundle));
    if (in.size() <= 0 || out.size() <= 0) return;
    const Range sources = blocks_of(in), filters = blocks_of(out),
                indices = even_part(stencil.blocks.count(), chunks, chunk);
    const Panels panels(filters.size());
    Band band(stencil, band_layout, band_layout.slots_for(in.size()));
    const Scratch<float> gradients(filters.size() * pitch), sums(filters.size() * sums_pitch);
    if (stencil.live_taps < g.taps()) std::fill_n(sums.data(), filters.size() * sums_pitch, 0.0F);
    // A row of the product is a tap and a channel. Those of one tile then mostly read one cache line.
    const int64_t rows = in.size() * stencil.live_taps;
    const Scratch<int64_t> reads(rows), writes(rows);
    for (int64_t row = 0, block = 0; block < sources.size(); ++block) {
      for (int64_t i = 0; i < stencil.live_taps; ++i) {
        for (int64_t c = block * lanes; c < std::min(in.size(), (block + 1) * lanes); ++c, ++row) {
          reads[row] = band_layout.offset_of(c, stencil.phases[0].offsets[i]);
          writes[row] = (c * g.taps() + stencil.phases[0].taps[i]) * lanes;
        }
      }
    }
    float* const first = parts.of(chunk) + (in.begin - plan.inputs_of(bundle).begin) * g.taps();
    Lookahead lookahead;
    for (int64_t index = indices.begin; index < indices.end; ++index) {
      band.move_to(stencil.blocks[index]);
      band.read(x, in);
      for (int64_t i = 0; i < filters.size(); ++i)
        band.read_at_results(dy, filters.begin + i, &gradients[i * pitch], 0);
      lookahead.clear();
      if (index + 1 < indices.end) {
        const Block next = stencil.blocks[index + 1];
        lookahead.add(x, sources, stencil.sources_of(next));
        lookahead.add(dy, filters, stencil.results_of(next));
      } else {
        lookahead.add_rows(first + out.begin * plan.filter_size(), in.size() * g.taps(), plan.filter_size(),
                           out.size());
      }
      const int64_t pixels = band.places(0).count;
      lookahead.spread_over(rows * pixels * filters.size());
      for (int64_t panel = 0; panel < panels.count; ++panel) {
        const Range some = panels[panel];
        multiply(Product{.form = Product::listed,
                         .rows = rows,
                         .depth = pixels,
                         .vectors = some.size(),
                         .a = band.slot(0),
                         .a_rows = reads.data(),
                         .a_depths = band.places(0).reads,
                         .b = &gradients[some.begin * pitch],
                         .b_block = pitch,
                         .c_rows = writes.data(),
                         .accumulate = index > indices.begin}
                     .into(&sums[some.begin * sums_pitch], sums_pitch),
                 lookahead);
      }
    }
    for (int64_t i = 0; i < filters.size(); ++i) {
      store_pixels(&sums[i * sums_pitch],
                   planes_at(first, g.out_channels, plan.filter_size(), 0, (filters.begin + i) * lanes), 0,
                   in.size() * g.taps());
    }
  });
  parts.total();
}

}  // namespace reelgrad::kernels::HWY_NAMESPACE::direct
HWY_AFTER_NAMESPACE();
