#include "train/src/graph_input.h"

#include <reelgrad/autograd/grad_mode.h>
#include <reelgrad/ops.h>

#include <algorithm>
#include <cmath>

#include "io/src/json.h"
#include "io/src/text.h"
#include "onnx/src/import/preparation.h"
#include "onnx/src/import/roles.h"

namespace reelgrad::detail {
namespace {

constexpr std::array<double, 3> imagenet_mean = {0.485, 0.456, 0.406}, imagenet_std = {0.229, 0.224, 0.225};

/// By the sizes that the file declares, or else by its first nodes.
bool has_channels_last(const onnx::Graph& graph, std::size_t rank) {
  const auto is_channels = [&](std::size_t dim) {
    return graph.inputs[0].size(dim) >= 1 && graph.inputs[0].size(dim) <= 4;
  };
  if (is_channels(1) != is_channels(rank - 1)) return is_channels(rank - 1);
  const auto first = std::ranges::find_if(graph.nodes, [](const onnx::Node& node) {
    const onnx::Integers& order = node.integers("perm");
    return node.type == "Conv" || (node.type == "Transpose" &&
                                   (order == onnx::Integers{0, 3, 1, 2} || order == onnx::Integers{0, 2, 1}));
  });
  return first != graph.nodes.end() && first->type == "Transpose";
}

int64_t first_layer_channels(const onnx::Graph& graph) {
  for (const onnx::Node& node : graph.nodes) {
    if (node.type != "Conv" || node.inputs.size() < 2) continue;
    const auto weight = graph.initializers.find(node.inputs[1]);
    if (weight != graph.initializers.end() && weight->second.dim() > 2) return weight->second.size(1);
  }
  return 3;
}

InputScale unit_range(std::string reason) { return {{0}, {1}, std::move(reason)}; }
InputScale byte_range(std::string reason) { return {{0}, {1.0 / 255}, std::move(reason)}; }
InputScale signed_range(std::string reason) { return {{0.5}, {0.5}, std::move(reason)}; }

InputScale imagenet_scale(int64_t channels, std::string reason) {
  const auto fitted = [&](const std::array<double, 3>& values) {
    return channels == 3 ? std::vector(values.begin(), values.end())
                         : std::vector{(values[0] + values[1] + values[2]) / 3};
  };
  return {fitted(imagenet_mean), fitted(imagenet_std), std::move(reason)};
}

/// In lower case, as ONNX's own keys and values may be in any.
std::string image_metadata(const onnx::Graph& graph, std::string_view key) {
  for (const auto& entry : graph.metadata) {
    if (case_folded(entry.first) == key) return case_folded(valid_utf8(entry.second));
  }
  return {};
}

std::vector<double> metadata_numbers(const onnx::Graph& graph, const std::string& key,
                                     const std::filesystem::path& path) {
  if (!graph.metadata.contains(key)) return {};
  const std::string& text = graph.metadata.at(key);
  const Json list =
      parse_json(text.starts_with('[') ? text : "[" + text + "]", path, fmt::format("metadata \"{}\"", key));
  check_file(!list.empty() && std::all_of(list.begin(), list.end(), std::mem_fn(&Json::is_number)), path,
             "metadata \"{}\" is not a list of numbers", key);
  return list.get<std::vector<double>>();
}

std::optional<InputScale> scale_in_metadata(const onnx::Graph& graph) {
  const std::string range = image_metadata(graph, "image.nominalpixelrange"),
                    reason = "from the file's metadata";
  if (range == "normalized_0_1") return unit_range(reason);
  if (range == "normalized_1_1") return signed_range(reason);
  if (range == "nominalrange_16_235") return InputScale{{-16.0 / 219}, {1.0 / 219}, reason};
  if (range == "nominalrange_0_255") return byte_range(reason);
  if (is_from_ultralytics(graph)) return unit_range("as Ultralytics' models take them");
  return {};
}

/// What the first layer that has a parameter reads of the image.
onnx::Name first_layer_input(const onnx::Graph& graph) {
  const std::unordered_set<onnx::Name> from_image = onnx::values_from_inputs(graph);
  std::unordered_set<onnx::Name> learned;
  for (const auto& [name, role] : graph.roles) {
    if (role == onnx::Role::parameter) learned.insert(name);
  }
  for (const onnx::Node& node : graph.nodes) {
    const std::span inputs = std::span(node.inputs).first(onnx::value_inputs(node));
    if (std::ranges::none_of(inputs, [&](const onnx::Name& input) { return learned.contains(input); }))
      continue;
    learned.insert(node.outputs.begin(), node.outputs.end());
    for (const onnx::Name& input : inputs) {
      if (from_image.contains(input)) return input;
    }
  }
  return graph.inputs[0].name;
}

/// Tries the nodes before a graph's first layer on made-up images.
class InputProbe {
 public:
  InputProbe(onnx::Graph graph, const Shape& image_shape) : shape_(image_shape) {
    shape_.insert(0, graph.inputs[0].size(0));
    graph.outputs = {{first_layer_input(graph)}};
    for (auto& entry : graph.initializers) entry.second = entry.second.detach();
    model_.emplace(std::move(graph));
    black_ = respond(zeros({}));
    white_ = respond(ones({}));
  }

