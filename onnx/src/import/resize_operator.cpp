// Resize and Upsample. What `interpolate` does goes there; the rest is done a dimension at a time.

#include <reelgrad/core/factory.h>
#include <reelgrad/ops.h>

#include <algorithm>
#include <cmath>

#include "onnx/src/import/operators.h"

namespace reelgrad::detail::onnx {
namespace {

constexpr int64_t largest_resized = 1 << 20;

/// What happens to one dimension.
struct Stretch {
  int64_t dim, input, output;
  double scale;
  double crop_start = 0, crop_end = 1;

  /// The output's length before it is rounded.
  double length() const { return scale * static_cast<double>(input); }
  bool is_exact() const { return std::abs(length() - static_cast<double>(output)) < 1e-4; }
};

class Resizer {
 public:
  explicit Resizer(const Call& call)
      : call_(call),
        is_old_(call.node.type == "Upsample" || call.opset < 11),
        mode_(call.node.text("mode", "nearest")),
        coordinates_(call.node.text("coordinate_transformation_mode", is_old_ ? "asymmetric" : "half_pixel")),
        antialias_(call.node.integer("antialias", 0) != 0) {
    check(mode_ == "nearest" || mode_ == "linear" || mode_ == "cubic", "its mode {:.40} is not supported",
          mode_);
    read_stretches();
  }

  Tensor result() const {
    Tensor x = call_.input();
    if (is_interpolation()) {
      InterpolateOptions options = {.size = {x.shape().begin() + 2, x.shape().end()}};
      for (const Stretch& s : stretches_) options.size[s.dim - 2] = s.output;
      if (mode_ == "linear") {
        options.mode = x.dim() == 3   ? InterpolateMode::linear
                       : x.dim() == 4 ? InterpolateMode::bilinear
                                      : InterpolateMode::trilinear;
        options.align_corners = coordinates_ == "align_corners";
      }
      return interpolate(x, options);
    }
    if (mode_ != "nearest" && !is_floating_point(x.dtype())) x = x.to(float32);
    for (const Stretch& s : stretches_)
      x = mode_ == "nearest" ? index_select(x, s.dim, tensor(nearest_sources(s))) : blend(x, s);
    if (is_cropping()) {
      for (const Stretch& s : stretches_) x = extrapolate(x, s);
    }
    return x.to(call_.input().dtype());
  }

 private:
  bool is_cropping() const { return coordinates_ == "tf_crop_and_resize"; }

  std::vector<double> numbers(std::size_t input) const {
    return call_.has(input) ? call_.input(input).to_vector<double>() : std::vector<double>();
  }

  void read_stretches() {
    const Tensor& x = call_.input();
    Integers axes = call_.node.integers("axes");
    for (int64_t d = 0; d < x.dim() && call_.node.integers("axes").empty(); ++d) axes.push_back(d);
    const std::vector<double> scales = numbers(is_old_ ? 1 : 2), sizes = numbers(3), crop = numbers(1);
    const std::size_t count = axes.size();
    check((sizes.empty() ? scales : sizes).size() == count && (!is_cropping() || crop.size() == 2 * count),
          "its scales, sizes or region do not fit its input {}", x.shape());
    for (std::size_t i = 0; i < count; ++i) {
      const int64_t dim = call_.dim(axes[i]), input = x.size(dim);
      const double scale = input == 0 ? 1 : sizes.empty() ? scales[i] : sizes[i] / static_cast<double>(input);
      stretches_.push_back(
          {dim, input, 0, scale, is_cropping() ? crop[i] : 0, is_cropping() ? crop[count + i] : 1});
    }
    if (const auto policy = call_.node.text("keep_aspect_ratio_policy", "stretch");
        policy != "stretch" && count > 0) {
      const auto [least, most] =
          std::minmax_element(stretches_.begin(), stretches_.end(),
                              [](const Stretch& a, const Stretch& b) { return a.scale < b.scale; });
      const double scale = (policy == "not_larger" ? least : most)->scale;
      for (Stretch& s : stretches_) s.scale = scale;
    }
    std::erase_if(stretches_,
                  [](const Stretch& s) { return s.scale == 1 && s.crop_start == 0 && s.crop_end == 1; });
    for (Stretch& s : stretches_) {
      const double length = sizes.empty() ? static_cast<float>(s.length()) : s.length() + 0.5;
      check(length >= 1 && length <= largest_resized,
            "it would make a size of {}, and the limits are 1 and {}", s.length(), largest_resized);
      s.output = static_cast<int64_t>(length);
    }
  }

