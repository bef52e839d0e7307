// The direct algorithm for a first layer whose few filters would leave most lanes empty. Here the lanes are
// neighbouring pixels of a row, and all operands are planes.

#include <array>

#include "core/src/dispatch.h"
#include "ops/src/conv/kernels/weight_gradient_parts.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/src/conv/kernels/planar.cpp"
#include <hwy/foreach_target.h>

#include "ops/src/conv/kernels/direct-inl.h"

HWY_BEFORE_NAMESPACE();
namespace reelgrad::kernels::HWY_NAMESPACE::direct {
namespace {

constexpr int most_filters = std::max<int>(lanes / 2, 1);
/// A tile has this many vectors for each filter.
constexpr int abreast = 3;

/// Up to a vector of results in one row. Offsets are into a slot of the band, and into the first plane of y.
struct Stretch {
  int64_t read, result, count;
};

/// A tap of a channel: where it reads in the band, and its place in a filter.
struct Term {
  int64_t read, weight;
};

class PlanarLayer {
 public:
  explicit PlanarLayer(const ConvGeometry& g)
      : g_(g), stencil_(stencil_of(g, false, l1_floats / 8)), layout_(stencil_, true) {
    for (int64_t c = 0; c < g.in_channels; ++c) {
      for (int64_t i = 0; i < stencil_.live_taps; ++i)
        terms.push_back(
            {layout_.offset_of(c, stencil_.phases[0].offsets[i]), c * g.taps() + stencil_.phases[0].taps[i]});
    }
  }

  int64_t parts() const { return std::min(stencil_.blocks.count(), enough_tasks); }

  /// Calls `body(band, stretches)` for each block of a part. A vector may be read from any place of the band.
  template <class Body>
  void for_each_block(const Input& x, int64_t part, const Body& body) const {
    Band band(stencil_, layout_, g_.in_channels + 1);
    std::vector<Stretch> stretches;
    for (auto [index, end] = even_part(stencil_.blocks.count(), parts(), part); index < end; ++index) {
      band.move_to(stencil_.blocks[index]);
      band.read(x, Range{0, g_.in_channels});
      const Block& results = band.results();
      const int64_t width = results.columns.size();
      const int64_t* reads = band.places(0).reads;
      stretches.clear();
      for (int64_t n = results.images.begin; n < results.images.end; ++n) {
        for (int64_t y = results.rows.begin; y < results.rows.end; ++y, reads += width) {
          const int64_t first =
              n * g_.out_channels * g_.output_plane() + y * g_.columns.output + results.columns.begin;
          for (int64_t i = 0; i < width; i += lanes)
            stretches.push_back({reads[i], first + i, std::min(lanes, width - i)});
        }
      }
      body(band.slot(0), stretches);
    }
  }

  std::vector<Term> terms;

