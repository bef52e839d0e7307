// 1x1 convolution. With the pixels of a block as columns, small images side by side, each pass is a matrix
// product:
//   y = w * x        dx = transposed(w) * dy        dw = dy * transposed(x)
// The last two share the packed dy, so a backward pass reads x and dy once.

#include <bit>
#include <optional>

#include "core/src/dispatch.h"
#include "ops/src/conv/kernels/weight_gradient_parts.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/src/conv/kernels/conv_pointwise.cpp"
#include <hwy/foreach_target.h>

#include "ops/src/conv/kernels/block_output-inl.h"
#include "ops/src/kernels/channels_last-inl.h"

HWY_BEFORE_NAMESPACE();
namespace reelgrad::kernels::HWY_NAMESPACE::pointwise {
namespace {

/// Fewer channels in a task do not pay for the packing that it repeats.
constexpr int64_t fewest_channels = 24;
/// Of a source, packed at once. This is the depth of the product, whose panel of B then stays in L1.
constexpr int64_t most_source_channels = 128;

/// Sees each plane as one row, which can be cut anywhere.
ConvGeometry flattened(ConvGeometry g) {
  g.columns = {.input = g.input_plane(), .output = g.output_plane()};
  g.rows = {};
  return g;
}

/// One pass from a source to a target: from x to y, or with `adjoint` from dy to dx, dw or both. The blocks,
/// the chunks and the source's pieces decide what is summed together, and follow from the shape alone. The
/// slices follow the real threads.
class Pass {
 public:
  Pass(const ConvGeometry& g, bool adjoint, const ConvInput<float>& source)
      : g_(flattened(g)),
        adjoint_(adjoint),
        source_(source),
        source_layout_(adjoint ? g.output_layout() : g.input_layout()),
        target_layout_(adjoint ? g.input_layout() : g.output_layout()),
        sources_(source_layout_.channels / g.groups),
        targets_(target_layout_.channels / g.groups),
        blocks_(
            cut_into_blocks(g_, packed_floats / (std::min(sources_, most_source_channels) +
                                                 (adjoint ? std::min(targets_, most_source_channels) : 0)))),
        pitch_(spread_pitch(blocks_.most_cells() + lanes)),
        packed_rows_(evenly_spaced(most_source_channels, pitch_)) {}

  /// Chunks of the blocks, whose weight gradients are written apart. Those are small beside x and dy.
  int64_t chunks() const {
    constexpr int64_t values_per_weight = 4;
    const int64_t values = g_.batch * g_.output_plane() * (g_.in_channels + g_.out_channels);
    return std::bit_floor(static_cast<uint64_t>(std::clamp<int64_t>(
        values / values_per_weight / g_.weight_count(), 1, std::min(enough_tasks, blocks_.count()))));
  }

  /// Whether tasks that have all the source's channels, as dx needs, are enough for the threads.
  bool can_do_both() const {
    const int64_t tasks = chunks() * g_.groups;
    return cuts_for_threads(g_, tasks, targets_ * sources_, 1) <=
           std::max<int64_t>(1, targets_ / std::max(panel_width, fewest_channels));
  }

