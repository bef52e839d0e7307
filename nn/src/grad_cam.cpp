#include <reelgrad/autograd/grad.h>
#include <reelgrad/nn/grad_cam.h>
#include <reelgrad/ops/activation.h>
#include <reelgrad/ops/loss.h>
#include <reelgrad/ops/math.h>
#include <reelgrad/ops/reduce.h>
#include <reelgrad/ops/resize.h>

#include "autograd/src/trace.h"
#include "core/src/check.h"
#include "core/src/tensor_impl.h"

namespace reelgrad::nn {
namespace {

struct WatchedForward {
  Tensor logits;
  /// What may serve as the feature map, earliest first.
  std::vector<Tensor> candidates;
};

WatchedForward watch_layer(const Module& model, const Tensor& images, const std::string& path) {
  WatchedForward run;
  const HookHandle hook = model.get_submodule(path).register_forward_hook(
      [&](const std::vector<Tensor>&, const std::vector<Tensor>& outputs) {
        detail::check(outputs.at(0).dim() == 4,
                      "grad_cam: layer \"{}\" gives {}, but a feature map is [N, C, h, w]", path,
                      outputs[0].shape());
        run.candidates.push_back(outputs[0]);
      });
  const std::unique_ptr<const HookHandle, void (*)(const HookHandle*)> removal(
      &hook, [](const HookHandle* handle) { handle->remove(); });
  run.logits = model(images);
  return run;
}

/// This needs no modules, so it serves imported and functional models. Views may have their channels
/// anywhere.
WatchedForward watch_ops(const Module& model, const Tensor& images) {
  const detail::Trace trace;
  WatchedForward run = {model(images), {}};
  for (const detail::TracedOp& op : trace.ops) {
    for (const Tensor& result : op.outputs) {
      const bool is_view = detail::impl(result).base != nullptr;
      if (!is_view && result.dim() == 4 && result.size(0) == images.size(0) &&
          result.size(2) * result.size(3) > 1)
        run.candidates.push_back(result);
    }
  }
  return run;
}

Tensor heat_maps(const Tensor& features, const Tensor& gradient, const Tensor& images) {
  const auto guard = no_grad();
  const ReduceOptions keep = {.keepdim = true};
  const Tensor coarse = relu(sum(features * mean(gradient, {2, 3}, keep), 1, keep));
  const Tensor maps =
      interpolate(coarse, {.size = {images.size(2), images.size(3)}, .mode = InterpolateMode::bilinear});
  const Tensor peaks = amax(maps, {2, 3}, keep);
  return (maps / where(peaks == 0, 1, peaks)).squeeze(1);
}

}  // namespace

GradCam grad_cam(const Module& model, const Tensor& images, const GradCamOptions& options) {
  detail::check_floating("grad_cam", "images", images);
  detail::check(images.dim() == 4, "grad_cam: images {} must be [N, C, H, W]", images.shape());
  const auto guard = enable_grad();
  const Tensor input = images.detach().requires_grad_();  // so that a frozen model is recorded too
  const WatchedForward run =
      options.layer.empty() ? watch_ops(model, input) : watch_layer(model, input, options.layer);
  detail::check(run.logits.dim() == 2, "grad_cam: the model gives {}, but logits are [N, classes]",
                run.logits.shape());
  const Tensor classes = options.classes.defined() ? options.classes : argmax(run.logits, 1);
  detail::check(!is_floating_point(classes.dtype()) && classes.shape() == Shape{images.size(0)},
                "grad_cam: classes are {} {}, but must be an integer for each of {} images", classes.dtype(),
                classes.shape(), images.size(0));
  for (const int64_t wanted : classes.to_vector<int64_t>()) {
    detail::check(wanted >= 0 && wanted < run.logits.size(1),
                  "grad_cam: class {} is not one of the model's {}", wanted, run.logits.size(1));
  }
  const Tensor score =
      -nll_loss(run.logits, classes.to(int64), {.reduction = Reduction::sum});  // of the chosen logits
  for (auto features = run.candidates.rbegin(); features != run.candidates.rend(); ++features) {
    if (!features->requires_grad() || !score.requires_grad()) continue;
    const Tensor gradient =
        autograd::grad({score}, {*features}, {.retain_graph = true, .allow_unused = true})[0];
    if (gradient.defined())
      return {heat_maps(*features, gradient, images), classes.to(int64), run.logits.detach()};
  }
  if (options.layer.empty())
    detail::fail("grad_cam: the logits of this {} come from no feature map", model.name());
  detail::fail("grad_cam: the logits do not depend on layer \"{}\", or the model did not call it",
               options.layer);
}

}  // namespace reelgrad::nn
