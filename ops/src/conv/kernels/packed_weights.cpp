#include "core/src/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/src/conv/kernels/packed_weights.cpp"
#include <hwy/foreach_target.h>

#include "ops/src/conv/kernels/direct-inl.h"
#include "ops/src/kernels/channels_last-inl.h"

HWY_BEFORE_NAMESPACE();
namespace reelgrad::kernels::HWY_NAMESPACE::direct {

PackedWeights::PackedWeights(const ConvPlan& plan, const Stencil& stencil, ConvWeights w, bool adjoint,
                             bool at_once)
    : plan_(plan),
      stencil_(stencil),
      w_(w.data),
      adjoint_(adjoint),
      blocks_(blocks_of(results_of(0).size())),
      depth_(depth_of(0).size()) {
  if (!at_once && w.prepared == nullptr) return;
  PreparedWeights::Key key = {adjoint ? "adjoint panels" : "panels"};
  if (w.prepared != nullptr) {
    key.sizes = {plan.geometry.groups};
    for (const Stencil::Phase& phase : stencil.phases) {
      key.sizes.insert(key.sizes.end(), phase.taps.begin(), phase.taps.end());
      key.sizes.push_back(-1);
    }
  }
  form_.emplace(w.prepared, key, offset_of({plan.bundles.count, {}, {}}), [&](float* to) {
    const int64_t count = Panels(blocks_).count, size = panel_vectors * lanes * depth_ * stencil.live_taps;
    parallel_ranges(plan.bundles.count * count, detail::rows_per_task(2 * size),
                    [&](int64_t begin, int64_t end) {
                      for (int64_t task = begin; task < end; ++task) {
                        const int64_t bundle = task / count;
                        const Panels panels(blocks_of(results_of(bundle).size()));
                        if (task % count >= panels.count) continue;
                        const Piece piece = {bundle, panels[task % count], {0, depth_of(bundle).size()}};
                        pack(piece, to + offset_of(piece), depth_, 0);
                      }
                    });
  });
}

void PackedWeights::pack(const Piece& piece, float* to, int64_t whole_depth, int64_t first) const {
  const int64_t taps = plan_.geometry.taps(), row = plan_.filter_size(), pitch = piece.blocks.size() * lanes;
  const int64_t channels = results_of(piece.bundle).size();
  const float* const w = w_ + piece.bundle * plan_.bundles.out * row;
  if (adjoint_ && taps == 1 && stencil_.live_taps == 1) {
    for (int64_t k = piece.depth.begin; k < piece.depth.end; ++k) {
      for (int64_t block = piece.blocks.begin; block < piece.blocks.end; ++block, to += lanes)
        store(load_block(w + k * row, block, channels), to);
    }
    return;
  }
  // Whole filters with a result's channel in each lane, from which the live taps are then taken.
  const bool takes_all = !adjoint_ && stencil_.live_taps == taps;
  const int64_t batch = takes_all ? piece.depth.size() : adjoint_ ? 1 : lanes;
  const Scratch<float> filters(takes_all ? 0 : batch * taps * lanes);
  const auto pack_batch = [&](int64_t block, int64_t k) {
    const int64_t count = std::min(batch, piece.depth.end - k), width = width_of(block, channels);
    float* const column = to + (block - piece.blocks.begin) * lanes;
    load_pixels(adjoint_ ? Planes<const float>{w + k * row + block * lanes * taps, taps, width}
                         : Planes<const float>{w + block * lanes * row + k * taps, row, width},
                0, count * taps, takes_all ? column : filters.data(), takes_all ? pitch : lanes);
    if (takes_all) return;
    int64_t taps_before = 0;
    for (const Stencil::Phase& phase : stencil_.phases) {
      float* at = column + (taps_before * whole_depth + (k - first) * std::ssize(phase.taps)) * pitch;
      for (int64_t i = 0; i < count; ++i) {
        for (const int64_t tap : phase.taps) store(load(&filters[(i * taps + tap) * lanes]), at), at += pitch;
      }
      taps_before += std::ssize(phase.taps);
    }
  };
  for (int64_t k = piece.depth.begin; k < piece.depth.end; k += batch) {
    for (int64_t block = piece.blocks.begin; block < piece.blocks.end; ++block) pack_batch(block, k);
  }
}

PackedWeights::Packed PackedWeights::get(const Piece& piece, float* spare) const {
  const int64_t pitch = piece.blocks.size() * lanes;
  if (form_) return {form_->data() + offset_of(piece), depth_, piece.depth.begin, pitch};
  pack(piece, spare, piece.depth.size(), piece.depth.begin);
  return {spare, piece.depth.size(), 0, pitch};
}

void PackedWeights::add_to(Lookahead& lookahead, const Piece& piece) const {
  if (form_) {
    const Packed packed = get(piece, nullptr);
    int64_t taps_before = 0;
    for (const Stencil::Phase& phase : stencil_.phases) {
      const int64_t taps = std::ssize(phase.taps);
      lookahead.add(packed.of_phase(taps_before, taps), piece.depth.size() * taps * packed.pitch);
      taps_before += taps;
    }
    return;
  }
  const int64_t taps = plan_.geometry.taps(), row = plan_.filter_size();
  const Range results = {piece.blocks.begin * lanes,
                         std::min(results_of(piece.bundle).size(), piece.blocks.end * lanes)};
  const Range out = adjoint_ ? piece.depth : results, in = adjoint_ ? results : piece.depth;
  lookahead.add_rows(w_ + (piece.bundle * plan_.bundles.out + out.begin) * row + in.begin * taps,
                     in.size() * taps, row, out.size());
}

}  // namespace reelgrad::kernels::HWY_NAMESPACE::direct
HWY_AFTER_NAMESPACE();