  /// Without a target's data it writes only dw, and without `x` only the target.
  void run(const float* w, const ConvOutput<float>& target, const ConvInput<float>* x = nullptr,
           float* dw = nullptr) const {
    const int64_t parts = x != nullptr ? chunks() : blocks_.count();
    // A slice of x, transposed, or of a target that is summed over several pieces, stays in L2.
    const bool kept = x != nullptr || sources_ > most_source_channels || blocks_.images.size > 1;
    const int64_t slices =
        kept ? ceil_div(targets_,
                        std::max(panel_width, (x != nullptr ? 1 : 2) * packed_floats / blocks_.most_cells()))
             : 1;
    const int64_t cuts =
        cuts_for_threads(g_, parts * g_.groups * slices, targets_ / slices,
                         x != nullptr ? std::max(panel_width, fewest_channels) : fewest_channels);
    const Cut target_slices(targets_, ceil_div(targets_, slices * cuts), x != nullptr ? lanes : 1);
    const int64_t source_cuts =
        target.data != nullptr
            ? 1
            : cuts_for_threads(g_, parts * g_.groups * target_slices.count, sources_, fewest_channels);
    const Cut source_slices(sources_, ceil_div(sources_, source_cuts));

    Epilogue epilogue(target_layout_, target, blocks_.count());
    const WeightGradientParts dw_parts(dw, g_.weight_count(), x != nullptr ? parts : 1);
    const Operands operands = {w,
                               epilogue,
                               x,
                               evenly_spaced(target_slices.size, adjoint_ ? 1 : sources_),
                               evenly_spaced(x != nullptr ? most_source_channels : 0, targets_),
                               evenly_spaced(x != nullptr ? blocks_.most_cells() : 0,
                                             std::min(panel_width, round_up(target_slices.size, lanes)))};
    const int64_t tasks = parts * g_.groups * target_slices.count * source_slices.count;
    const auto first_step = [&](int64_t task) {
      const int64_t slice = task / source_slices.count, part = slice / target_slices.count / g_.groups;
      return Step{even_part(blocks_.count(), parts, part).begin, slice / target_slices.count % g_.groups,
                  source_slices[task % source_slices.count], target_slices[slice % target_slices.count]};
    };
    parallel_for(tasks, [&](int64_t task) {
      const int64_t part = task / (tasks / parts), end = even_part(blocks_.count(), parts, part).end;
      Step step = first_step(task);
      for (const int64_t first = step.block; step.block < end; ++step.block) {
        Step next = step;
        if (++next.block == end) next = first_step(std::min(task + 1, tasks - 1));
        run_step(operands, step, next, x != nullptr ? dw_parts.of(part) : nullptr, step.block > first);
      }
    });
    epilogue.total();
    dw_parts.total();
  }

 private:
  struct Operands {
    const float* w;
    Epilogue& epilogue;
    const ConvInput<float>* x;
    std::vector<int64_t> w_rows, dw_rows, transposed_rows;
  };
  /// One block of a task. Channels count from the group's first.
  struct Step {
    int64_t block, group;
    Range sources, targets;
  };

  TensorPiece source_piece(const Step& step, int64_t index) const {
    const Range channels = Cut(step.sources.size(), most_source_channels)[index];
    return piece_of(blocks_, blocks_[step.block],
                    shifted(channels, step.group * sources_ + step.sources.begin));
  }
  TensorPiece target_piece(const Step& step) const {
    return piece_of(blocks_, blocks_[step.block], shifted(step.targets, step.group * targets_));
  }

  /// To [panels, pixels, panel].
  void transpose(const ConvInput<float>& x, TensorPiece piece, int64_t panel, float* to) const {
    const Range channels = piece.channels;
    const int64_t cells = piece.images.size() * piece.pixels.size();
    const Scratch<float> rows(lanes * pitch_);
    for (int64_t c = 0; c < channels.size(); c += lanes) {
      piece.channels = {channels.begin + c, std::min(channels.end, channels.begin + c + lanes)};
      load_piece(target_layout_, piece, x.data, x.transform, rows.data(), pitch_);
      load_pixels({rows.data(), pitch_, piece.channels.size()}, 0, cells,
                  to + c / panel * cells * panel + c % panel, panel);
    }
  }