 private:
  const ConvGeometry& g_;
  Stencil stencil_;
  BandLayout layout_;
};

/// `weights` are [terms, Filters], and then the bias.
template <int Filters>
HWY_NOINLINE void filter_block(const float* band, std::span<const Stretch> stretches,
                               std::span<const Term> terms, const float* weights, float* y, int64_t plane) {
  for (size_t first = 0; first < stretches.size(); first += abreast) {
    Stretch some[abreast];
    Floats sums[Filters][abreast];
    REELGRAD_UNROLL
    for (int i = 0; i < abreast; ++i) {
      some[i] = stretches[std::min(first + i, stretches.size() - 1)];
      REELGRAD_UNROLL
      for (int k = 0; k < Filters; ++k) sums[k][i] = splat(weights[terms.size() * Filters + k]);
    }
    for (size_t t = 0; t < terms.size(); ++t) {
      Floats pixels[abreast];
      REELGRAD_UNROLL
      for (int i = 0; i < abreast; ++i) pixels[i] = in_register(load(band + some[i].read + terms[t].read));
      REELGRAD_UNROLL
      for (int k = 0; k < Filters; ++k) {
        const Floats weight = splat(weights[t * Filters + k]);
        REELGRAD_UNROLL
        for (int i = 0; i < abreast; ++i) sums[k][i] = hn::MulAdd(weight, pixels[i], sums[k][i]);
      }
    }
    REELGRAD_UNROLL
    for (int i = 0; i < abreast; ++i) {
      REELGRAD_UNROLL
      for (int k = 0; k < Filters; ++k) {
        float* const to = y + k * plane + some[i].result;
        some[i].count == lanes ? store(sums[k][i], to) : store(sums[k][i], to, some[i].count);
      }
    }
  }
}

/// Adds to `totals`, which are vectors [terms and spare room, Filters].
template <int Filters>
HWY_NOINLINE void sum_block(const float* band, std::span<const Stretch> stretches,
                            std::span<const Term> terms, const float* dy, float* totals, int64_t plane) {
  for (size_t first = 0; first < terms.size(); first += abreast, totals += lanes * abreast * Filters) {
    const float* taps[abreast];
    Floats sums[Filters][abreast];
    REELGRAD_UNROLL
    for (int i = 0; i < abreast; ++i) {
      taps[i] = band + terms[std::min(first + i, terms.size() - 1)].read;
      REELGRAD_UNROLL
      for (int k = 0; k < Filters; ++k) sums[k][i] = zero();
    }
    const auto add = [&](const Stretch& stretch, auto width) REELGRAD_INLINE {
      Floats pixels[abreast];
      REELGRAD_UNROLL
      for (int i = 0; i < abreast; ++i) pixels[i] = in_register(load(taps[i] + stretch.read, width));
      REELGRAD_UNROLL
      for (int k = 0; k < Filters; ++k) {
        const Floats gradient = in_register(load(dy + k * plane + stretch.result, width));
        REELGRAD_UNROLL
        for (int i = 0; i < abreast; ++i) sums[k][i] = hn::MulAdd(gradient, pixels[i], sums[k][i]);
      }
    };
    for (const Stretch& stretch : stretches)
      stretch.count == lanes ? add(stretch, Whole()) : add(stretch, stretch.count);
    REELGRAD_UNROLL
    for (int i = 0; i < abreast; ++i) {
      REELGRAD_UNROLL
      for (int k = 0; k < Filters; ++k) {
        float* const total = totals + (i * Filters + k) * lanes;
        store(load(total) + sums[k][i], total);
      }
    }
  }
}

constexpr auto by_filters = []<int... Counts>(std::integer_sequence<int, Counts...>) {
  return std::array{std::pair{&filter_block<Counts + 1>, &sum_block<Counts + 1>}...};
}
(std::make_integer_sequence<int, most_filters>());

}  // namespace

void planar_forward(const ConvGeometry& g, const Input& x, const float* w, const float* bias, float* y) {
  const PlanarLayer layer(g);
  std::vector<float> weights;
  for (const Term& term : layer.terms) {
    for (int64_t k = 0; k < g.out_channels; ++k)
      weights.push_back(w[k * g.in_channels * g.taps() + term.weight]);
  }
  for (int64_t k = 0; k < g.out_channels; ++k) weights.push_back(bias != nullptr ? bias[k] : 0);
  parallel_for(layer.parts(), [&](int64_t part) {
    layer.for_each_block(x, part, [&](const float* band, std::span<const Stretch> stretches) {
      by_filters.at(g.out_channels - 1)
          .first(band, stretches, layer.terms, weights.data(), y, g.output_plane());
    });
  });
}

void planar_weight_gradient(const ConvGeometry& g, const Input& x, const float* dy, float* dw) {
  const PlanarLayer layer(g);
  const int64_t filter = g.in_channels * g.taps(), terms = std::ssize(layer.terms);
  const WeightGradientParts parts(dw, g.out_channels, filter, filter, layer.parts());
  parallel_for(layer.parts(), [&](int64_t part) {
    const int64_t size = round_up(terms, abreast) * g.out_channels * lanes;
    const Scratch<float> totals(size);
    std::fill_n(totals.data(), size, 0.0F);
    layer.for_each_block(x, part, [&](const float* band, std::span<const Stretch> stretches) {
      by_filters.at(g.out_channels - 1)
          .second(band, stretches, layer.terms, dy, totals.data(), g.output_plane());
    });
    std::fill_n(parts.of(part), g.out_channels * filter, 0.0F);
    for (int64_t t = 0; t < terms; ++t) {
      for (int64_t k = 0; k < g.out_channels; ++k)
        parts.of(part)[k * filter + layer.terms[t].weight] =
            sum_lanes<float>(load(&totals[(t * g.out_channels + k) * lanes]));
    }
  });
  parts.total();
}

}  // namespace reelgrad::kernels::HWY_NAMESPACE::direct
HWY_AFTER_NAMESPACE();
