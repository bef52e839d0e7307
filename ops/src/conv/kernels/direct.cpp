// Direct convolution: each block of results is a matrix product of a band and the packed weights. The input's
// gradient is the same, on the adjoint stencil.

#include "core/src/dispatch.h"
#include "ops/src/conv/kernels/conv.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/src/conv/kernels/direct.cpp"
#include <hwy/foreach_target.h>

#include "ops/src/conv/kernels/direct-inl.h"

HWY_BEFORE_NAMESPACE();
namespace reelgrad::kernels::HWY_NAMESPACE::direct {
namespace {

/// Blocks have enough pixels to pay for reading the weights, and no more, so that they stay in cache.
int64_t results_per_block(const ConvPlan& plan, bool adjoint) {
  const ConvGeometry& g = plan.geometry;
  constexpr int64_t pixels = 128;
  if (adjoint && g.rows.stride * g.columns.stride > 1) return 4 * pixels;  // shared among the phases
  if (!adjoint && !g.is_pointwise() && g.in_channels <= picture_channels)
    return 3 * pixels;  // little work for each
  return plan.bundles.out * plan.filter_size() > l2_floats / 2 ? 2 * pixels : pixels;
}

/// One pass. A task takes the blocks of pixels of one part, for some panels of one bundle.
class Convolution {
 public:
  Convolution(const ConvPlan& plan, bool adjoint, const Input& in, ConvWeights w, const Output& out)
      : plan_(plan),
        adjoint_(adjoint),
        in_(in),
        stencil_(stencil_of(plan.geometry, adjoint, results_per_block(plan, adjoint))),
        band_layout_(stencil_, !plan.geometry.is_pointwise() && BandLayout::suits_planes(in)),
        weights_(plan, stencil_, w, adjoint, stencil_.blocks.count() > 2),
        parts_(count_parts()),
        depths_(weights_.depth_of(0).size(), deepest_slice / std::max<int64_t>(stencil_.live_taps, 1), lanes),
        weights_are_cold_(stencil_.blocks.count() <= 2 ||
                          plan.bundles.out * plan.filter_size() > l2_floats / 2),
        writer_(out, adjoint ? plan.geometry.input_layout() : plan.geometry.output_layout(), parts_) {
    if (plan.geometry.is_pointwise()) return;
    depth_offsets_.reserve(depths_.size * stencil_.live_taps);
    for (const Stencil::Phase& phase : stencil_.phases) {
      for (int64_t c = 0; c < depths_.size; ++c) {
        for (const int64_t offset : phase.offsets)
          depth_offsets_.push_back(band_layout_.offset_of(c, offset));
      }
    }
  }

  void run() const {
    const int64_t panels = Panels(blocks_of(weights_.results_of(0).size())).count,
                  bundles = plan_.bundles.count;
    // Results that several slices of the depth add to wait in L2.
    const int64_t panel_size = panel_vectors * lanes * stencil_.block_results();
    int64_t slices = depths_.count > 1 ? std::min(panels, ceil_div(panels * panel_size, l2_floats / 2)) : 1;
    slices *= cuts_to_fill(get_num_threads(), parts_ * bundles * slices, panels / slices);
    parallel_for(parts_ * bundles * slices, [&](int64_t task) {
      const int64_t bundle = task / slices % bundles;
      const Panels all(blocks_of(weights_.results_of(bundle).size()));
      const Range mine = even_part(all.count, slices, task % slices);
      if (mine.size() > 0) run_task(task / (slices * bundles), bundle, all, mine);
    });
    writer_.finish();
  }

 private:
  int64_t count_parts() const {
    const int64_t blocks = stencil_.blocks.count(), parts = parts_for(stencil_.all_results(), blocks);
    return blocks < 4 * parts && blocks % parts != 0 ? blocks : parts;
  }

