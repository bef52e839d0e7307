#include "core/src/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/src/fusion/kernels/writer.cpp"
#include <hwy/foreach_target.h>

#include "ops/src/fusion/kernels/lanes-inl.h"
#include "ops/src/kernels/activation-inl.h"
#include "ops/src/kernels/channels_last-inl.h"

HWY_BEFORE_NAMESPACE();
namespace reelgrad::kernels::HWY_NAMESPACE {
namespace {

/// Sums over this many pixels are taken in float32, and theirs in float64.
constexpr int64_t longest_piece = 128;

HWY_INLINE void add_widened(Floats v, double* totals) {
  HWY_ALIGN float values[lanes];
  store(v, values);
  REELGRAD_UNROLL
  for (int64_t i = 0; i < lanes; i += lanes_of<double>) {
    const auto wide = hn::PromoteTo(Tag<double>(), hn::Load(hn::Rebind<float, Tag<double>>(), values + i));
    store(wide + load(totals + i), totals + i);
  }
}

/// To memory that does not take whole vectors one after another.
void put_pixels(const float* values, const Images& to, int64_t block, Range pixels) {
  const auto [batch, channels, plane] = to.layout;
  if (to.blocks == nullptr && !to.channels_last) {
    for (int64_t p = pixels.begin, n = p / plane; p < pixels.end; ++n) {
      const int64_t count = std::min(pixels.end, (n + 1) * plane) - p;
      store_pixels(values + (p - pixels.begin) * lanes,
                   planes_at(to.plain, channels, plane, n, block * lanes), p - n * plane, count);
      p += count;
    }
    return;
  }
  const int64_t width = width_of(block, channels), step = to.blocks != nullptr ? width : channels;
  float* at = (to.blocks != nullptr ? to.blocks[block] : to.plain + block * lanes) + pixels.begin * step;
  // Where pixels lie side by side, each repairs what the whole vector of the one before has overwritten.
  const int64_t whole = width == lanes  ? pixels.size()
                        : step == width ? pixels.size() - (lanes - 1) / width
                                        : 0;
  int64_t i = 0;
  for (; i < whole; ++i, at += step) store(load(values + i * lanes), at);
  for (; i < pixels.size(); ++i, at += step) store(load(values + i * lanes), at, width);
}

bool is_read_from(const Images& images, const Input& in) {
  return images.blocks == in.source.blocks || images.blocks == in.transform.addend.blocks;
}

}  // namespace

Writer::Writer(const Output& out, const ChannelLayout& layout, int64_t parts, int64_t ahead)
    : out_(out),
      layout_(layout),
      ahead_(ahead),
      parts_(out.sums != nullptr ? parts : 0),
      blocks_(blocks_of(layout.channels)),
      blocks_in_place_(
          out.to.blocks != nullptr && !is_read_from(out.to, out.earlier) ? layout.channels / lanes : 0),
      sums_(parts_ * blocks_),
      has_started_(parts_ * blocks_) {
  std::fill_n(has_started_.data(), parts_ * blocks_, false);
}

void Writer::write(int64_t part, int64_t block, Range pixels, float* values) const {
  PartSums* const sums = parts_ > 0 ? &sums_[part * blocks_ + block] : nullptr;
  if (sums != nullptr && !has_started_[part * blocks_ + block]) {
    has_started_[part * blocks_ + block] = true;
    *sums = {};
  }
  for (int64_t p = pixels.begin; p < pixels.end; p += longest_piece, values += longest_piece * lanes)
    write_piece(sums, block, {p, std::min(pixels.end, p + longest_piece)}, values);
}

void Writer::write_piece(PartSums* sums, int64_t block, Range pixels, float* values) const {
  const int64_t channels = layout_.channels, count = pixels.size(), ahead = ahead_;
  const bool is_whole = out_.to.blocks != nullptr && width_of(block, channels) == lanes;
  float* const last_stop = is_whole ? out_.to.blocks[block] + pixels.begin * lanes : values;
  HWY_ALIGN float spare[2][longest_piece * lanes];

  // Each step goes from `values` to where they belong, or with another to follow leaves them in place.
  const bool has_gradient_step = out_.slope.source || out_.against;
  const auto target_before = [&](bool more_steps) { return more_steps ? values : last_stop; };
  const bool adds_bias_last = out_.transform && out_.transform.maps == nullptr && !out_.earlier.source &&
                              !has_gradient_step && sums == nullptr;
  if (out_.bias != nullptr && !adds_bias_last) {
    const Floats bias = load_block(out_.bias, block, channels);
    float* const to = target_before(out_.earlier.source || has_gradient_step || out_.transform);
    in_rounds(count, [&](int64_t i, int)
                         REELGRAD_INLINE { store(load(values + i * lanes) + bias, to + i * lanes); });
    values = to;
  }
  if (out_.earlier.source) {
    const Grid earlier = view(out_.earlier, block, pixels, spare[0]);
    float* const to = target_before(has_gradient_step || static_cast<bool>(out_.transform));
    in_rounds(count, [&](int64_t i, int chain) REELGRAD_INLINE {
      fetch_ahead(earlier.data + i * earlier.step, chain, ahead);
      store(load(values + i * lanes) + load(earlier.data + i * earlier.step), to + i * lanes);
    });
    values = to;
  }

  Floats totals[2] = {zero(), zero()}, products[2] = {zero(), zero()};
  if (has_gradient_step) {
    const Input& slope = out_.slope;
    const Grid reference = view({slope.source ? slope.source : out_.against}, block, pixels, spare[0]);
    const Grid against =
        slope.source && out_.against ? view({out_.against}, block, pixels, spare[1]) : reference;
    const ChannelMaps* const maps = slope.transform.maps;
    const Floats centre = maps != nullptr ? load_block(maps->centre.data(), block, channels) : zero(),
                 factor = maps != nullptr ? load_block(maps->slope.data(), block, channels) : splat(1.0F),
                 offset = maps != nullptr ? load_block(maps->offset.data(), block, channels) : zero(),
                 other_centre = out_.against ? load_block(out_.centres, block, channels) : zero();
    const float *from = values, *x = reference.data, *other = against.data;
    const bool is_one_source = x == other && reference.step == lanes &&
                               (!out_.against || (maps != nullptr && maps->centre.data() == out_.centres));
    float* to = values = target_before(static_cast<bool>(out_.transform));
    activations::with<float>(slope.transform.activation, [&](auto activation) REELGRAD_INLINE {
      const auto one = [&](int64_t i, int chain, Floats at_slope, Floats centred) REELGRAD_INLINE {
        const Floats g = activation.gradient(load(from + i * lanes), hn::MulAdd(at_slope, factor, offset));
        totals[chain % 2] = totals[chain % 2] + g;
        products[chain % 2] = hn::MulAdd(g, centred, products[chain % 2]);
        fetch_ahead(to + i * lanes, chain, ahead);
        store(g, to + i * lanes);
      };
      if (is_one_source) {
        in_rounds(count, [&](int64_t i, int chain) REELGRAD_INLINE {
          fetch_ahead(x + i * lanes, chain, ahead);
          const Floats centred = load(x + i * lanes) - centre;
          one(i, chain, centred, centred);
        });
      } else {
        for (int64_t i = 0; i < count; ++i, x += reference.step, other += against.step) {
          fetch_ahead(other, 0, ahead);
          one(i, 0, load(x) - centre, load(other) - other_centre);
          std::swap(totals[0], totals[1]), std::swap(products[0], products[1]);
        }
      }
    });
  } else if (sums != nullptr) {
    // Around a rough mean, the variance suffers no cancellation.
    if (sums->count == 0) {
      Floats total = zero();
      const int64_t step = count >= 32 ? 5 : 1;  // a sample, which no round width keeps to one column
      for (int64_t i = 0; i < count; i += step) total = total + load(values + i * lanes);
      const Floats mean = total / splat(static_cast<float>(step > 1 ? ceil_div(count, 5) : count));
      store(hn::IfThenElseZero(hn::IsFinite(mean), mean), sums->centre);
    }
    const Floats centre = load(sums->centre);
    in_rounds(count, [&](int64_t i, int chain) REELGRAD_INLINE {
      const Floats centred = load(values + i * lanes) - centre;
      totals[chain % 2] = totals[chain % 2] + centred;
      products[chain % 2] = hn::MulAdd(centred, centred, products[chain % 2]);
    });
  }
  if (sums != nullptr) {
    add_widened(totals[0] + totals[1], sums->values);
    add_widened(products[0] + products[1], sums->products);
    sums->count += count;
  }

  if (out_.transform || values != last_stop)
    apply(out_.transform, layout_, block, {.first = pixels.begin, .count = count, .ahead = ahead}, {values},
          {last_stop}, adds_bias_last ? out_.bias : nullptr);
  if (!is_whole && out_.to) put_pixels(values, out_.to, block, pixels);
}

void Writer::finish() const {
  if (out_.sums == nullptr) return;
  out_.sums->resize(layout_.channels);
  constexpr int64_t sums_per_task = 128;
  parallel_ranges(blocks_, ceil_div(sums_per_task, parts_), [&](int64_t begin, int64_t end) {
    for (int64_t block = begin; block < end; ++block) {
      double values[lanes] = {}, products[lanes] = {};
      for (int64_t part = 0; part < parts_; ++part) {
        if (!has_started_[part * blocks_ + block]) continue;
        const PartSums& sums = sums_[part * blocks_ + block];
        for (int64_t i = 0; i < lanes; ++i) {
          const double centre = sums.centre[i],
                       whole = sums.values[i] + centre * static_cast<double>(sums.count);
          values[i] += whole;
          products[i] += sums.products[i] + centre * (whole + sums.values[i]);
        }
      }
      for (int64_t i = 0; i < width_of(block, layout_.channels); ++i)
        (*out_.sums)[block * lanes + i] = {values[i], products[i]};
    }
  });
}

}  // namespace reelgrad::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