  /// Nothing if they leave the pixels as they are.
  std::optional<InputScale> scale() const {
    // Sines stand in for noise, and leave the thread's random numbers alone.
    const Tensor pattern = (sin(arange(shape_.numel()).to(float32) * 12.9898).reshape(shape_) + 1) / 2;
    const Tensor full = respond(pattern);
    if (is_near(respond(pattern * 255), full)) return unit_range("as the graph scales each image by itself");
    InputScale unknown = {{}, {}, "its first nodes change the pixels in a way that is not understood"};
    if (!is_near(respond(pattern / 2) * 2 - black_, full)) return unknown;
    std::vector<Response> channels;
    channels.reserve(shape_[1]);
    for (int64_t c = 0; c < shape_[1]; ++c) channels.push_back(response_to(c));
    const auto all = [&](const auto& test) { return std::ranges::all_of(channels, test); };
    const auto black_is = [&](double pixel, double least_gain, double most_gain) {
      return all([&](const Response& r) {
        return std::abs(r.zero - pixel) < 1e-3 && r.gain >= least_gain && r.gain <= most_gain;
      });
    };
    if (black_is(0, 0.99, 1.01)) {
      unknown.reason = "its first nodes reverse the colours, but do not show their range";
      return channels.front().place <= channels.back().place ? std::nullopt : std::optional(unknown);
    }
    const std::string reason = "as the graph scales its own input";
    if (black_is(0, 1.0 / 300, 1.0 / 100)) return byte_range(reason);
    if (black_is(0, 200, 300)) return unit_range(reason);
    if (black_is(-1, 0.49, 0.51) || black_is(-1, 127, 128)) return signed_range(reason);
    for (const double white : {1.0, 255.0}) {
      // The graph centres the pixels, so the one that becomes 0 is a grey.
      const auto centres = [&](const Response& r) {
        return r.zero > 0.1 * white && r.zero < 0.9 * white && r.gain * white > 0.9;
      };
      if (!all(centres)) continue;
      InputScale found = white == 1 ? unit_range(reason) : byte_range(reason);
      found.bgr = channels.size() == 3 && std::abs(channels[0].zero / white - imagenet_mean[2]) < 0.012 &&
                  std::abs(channels[2].zero / white - imagenet_mean[0]) < 0.012;
      return found;
    }
    return undoes_imagenet(channels) ? imagenet_scale(3, "ImageNet's, which the graph converts to its own")
                                     : unknown;
  }

 private:
  /// The first layer reads `gain * (pixel - zero)` at `place`.
  struct Response {
    double gain, zero;
    int64_t place;
  };

  Tensor respond(const Tensor& images) const {
    return (*model_)(images.expand(shape_).contiguous()).to(float64).flatten();
  }

  static bool is_near(const Tensor& a, const Tensor& b) {
    return amax(abs(a - b)).item() <= 0.01 * (amax(b) - amin(b)).item();
  }

  Response response_to(int64_t channel) const {
    const Tensor colour = (arange(shape_[1]) == channel).to(float32).reshape({-1, 1, 1});
    const auto place = argmax(abs(respond(colour) - black_)).item<int64_t>();
    const double black = black_.select(0, place).item(), gain = white_.select(0, place).item() - black;
    return {gain, -black / gain, place};
  }

  /// As torchvision's Inception and GoogLeNet do, which learnt on pixels from -1 to 1.
  static bool undoes_imagenet(const std::vector<Response>& channels) {
    bool fits = channels.size() == 3;
    for (std::size_t c = 0; fits && c < 3; ++c) {
      fits = std::abs(channels[c].gain - 2 * imagenet_std[c]) < 1e-3 &&
             std::abs(channels[c].zero * channels[c].gain - (1 - 2 * imagenet_mean[c])) < 1e-3;
    }
    return fits;
  }