  void run_step(const Operands& operands, const Step& step, const Step& next, float* dw,
                bool adds_to_dw) const {
    const TensorPiece target = target_piece(step);
    const int64_t cells = target.images.size() * target.pixels.size(), width = step.targets.size();
    const int64_t panel =
        dw != nullptr && blocks_.most_cells() > 1 ? operands.transposed_rows[1] : panel_width;
    const int64_t pieces = ceil_div(step.sources.size(), most_source_channels);
    const Scratch<float> packed(std::min(sources_, most_source_channels) * pitch_),
        transposed(dw != nullptr ? round_up(width, panel) * cells : 0);
    if (dw != nullptr) transpose(*operands.x, target, panel, transposed.data());
    std::optional<BlockOutput> output;
    if (operands.w != nullptr) output.emplace(blocks_, step.block, target.channels, operands.epilogue);
    Lookahead next_x;
    if (dw != nullptr) next_x.add(*operands.x, target_layout_, target_piece(next));
    for (int64_t index = 0; index < pieces; ++index) {
      const TensorPiece source = source_piece(step, index);
      const int64_t depth = source.channels.size(), in_group = source.channels.begin - step.group * sources_;
      const int64_t first_weight = adjoint_ ? source.channels.begin * targets_ + step.targets.begin
                                            : target.channels.begin * sources_ + in_group;
      load_piece(source_layout_, source, source_.data, source_.transform, packed.data(), pitch_);
      Lookahead soon(&next_x);
      if (dw != nullptr && output && pieces > 1) soon.add(operands.w + first_weight, width, targets_, depth);
      soon.add(source_, source_layout_,
               index + 1 < pieces ? source_piece(step, index + 1) : source_piece(next, 0));
      if (dw != nullptr) {
        multiply({.rows = depth,
                  .columns = width,
                  .depth = cells,
                  .a = packed.data(),
                  .a_rows = packed_rows_.data(),
                  .a_step = 1,
                  .b = transposed.data(),
                  .b_rows = operands.transposed_rows.data(),
                  .b_panel_stride = cells * panel,
                  .c = dw + first_weight,
                  .c_rows = operands.dw_rows.data(),
                  .accumulate = adds_to_dw,
                  .lookahead = &soon,
                  .c_is_cold = !adds_to_dw || pieces > 1});
      }
      if (!output) continue;
      output->add({.depth = depth,
                   .a = operands.w + first_weight,
                   .a_rows = operands.w_rows.data(),
                   .a_step = adjoint_ ? targets_ : 1,
                   .b = packed.data(),
                   .b_rows = packed_rows_.data(),
                   .lookahead = &soon},
                  index + 1 == pieces);
    }
  }

  ConvGeometry g_;
  bool adjoint_;
  ConvInput<float> source_;
  ChannelLayout source_layout_, target_layout_;
  int64_t sources_, targets_;  // channels of a group
  Tiling blocks_;
  int64_t pitch_;
  std::vector<int64_t> packed_rows_;
};

void forward(const ConvGeometry& g, const ConvInput<float>& x, ConvWeights<float> w,
             const ConvOutput<float>& y) {
  Pass(g, false, x).run(w.data, y);
}

void input_gradient(const ConvGeometry& g, const float* dy, ConvWeights<float> w,
                    const ConvOutput<float>& dx) {
  Pass(g, true, {dy}).run(w.data, dx);
}

void weight_gradient(const ConvGeometry& g, const ConvInput<float>& x, const float* dy, float* dw) {
  Pass(g, true, {dy}).run(nullptr, {nullptr}, &x, dw);
}

/// The bits are the same either way.
void backward(const ConvGeometry& g, const ConvInput<float>& x, const ConvInput<float>& dy,
              ConvWeights<float> w, const ConvOutput<float>& dx, float* dw) {
  const Pass pass(g, true, dy);
  if (pass.can_do_both()) return pass.run(w.data, dx, &x, dw);
  pass.run(nullptr, {nullptr}, &x, dw);
  pass.run(w.data, dx);
}

}  // namespace

ConvAlgorithm<float> algorithm() {
  return {"pointwise", forward, input_gradient, weight_gradient, [](const ConvGeometry&) { return true; },
          backward};
}

}  // namespace reelgrad::kernels::HWY_NAMESPACE::pointwise
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace reelgrad::kernels {

ConvAlgorithm<float> pointwise_conv() { return REELGRAD_DISPATCH(pointwise::algorithm)(); }

}  // namespace reelgrad::kernels
#endif
