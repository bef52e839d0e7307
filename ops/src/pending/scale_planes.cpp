#include "ops/src/pending/scale_planes.h"

#include "ops/src/pending/transformed.h"
#include "ops/src/rule.h"

namespace reelgrad::detail {
namespace {

bool are_plane_factors(const Tensor& factors, const Tensor& images) {
  return images.dim() == 4 && factors.shape() == Shape{images.size(0), images.size(1), 1, 1} &&
         images.numel() > factors.numel() && can_read_later(images);
}

/// Each input is saved in its own place, for the gradient of the other.
struct PlaneScalingRule final : Rule {
  explicit PlaneScalingRule(std::size_t images_input) : images(images_input), factors(1 - images_input) {}

  Gradients gradients(const BackwardContext& context) const override {
    if (is_grad_enabled() || !context.needs_grad(0) || !context.needs_grad(1)) {
      return {gradient_of(context, 0, [&] { return context.grad() * context.saved(1); }),
              gradient_of(context, 1, [&] { return context.grad() * context.saved(0); })};
    }
    Gradients result(2);
    result[images] = reusable_gradient(context);
    const Tensor incoming = packed("mul", context.grad()), scales = packed("mul", context.saved(factors));
    if (!result[images].defined()) result[images] = empty_like(incoming);
    result[factors] = empty_like(scales);

    const int64_t plane = incoming.numel() / scales.numel();
    const float *dy = incoming.data<float>(), *scale = scales.data<float>();
    float *dx = writable<float>(result[images]), *dscale = writable<float>(result[factors]);
    for_each_block(readable_parts_of(context.saved(images)), [&](Range planes, const float* x) {
      const kernels::ChannelLayout layout = {1, planes.size(), plane};
      const kernels::TensorPiece all = {{0, 1}, {0, planes.size()}, {0, plane}};
      const int64_t first = planes.begin * plane;
      std::vector<kernels::ChannelSums> sums(planes.size());
      kernels::transform_gradient(layout, all, x, {}, dy + first, nullptr, sums.data());
      for (int64_t i = 0; i < planes.size(); ++i)
        dscale[planes.begin + i] = static_cast<float>(sums[i].products);
      kernels::apply_transform(layout, all, dy + first, {.plane_scales = scale + planes.begin}, dx + first);
    });
    return result;
  }

  std::size_t images, factors;
};

}  // namespace

Tensor scale_planes(const Tensor& a, const Tensor& b) {
  const bool images_first = are_plane_factors(b, a);
  if (!images_first && !are_plane_factors(a, b)) return {};
  const Tensor &images = images_first ? a : b, &factors = images_first ? b : a;
  auto scales = std::make_shared<const std::vector<float>>(factors.to_vector<float>());
  Transformed parts = parts_of(images);
  if (parts.plane_scales) parts = {images};
  parts.plane_scales = std::move(scales);
  return record_typed({.name = "mul", .inputs = {a, b}, .saved = {saved_for(b, a), saved_for(a, b)}},
                      deferred(std::move(parts)), std::make_shared<PlaneScalingRule>(images_first ? 0 : 1));
}

}  // namespace reelgrad::detail
