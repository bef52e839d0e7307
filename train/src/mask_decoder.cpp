#include "train/src/mask_decoder.h"

#include <reelgrad/autograd/grad_mode.h>
#include <reelgrad/core/factory.h>
#include <reelgrad/nn/models.h>
#include <reelgrad/ops.h>

#include <algorithm>

#include "nn/src/models/architectures.h"
#include "onnx/src/export/runs.h"
#include "train/src/graph_head.h"

namespace reelgrad::detail {
namespace {

/// Climbs from the coarsest maps to the image. At each size it merges what it has with the backbone's maps.
class MaskDecoder final : public nn::Module {
 public:
  /// `maps` are examples of what `forward_many` gets: [N, C, H, W] at each size, the image's own first.
  MaskDecoder(const std::vector<Tensor>& maps, int64_t classes)
      : stages_(register_module("stages", nn::ModuleList())) {
    int64_t below = 0;
    for (int64_t level = std::ssize(maps) - 1; level >= 0; --level) {
      const int64_t width = int64_t{16} << std::min<int64_t>(level / 2 + level % 2, 2);
      nn::Sequential stage;
      nn::architectures::add_conv_unit(stage, below + maps[level].size(1), width, below == 0 ? 1 : 3);
      stages_.append(std::move(stage));
      below = width;
    }
    head_ = &register_module("head", nn::Conv2d(below, classes, 1));
  }

  std::vector<Tensor> forward_many(const std::vector<Tensor>& maps) const override {
    check(std::ssize(maps) == stages_.size(), "the decoder was made for images of another size");
    Tensor x = stages_[0](maps.back());
    for (int64_t i = 1; i < stages_.size(); ++i) {
      const Tensor& fine = maps[maps.size() - 1 - i];
      x = interpolate(x, {.size = {fine.size(2), fine.size(3)}, .mode = InterpolateMode::bilinear});
      x = stages_[i](cat({x, fine}, 1));
    }
    return {(*head_)(x)};
  }

 private:
  nn::ModuleList& stages_;
  const nn::Module* head_ = nullptr;
};

bool is_map(const Tensor& value) {
  return value.dim() == 4 && is_floating_point(value.dtype()) && value.size(2) * value.size(3) > 1;
}

bool same_sides(const Tensor& a, const Tensor& b) { return a.size(2) == b.size(2) && a.size(3) == b.size(3); }

/// Keeps the last map of each size, as `layer` and those within it run on `x`. Returns their result.
Tensor collect_maps(const nn::Module& layer, Tensor x, std::vector<Tensor>& maps) {
  if (dynamic_cast<const nn::Sequential*>(&layer) != nullptr) {
    for (const auto& child : layer.named_children()) x = collect_maps(*child.second, std::move(x), maps);
    return x;
  }
  x = layer(x);
  if (x.dim() == 4) (same_sides(x, maps.back()) ? maps.back() : maps.emplace_back()) = x;
  return x;
}

/// A ready-made model's layers up to its pooling or flattening, under their own names.
class Segmenter final : public nn::Module {
 public:
  Segmenter(const nn::Sequential& whole, const Shape& image_shape, int64_t classes) {
    for (const auto& [name, layer] : whole.named_children()) {
      if (dynamic_cast<const nn::AdaptiveAvgPool2d*>(layer.get()) != nullptr ||
          dynamic_cast<const nn::Flatten*>(layer.get()) != nullptr)
        break;
      backbone_.push_back(&register_module(name, layer));
    }
    check(!parameters().empty(), "this model has no convolutions, so it cannot give masks; try unet");
    const auto guard = no_grad();
    eval();
    decoder_ =
        &register_module("mask_decoder", MaskDecoder(maps_of(zeros(image_shape).unsqueeze(0)), classes));
    train();
  }

  Tensor forward(const Tensor& images) const override { return decoder_->call_many(maps_of(images))[0]; }

 private:
  std::vector<Tensor> maps_of(Tensor x) const {
    std::vector<Tensor> maps = {x};
    for (const nn::Module* layer : backbone_) x = collect_maps(*layer, std::move(x), maps);
    return maps;
  }

  std::vector<const nn::Module*> backbone_;
  const nn::Module* decoder_ = nullptr;
};

/// What the last convolution at each size reads, from the finest to the coarsest. These are sure to have
/// their channels first, and to have passed their activations.
onnx::Names last_maps(const OnnxModel& backbone, const Tensor& image) {
  onnx::Names candidates, chosen;
  for (const onnx::Node& node : backbone.graph().nodes) {
    if (node.is_one_of({"Conv", "GlobalAveragePool"}) && node.inputs[0] != backbone.graph().inputs[0].name)
      candidates.push_back(node.inputs[0]);
  }
  check(!candidates.empty(), "the ONNX model has no maps between its convolutions, so it cannot give masks");
  const std::vector<Tensor> values = backbone.run({image}, candidates);
  Tensor last = image;
  for (size_t i = 0; i < values.size(); ++i) {
    // A padded map is larger than the one before it, and is not aligned with the image.
    if (!is_map(values[i]) || values[i].size(2) > last.size(2)) continue;
    if (chosen.empty() || !same_sides(values[i], last)) chosen.emplace_back();
    chosen.back() = candidates[i], last = values[i];
  }
  check(!chosen.empty(), "the ONNX model has no maps between its convolutions, so it cannot give masks");
  return chosen;
}

}  // namespace

std::shared_ptr<nn::Module> make_task_model(std::string_view architecture, const Shape& image_shape,
                                            int64_t classes, Task task) {
  const bool per_pixel = architecture == "unet";
  check(!per_pixel || task == Task::masks, "unet gives masks, but the task is {}", to_string(task));
  nn::Sequential model = nn::make_model(architecture, image_shape, classes);
  if (per_pixel || task != Task::masks) return nn::AnyModule(std::move(model)).ptr();
  return std::make_shared<Segmenter>(model, image_shape, classes);
}

std::shared_ptr<nn::Module> with_mask_decoder(const OnnxModel& backbone, const Shape& image_shape,
                                              int64_t classes) {
  const auto guard = no_grad();
  const OnnxModel evaluating(graph_copy(backbone));
  const Tensor image = zeros(image_shape).unsqueeze(0);
  const onnx::Names names = last_maps(evaluating, image);
  const auto maps_of = [&](const Tensor& images) {
    std::vector<Tensor> maps = evaluating.run({images}, names);
    if (!same_sides(maps[0], images)) maps.insert(maps.begin(), images);
    return maps;
  };
  MaskDecoder decoder(maps_of(image), classes);
  decoder.eval();
  StateDict state = evaluating.state_dict();
  for (const auto& [key, values] : decoder.state_dict())
    state[std::string(mask_decoder_prefix) + key] = values;
  onnx::Graph graph =
      onnx::graph_of_model([&](const Tensor& images) { return decoder.call_many(maps_of(images))[0]; }, image,
                           {.names = state, .dynamic_batch = false});
  for (auto& entry : graph.initializers) entry.second = entry.second.detach();
  graph.roles = evaluating.graph().roles, graph.role_source = onnx::RoleSource::list;
  for (const auto& entry : decoder.named_buffers())
    graph.roles[std::string(mask_decoder_prefix) + entry.first] = onnx::Role::buffer;
  for (const auto& entry : decoder.named_parameters())
    graph.roles[std::string(mask_decoder_prefix) + entry.first] = onnx::Role::parameter;
  return std::make_shared<OnnxModel>(std::move(graph));
}

}  // namespace reelgrad::detail
