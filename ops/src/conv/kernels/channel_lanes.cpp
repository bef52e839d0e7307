#include "core/src/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/src/conv/kernels/channel_lanes.cpp"
#include <hwy/foreach_target.h>

#include "ops/src/conv/kernels/channel_lanes-inl.h"
#include "ops/src/conv/kernels/product-inl.h"
#include "ops/src/kernels/channel_transform-inl.h"

HWY_BEFORE_NAMESPACE();
namespace reelgrad::kernels::HWY_NAMESPACE {
namespace {

/// Pixels that are summed on their own before they join a larger sum, which keeps the rounding small.
constexpr int64_t pixels_summed_together = 256;

template <class Value>
HWY_INLINE void place(const float* pixels, const Placement& placement, const Value& value) {
  const auto [to, height, width, pitch, rows, columns] = placement;
  for (int64_t i = 0; i < height; ++i) {
    float* const row = to + (rows != nullptr ? rows[i] : i * pitch);
    for (int64_t j = 0; j < width; ++j, pixels += lanes)
      store(value(load(pixels)), row + (columns != nullptr ? columns[j] : j * lanes));
  }
}

/// Adds `term(offset)`, a pair of a value and its factor, over `count` pixels to sums [2, lanes].
template <class Term>
HWY_INLINE void sum_pixels(int64_t count, float* sums, const Term& term) {
  for (int64_t first = 0; first < count; first += pixels_summed_together) {
    // Two sums of each kind take turns, to hide the latency of the additions.
    Floats values[2] = {zero(), zero()}, products[2] = {zero(), zero()};
    const auto add = [&](int chain, int64_t i) REELGRAD_INLINE {
      const Halves<float> pair = term(i * lanes);
      values[chain] = values[chain] + pair.first;
      products[chain] = hn::MulAdd(pair.first, pair.second, products[chain]);
    };
    const int64_t end = std::min(count, first + pixels_summed_together);
    int64_t i = first;
    for (; i + 2 <= end; i += 2) add(0, i), add(1, i + 1);
    if (i < end) add(0, i);
    store(load(sums) + (values[0] + values[1]), sums);
    store(load(sums + lanes) + (products[0] + products[1]), sums + lanes);
  }
}

}  // namespace

LaneTransform::LaneTransform(const ChannelLayout& layout, const ChannelTransform& transform, int64_t channel)
    : transform_(transform), channel_(channel), channels_(layout.channels) {
  Floats maps[4] = {splat(identity_map.centre), splat(identity_map.slope), splat(identity_map.offset),
                    zero()};
  static_assert(sizeof(ChannelMap<float>) == 4 * sizeof(float));
  if (transform.maps != nullptr)
    load_quad(reinterpret_cast<const float*>(transform.maps + channel), 4, maps, channels_ - channel);
  for (int i = 0; i < 3; ++i) store(maps[i], maps_[i]);
}

HWY_INLINE Floats LaneTransform::scales_of(int64_t image) const {
  if (transform_.plane_scales == nullptr) return splat(1.0F);
  return load(transform_.plane_scales + image * channels_ + channel_, std::min(lanes, channels_ - channel_));
}

void LaneTransform::apply(int64_t image, const float* pixels, const Placement& placement) const {
  const Coefficients k = {load(maps_[0]), load(maps_[1]), load(maps_[2]), zero(), scales_of(image)};
  with_activation(transform_.activation, [&](const auto& activation) REELGRAD_INLINE {
    place(pixels, placement, [&](Floats x) REELGRAD_INLINE { return activation.value(k.map(x)) * k.scale; });
  });
}

void LaneTransform::pass_gradient(int64_t image, const float* pixels, int64_t count, float* gradients,
                                  float* sums) const {
  const Coefficients k = {load(maps_[0]), load(maps_[1]), load(maps_[2]), zero(), scales_of(image)};
  with_activation(transform_.activation, [&](const auto& activation) REELGRAD_INLINE {
    sum_pixels(count, sums, [&](int64_t i) REELGRAD_INLINE {
      const Floats x = load(pixels + i),
                   gradient = activation.gradient(load(gradients + i) * k.scale, k.map(x));
      store(gradient, gradients + i);
      return Halves<float>{gradient, x - k.centre};
    });
  });
}

void LaneReader::transpose(int64_t image, Range pixels, float* flat) const {
  const auto planes = planes_at(input_.data, layout_.channels, layout_.plane, image, channel_);
  if (input_.transform.addend == nullptr) return load_pixels(planes, pixels.begin, pixels.size(), flat);
  // Two tensors are combined first, which leaves one to transpose.
  const int64_t pitch = spread_pitch(pixels.size() + lanes);
  const Scratch<float> rows(lanes * pitch);
  load_piece(layout_, {{image, image + 1}, {channel_, channel_ + planes.count}, pixels}, input_.data,
             input_.transform, rows.data(), pitch);
  load_pixels({rows.data(), pitch, planes.count}, 0, pixels.size(), flat);
}

void LaneReader::read(int64_t image, int64_t first, int64_t image_width, const Placement& placement,
                      float* flat) const {
  const auto [to, height, width, pitch, rows, columns] = placement;
  if (height * width == 0) return;
  const bool in_lanes = !input_.transform.is_identity() && input_.transform.addend == nullptr;
  // Rows of whole vectors are transposed as fast one by one, and can go straight to their places.
  if (input_.transform.is_identity() && flat == nullptr && columns == nullptr && width % lanes == 0) {
    for (int64_t i = 0; i < height; ++i, first += image_width)
      transpose(image, {first, first + width}, to + (rows != nullptr ? rows[i] : i * pitch));
    return;
  }
  const Scratch<float> own(flat == nullptr ? height * width * lanes : 0);
  if (flat == nullptr) flat = own.data();
  const int64_t rows_in_a_run = width == image_width ? height : 1;
  for (int64_t i = 0; i < height; i += rows_in_a_run, first += image_width)
    transpose(image, {first, first + rows_in_a_run * width}, flat + i * width * lanes);
  in_lanes ? lanes_.apply(image, flat, placement)
           : place(flat, placement, [](Floats x) REELGRAD_INLINE { return x; });
}

LaneWriter::LaneWriter(Epilogue& epilogue, int64_t part, int64_t channel)
    : lanes_(epilogue.layout(), epilogue.output().transform, channel),
      epilogue_(epilogue),
      part_(part),
      channels_{channel, std::min(channel + lanes, epilogue.layout().channels)} {}

void LaneWriter::add_moments(const float* values, int64_t count) {
  if (summed_ == 0) store(load(values + count / 2 * lanes), centres_);
  summed_ += count;
  const Floats centre = load(centres_);
  sum_pixels(count, sums_, [&](int64_t i) REELGRAD_INLINE {
    const Floats centred = load(values + i) - centre;
    return Halves<float>{centred, centred};
  });
}

void LaneWriter::write(int64_t image, Range pixels, float* values, const float* source) {
  const ConvOutput<float>& output = epilogue_.output();
  const ChannelLayout& layout = epilogue_.layout();
  const int64_t count = pixels.size();
  const Planes<float> planes = planes_at(output.data, layout.channels, layout.plane, image, channels_.begin);
  if (output.accumulate) {
    const Scratch<float> old(count * lanes);
    load_pixels({planes.first, planes.stride, planes.count}, pixels.begin, count, old.data());
    add_row(values, old.data(), count * lanes);
  }
  // What needs another tensor is cheaper done in that tensor's layout.
  if (output.transform.addend != nullptr || (output.source != nullptr && source == nullptr)) {
    store_pixels(values, planes, pixels.begin, count);
    return epilogue_.finish(part_, {{image, image + 1}, channels_, pixels});
  }
  if (output.source != nullptr) {
    lanes_.pass_gradient(image, source, count, values, sums_);
  } else {
    if (output.sums != nullptr) add_moments(values, count);
    if (!output.transform.is_identity()) lanes_.apply(image, values, {values, 1, count, 0});
  }
  store_pixels(values, planes, pixels.begin, count);
}

void LaneWriter::finish() {
  ChannelSums* const totals = epilogue_.sums_of(part_);
  for (int64_t c = 0; c < channels_.size() && totals != nullptr; ++c) {
    // Moments move to a centre of 0 in double, which has the digits for it.
    const double sum = sums_[c], centre = centres_[c], shift = static_cast<double>(summed_) * centre;
    totals[channels_.begin + c].values += sum + shift;
    totals[channels_.begin + c].products += sums_[lanes + c] + (summed_ > 0 ? centre * (2 * sum + shift) : 0);
  }
}

}  // namespace reelgrad::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