  Shape shape_;
  std::optional<OnnxModel> model_;
  Tensor black_, white_;
};

InputScale scale_without_numbers(const onnx::Graph& graph, const Shape& image_shape, bool takes_bytes,
                                 bool as_version_0_2) {
  if (takes_bytes) return byte_range("as the file takes bytes");
  InputScale usual = imagenet_scale(image_shape[0], "ImageNet's, as the file shows no other");
  if (as_version_0_2) return usual;
  if (const auto stated = scale_in_metadata(graph)) return *stated;
  const auto guard = no_grad();
  if (const auto shown = InputProbe(graph, image_shape).scale()) return *shown;
  if (!image_metadata(graph, "image.bitmappixelformat").empty())
    return byte_range("from the file's metadata");
  if (image_shape[1] == 1) return unit_range("as a signal is passed on as it is");
  if (graph.producer.starts_with("tf2onnx") || graph.producer.starts_with("keras2onnx"))
    return {{}, {}, "it came from Keras, whose networks differ in the pixels that they take"};
  return usual;
}

}  // namespace

Shape take_planes(onnx::Graph& graph, const nn::ImportClassifierOptions& options,
                  std::vector<std::string>& notes) {
  constexpr int64_t usual_side = 224;
  check(graph.inputs.size() == 1, "it has {} inputs, but a classifier has one", graph.inputs.size());
  const onnx::ValueInfo input = graph.inputs[0];
  const std::size_t rank = input.shape ? input.shape->size() : 4;
  check(rank == 3 || rank == 4,
        "its input has {} dimensions, but a batch of images has 4, and one of signals 3", rank);
  check(input.dtype == float32 || input.dtype == uint8, "its input is {}, but images are float32 or uint8",
        input.dtype);
  const bool channels_last = has_channels_last(graph, rank);
  const std::size_t rows = channels_last ? 1 : 2;
  Shape shape = {input.size(channels_last ? rank - 1 : 1), rank == 3 ? 1 : input.size(rows),
                 input.size(rows + rank - 3)};
  if (shape[0] < 1) shape[0] = first_layer_channels(graph);
  const std::string declared =
      shape[1] > 0 && shape[2] > 0 ? fmt::format("{}x{}", shape[1], shape[2]) : "any size";
  for (const int64_t i : {0, 1})
    shape[i + 1] = options.image_size ? (*options.image_size)[i]
                   : shape[i + 1] > 0 ? shape[i + 1]
                                      : usual_side;
  check(shape[0] <= 4096 && input.size(0) <= 4096, "its input has too many channels or too large a batch");
  check(rank == 4 || shape[1] == 1, "it takes signals, so the height must be 1, not {}", shape[1]);
  notes.push_back(fmt::format("the file takes {} of {} with {} channels, {}; using {}x{}",
                              rank == 3 ? "signals" : "images", declared, shape[0],
                              channels_last ? "channels last" : "channels first", shape[1], shape[2]));

  onnx::ValueInfo planes = {input.name, float32, {{input.size(0), shape[0], shape[1], shape[2]}}};
  if (channels_last || rank == 3) {
    GraphEditor editor(graph);
    onnx::Name value = planes.name = editor.reserve("images");
    if (rank == 3) value = editor.node("Reshape", {value, editor.integers({0, 0, -1})});
    if (channels_last)
      editor.node("Transpose", {value}, {{"perm", rank == 3 ? Shape{0, 2, 1} : Shape{0, 2, 3, 1}}});
    editor.name_last(input.name);
  }
  graph.inputs[0] = planes;
  keep_images_apart(graph);
  onnx::sort_and_prune(graph);
  return shape;
}

InputScale find_input_scale(const onnx::Graph& graph, const Shape& image_shape, bool takes_bytes,
                            bool as_version_0_2, const std::filesystem::path& path) {
  InputScale listed = {metadata_numbers(graph, "mean", path), metadata_numbers(graph, "std", path),
                       "from the file's metadata"};
  const bool has_both = !listed.mean.empty() && !listed.std.empty();
  if (has_both && !as_version_0_2 && !graph.producer.starts_with("reelgrad") &&
      std::max(std::ranges::max(listed.mean), std::ranges::max(listed.std)) > 2) {  // of pixels from 0 to 255
    for (std::vector<double>* values : {&listed.mean, &listed.std}) {
      for (double& value : *values) value /= 255;
    }
  }
  InputScale scale =
      has_both ? listed : scale_without_numbers(graph, image_shape, takes_bytes, as_version_0_2);
  if (!listed.mean.empty()) scale.mean = listed.mean;
  if (!listed.std.empty()) scale.std = listed.std;
  const std::string format = as_version_0_2 ? "" : image_metadata(graph, "image.bitmappixelformat");
  if (!format.empty()) scale.bgr = format.starts_with("bgr");
  return scale;
}

void take_red_first(onnx::Graph& graph) {
  GraphEditor editor(graph);
  const onnx::Name blue_first = std::exchange(graph.inputs[0].name, editor.reserve("rgb_images"));
  onnx::Integers order = {2, 1, 0};
  while (std::ssize(order) < graph.inputs[0].size(1)) order.push_back(std::ssize(order));
  editor.node("Gather", {graph.inputs[0].name, editor.integers(order)}, {{"axis", int64_t{1}}});
  editor.name_last(blue_first);
  onnx::sort_and_prune(graph);
}

bool is_from_ultralytics(const onnx::Graph& graph) {
  return image_metadata(graph, "author") == "ultralytics";
}

}  // namespace reelgrad::detail