  void run_task(int64_t part, int64_t bundle, const Panels& panels, Range mine) const {
    const Range inputs = weights_.depth_of(bundle),
                indices = even_part(stencil_.blocks.count(), parts_, part);
    const int64_t first_result = weights_.results_of(bundle).begin / lanes;
    const int64_t pitch = spread_pitch(stencil_.block_results() * lanes);
    const int64_t slices = ceil_div(inputs.size(), depths_.size);
    const auto depth_of = [&](int64_t slice) {
      return Range{depths_[slice].begin, std::min(depths_[slice].end, inputs.size())};
    };
    const auto sources_of = [&](int64_t slice) { return blocks_of(shifted(depth_of(slice), inputs.begin)); };
    Band band(stencil_, band_layout_, band_layout_.slots_for(depths_.size));
    const Scratch<float> results((slices > 1 ? panels[mine].size() : panel_vectors) * pitch),
        spare(weights_.spare_size(depths_.size));
    Lookahead lookahead;
    Block cells = stencil_.blocks[indices.begin];
    for (int64_t index = indices.begin; index < indices.end; ++index) {
      const Block next_cells = index + 1 < indices.end ? stencil_.blocks[index + 1] : cells;
      const Range written = stencil_.results_of(cells);
      band.move_to(cells);
      for (int64_t slice = 0; slice < slices; ++slice) {
        band.read(in_, shifted(depth_of(slice), inputs.begin));
        const bool is_last = slice + 1 == slices, is_final = is_last && index + 1 == indices.end;
        const Range next_sources = is_final ? Range{} : sources_of(is_last ? 0 : slice + 1);
        const Range next_pixels = stencil_.sources_of(is_last ? next_cells : cells);
        for (int64_t panel = mine.begin, share = ceil_div(next_sources.size(), mine.size()); panel < mine.end;
             ++panel) {
          const Range blocks = panels[panel];
          const bool wraps = panel + 1 == mine.end;
          const Range next_blocks = panels[wraps ? mine.begin : panel + 1];
          const int64_t next_slice = !wraps ? slice : is_last ? 0 : slice + 1;
          const int64_t fetched = next_sources.begin + (panel - mine.begin) * share;
          lookahead.clear();
          if (!wraps || !is_final) {
            if (weights_are_cold_) weights_.add_to(lookahead, {bundle, next_blocks, depth_of(next_slice)});
            if (next_slice == 0 || next_slice + 1 == slices) {
              lookahead.add(writer_.output(), shifted(next_blocks, first_result),
                            wraps && is_last ? stencil_.results_of(next_cells) : written);
            }
          }
          lookahead.add(in_, {fetched, std::min(next_sources.end, fetched + share)}, next_pixels);

          Product product = {.form = Product::by_pixels,
                             .rows = 0,
                             .depth = 0,
                             .vectors = blocks.size(),
                             .a = band.slot(0),
                             .a_block = band.pitch(),
                             .accumulate = slice > 0};
          float* const kept =
              results.data() + (slices > 1 ? blocks.begin - panels.start(mine.begin) : 0) * pitch;
          for (int64_t v = 0; v < blocks.size(); ++v)
            product.c[v] = band.place(writer_, first_result + blocks.begin + v, kept + v * pitch);
          multiply_phases(product, band, {bundle, blocks, depth_of(slice)}, spare.data(), lookahead);
          for (int64_t v = 0; is_last && v < blocks.size(); ++v)
            band.write(writer_, part, first_result + blocks.begin + v, product.c[v]);
        }
      }
      cells = next_cells;
    }
  }

  void multiply_phases(Product& product, const Band& band, const PackedWeights::Piece& piece, float* spare,
                       Lookahead& lookahead) const {
    const PackedWeights::Packed weights = weights_.get(piece, spare);
    const int64_t channels = piece.depth.size();
    for (int64_t v = 0; stencil_.has_idle_results && !product.accumulate && v < product.vectors; ++v)
      std::fill_n(product.c[v], band.results().cells() * lanes, 0.0F);
    int64_t work = 0, taps_before = 0;
    for (std::size_t i = 0; i < stencil_.phases.size(); ++i)
      work += band.places(i).count * std::ssize(stencil_.phases[i].taps);
    lookahead.spread_over(work * channels * product.vectors);
    for (std::size_t i = 0; i < stencil_.phases.size(); ++i) {
      const int64_t taps = std::ssize(stencil_.phases[i].taps);
      product.rows = band.places(i).count, product.depth = channels * taps;
      product.b = weights.of_phase(taps_before, taps);
      product.groups = groups_of(plan_, adjoint_, taps, piece.depth.begin, piece.blocks.begin);
      if (!depth_offsets_.empty()) {
        product.form = Product::listed, product.b_step = weights.pitch;
        product.a_rows = band.places(i).reads, product.c_rows = band.places(i).writes;
        product.a_depths = &depth_offsets_[taps_before * depths_.size];
      }
      multiply(product, lookahead);
      taps_before += taps;
    }
  }

  const ConvPlan& plan_;
  bool adjoint_;
  const Input& in_;
  Stencil stencil_;
  BandLayout band_layout_;
  PackedWeights weights_;
  int64_t parts_;
  Cut depths_;  // the channels that are summed over
  bool weights_are_cold_;
  Writer writer_;
  std::vector<int64_t> depth_offsets_;  // [phases, channels of a slice, taps]; none for a pointwise layer
};

void forward(const ConvPlan& plan, const Input& x, ConvWeights w, const Output& y) {
  const bool only_writes = !y.earlier.source && !y.slope.source && y.sums == nullptr && !y.transform;
  if (plan.prefers_planes && BandLayout::suits_planes(x) && y.to.is_planar() && only_writes)
    return planar_forward(plan.geometry, x, w.data, y.bias, y.to.plain);
  convolve(plan, false, x, w, y);
}

bool joins(const ConvPlan& plan) { return plan.geometry.is_pointwise() && plan.bundles.count == 1; }

void backward(const ConvPlan& plan, const ConvGradients& pass) {
  if (pass.dw != nullptr && joins(plan)) return pointwise_gradients(plan, pass);
  const bool in_planes = plan.prefers_planes && BandLayout::suits_planes(pass.x) &&
                         pass.dy.source.is_planar() && !pass.dy.transform;
  if (pass.dw != nullptr && in_planes) {
    planar_weight_gradient(plan.geometry, pass.x, pass.dy.source.plain, pass.dw);
  } else if (pass.dw != nullptr) {
    weight_gradient(plan, pass.x, pass.dy, pass.dw);
  }
  if (pass.dx != nullptr) convolve(plan, true, pass.dy, pass.w, *pass.dx);
}

}  // namespace

void convolve(const ConvPlan& plan, bool adjoint, const Input& in, ConvWeights w, const Output& out) {
  Convolution(plan, adjoint, in, w, out).run();
}

ConvKernels all_kernels() { return {forward, backward, joins}; }

}  // namespace reelgrad::kernels::HWY_NAMESPACE::direct
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace reelgrad::kernels {

ConvKernels direct_kernels() { return REELGRAD_DISPATCH(direct::all_kernels)(); }

}  // namespace reelgrad::kernels
#endif