  /// Where in the input a position of the output lies.
  double source(const Stretch& s, int64_t position) const {
    const auto i = static_cast<double>(position), last = static_cast<double>(s.input - 1);
    const double centred = (i + 0.5) / s.scale - 0.5;
    if (coordinates_ == "half_pixel") return centred;
    if (coordinates_ == "asymmetric") return i / s.scale;
    if (coordinates_ == "pytorch_half_pixel") return s.output > 1 ? centred : 0;
    if (coordinates_ == "tf_half_pixel_for_nn") return centred + 0.5;
    if (coordinates_ == "align_corners")
      return s.output > 1 ? i * last / static_cast<double>(s.output - 1) : 0;
    if (coordinates_ == "half_pixel_symmetric")
      return centred + (last + 1) / 2 * (1 - static_cast<double>(s.output) / s.length());
    check(is_cropping(), "its coordinate_transformation_mode {:.40} is not supported", coordinates_);
    const double share = s.output > 1 ? i / (s.length() - 1) : 0.5;
    const double place = (s.crop_start + share * (s.crop_end - s.crop_start)) * last;
    return std::abs(place) < 2 * largest_resized ? place : -1;
  }

  Integers nearest_sources(const Stretch& s) const {
    const std::string_view rounding =
        call_.node.text("nearest_mode", is_old_ ? "floor" : "round_prefer_floor");
    Integers sources(s.output);
    for (int64_t i = 0; i < s.output; ++i) {
      const double place = static_cast<float>(source(s, i));  // so that a whole position is not just missed
      const double rounded = rounding == "floor"               ? std::floor(place)
                             : rounding == "ceil"              ? std::ceil(place)
                             : rounding == "round_prefer_ceil" ? std::floor(place + 0.5)
                                                               : std::ceil(place - 0.5);
      sources[i] = std::clamp<int64_t>(static_cast<int64_t>(rounded), 0, s.input - 1);
    }
    return sources;
  }

  bool is_interpolation() const {
    const Tensor& x = call_.input();
    const auto fits = [&](const Stretch& s) {
      if (s.dim < 2 || is_cropping()) return false;
      if (mode_ != "nearest") {
        return mode_ == "linear" && !antialias_ && s.is_exact() && s.output > 1 &&
               (coordinates_ == "half_pixel" || coordinates_ == "pytorch_half_pixel" ||
                coordinates_ == "align_corners");
      }
      const Integers sources = nearest_sources(s);
      bool repeats = s.output % s.input == 0;
      for (int64_t i = 0; i < s.output && repeats; ++i) repeats = sources[i] == i / (s.output / s.input);
      return repeats;
    };
    return !stretches_.empty() && is_floating_point(x.dtype()) && x.dim() <= 5 &&
           std::all_of(stretches_.begin(), stretches_.end(), fits);
  }

  double filter(double distance) const {
    if (mode_ == "linear") return std::max(1 - distance, 0.0);
    const double a = call_.node.number("cubic_coeff_a", -0.75), d = distance;
    return d <= 1 ? ((a + 2) * d - (a + 3)) * d * d + 1 : d < 2 ? ((d - 5) * d + 8) * d * a - 4 * a : 0;
  }

  /// A weighted sum of the slices that each tap of the filter reads.
  Tensor blend(const Tensor& x, const Stretch& s) const {
    const double narrowing = antialias_ ? std::min(s.scale, 1.0) : 1;
    const auto reach = static_cast<int64_t>(std::ceil((mode_ == "linear" ? 1 : 2) / narrowing));
    const bool skips_outside = call_.node.integer("exclude_outside", 0) != 0;
    Tensor total, total_weight;
    for (int64_t tap = 1 - reach; tap <= reach; ++tap) {
      Integers sources(s.output);
      std::vector<double> weights(s.output);
      for (int64_t i = 0; i < s.output; ++i) {
        const double place = source(s, i);
        const int64_t position = static_cast<int64_t>(std::floor(place)) + tap;
        sources[i] = std::clamp<int64_t>(position, 0, s.input - 1);
        if (!skips_outside || sources[i] == position)
          weights[i] = filter(std::abs(static_cast<double>(position) - place) * narrowing);
      }
      const Tensor weight = along(s, tensor(weights, {.dtype = x.dtype()}));
      const Tensor part = index_select(x, s.dim, tensor(sources)) * weight;
      total = total.defined() ? total + part : part;
      total_weight = total_weight.defined() ? total_weight + weight : weight;
    }
    return antialias_ || skips_outside ? total / total_weight : total;
  }

  Tensor extrapolate(const Tensor& x, const Stretch& s) const {
    std::vector<std::uint8_t> outside(s.output);
    for (int64_t i = 0; i < s.output; ++i)
      outside[i] = source(s, i) < 0 || source(s, i) > static_cast<double>(s.input - 1);
    return where(along(s, tensor(outside)), call_.node.number("extrapolation_value", 0), x);
  }

  /// A value for each position of the dimension, shaped to broadcast.
  Tensor along(const Stretch& s, const Tensor& values) const {
    Shape shape = {s.output};
    while (shape.size() < call_.input().dim() - s.dim) shape.push_back(1);
    return values.reshape(shape);
  }

  const Call& call_;
  bool is_old_;
  std::string_view mode_, coordinates_;
  bool antialias_;
  std::vector<Stretch> stretches_;
};

}  // namespace

Tensor run_resize(Call& call) { return Resizer(call).result(); }

}  // namespace reelgrad::detail::onnx
