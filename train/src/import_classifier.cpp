#include <fmt/ranges.h>
#include <reelgrad/autograd/grad_mode.h>
#include <reelgrad/core/factory.h>
#include <reelgrad/train/fine_tune.h>

#include <algorithm>
#include <set>

#include "data/src/pixels.h"
#include "io/src/json.h"
#include "train/src/graph_head.h"

namespace reelgrad {
namespace detail {
namespace {

class ClassifierImporter {
 public:
  ClassifierImporter(const std::filesystem::path& path, const nn::ImportClassifierOptions& options)
      : path_(path), options_(options), graph_(graph_copy(import_onnx(path))) {}

  nn::ImportedClassifier result() && {
    Preprocessing input = {.image_shape = take_planes(), .mean = {}, .std = {}};
    input.mean = normalisation("mean", options_.mean, {0.485, 0.456, 0.406}, 0, input.image_shape[0]);
    input.std = normalisation("std", options_.std, {0.229, 0.224, 0.225}, 1.0 / 255, input.image_shape[0]);
    if (const auto fit = graph_.metadata.find("fit");
        fit != graph_.metadata.end() && graph_.metadata.contains("format_version"))
      input.fit = parse_fit(fit->second);
    input.pixel_scale =
        !graph_.metadata.contains("pixel_scale") || graph_.metadata.at("pixel_scale") != "unknown";
    check_preprocessing("import_classifier", input);
    nn::Classifier classifier = {nullptr, std::string(nn::onnx_architecture), {}, input};
    if (const std::optional<nn::Classifier> own = nn::classifier_from_metadata(graph_.metadata, path_)) {
      classifier.classes = own->classes, task_ = own->task, classifier.learnt = own->learnt;
      if (!own->learnt->value_mean.empty()) drop_value_scale();
      notes_.push_back(
          fmt::format("reelgrad wrote it for {}, with {} classes", to_string(task_), own->classes.size()));
    } else {
      classifier.classes = class_names(end_with_logits(input.image_shape));
    }
    classifier.model = std::make_shared<OnnxModel>(std::move(graph_));
    classifier.task = task_, classifier.pretrained = true;
    return {std::move(classifier), std::move(notes_)};
  }

 private:
  /// By the sizes that the file declares, or else by its first nodes.
  bool is_channels_last() const {
    const auto is_channels = [&](std::size_t dim) {
      return graph_.inputs[0].size(dim) >= 1 && graph_.inputs[0].size(dim) <= 4;
    };
    if (is_channels(1) != is_channels(3)) return is_channels(3);
    const auto first = std::find_if(graph_.nodes.begin(), graph_.nodes.end(), [](const onnx::Node& node) {
      return node.type == "Conv" ||
             (node.type == "Transpose" && node.integers("perm") == onnx::Integers{0, 3, 1, 2});
    });
    return first != graph_.nodes.end() && first->type == "Transpose";
  }

  int64_t first_layer_channels() const {
    for (const onnx::Node& node : graph_.nodes) {
      if (node.type != "Conv" || node.inputs.size() < 2) continue;
      const auto weight = graph_.initializers.find(node.inputs[1]);
      if (weight != graph_.initializers.end() && weight->second.dim() == 4) return weight->second.size(1);
    }
    return 3;
  }

  /// Makes the graph take floats [N, C, H, W], and returns [C, H, W].
  Shape take_planes() {
    constexpr int64_t usual_side = 224;
    check_file(graph_.inputs.size() == 1, path_, "it has {} inputs, but a classifier has one",
               graph_.inputs.size());
    onnx::ValueInfo& input = graph_.inputs[0];
    check_file(!input.shape || input.shape->size() == 4, path_,
               "its input has {} dimensions, but a batch of images has 4",
               input.shape ? input.shape->size() : 0);
    check_file(input.dtype == float32 || input.dtype == uint8, path_,
               "its input is {}, but images are float32 or uint8", input.dtype);
    takes_bytes_ = input.dtype == uint8;
    const bool channels_last = is_channels_last();
    Shape shape = channels_last ? Shape{input.size(3), input.size(1), input.size(2)}
                                : Shape{input.size(1), input.size(2), input.size(3)};
    if (shape[0] < 1) shape[0] = first_layer_channels();
    declared_size_ = shape[1] > 0 && shape[2] > 0 ? fmt::format("{}x{}", shape[1], shape[2]) : "any size";
    for (const int64_t i : {0, 1})
      shape[i + 1] = options_.image_size ? (*options_.image_size)[i]
                     : shape[i + 1] > 0  ? shape[i + 1]
                                         : usual_side;
    check_file(shape[0] <= 4096 && input.size(0) <= 4096, path_,
               "its input has too many channels or too large a batch");
    notes_.push_back(fmt::format("the file takes images of {} with {} channels, {}; using {}x{}",
                                 declared_size_, shape[0], channels_last ? "channels last" : "channels first",
                                 shape[1], shape[2]));

    onnx::ValueInfo planes = {input.name, float32, {{std::string("batch"), shape[0], shape[1], shape[2]}}};
    if (input.size(0) > 0) (*planes.shape)[0] = input.size(0);
    if (channels_last) {
      planes.name = onnx::NameSource(graph_).reserve("images");
      graph_.nodes.insert(graph_.nodes.begin(),
                          {"Transpose", {planes.name}, {input.name}, {{"perm", Shape{0, 2, 3, 1}}}});
    }
    input = planes;
    return shape;
  }

  /// `for_bytes` leaves pixels from 0 to 255.
  std::vector<double> normalisation(const std::string& key, std::vector<double> values,
                                    const std::vector<double>& imagenet, double for_bytes, int64_t channels) {
    const char* source = "as given";
    if (values.empty() && graph_.metadata.contains(key)) {
      source = "from the file's metadata";
      const std::string& text = graph_.metadata.at(key);
      const Json list = parse_json(text.starts_with('[') ? text : "[" + text + "]", path_,
                                   fmt::format("metadata \"{}\"", key));
      check_file(!list.empty() && std::all_of(list.begin(), list.end(), std::mem_fn(&Json::is_number)), path_,
                 "metadata \"{}\" is not a list of numbers", key);
      values = list.get<std::vector<double>>();
    } else if (values.empty() && takes_bytes_) {
      source = "as the file takes bytes";
      values = {for_bytes};
    } else if (values.empty()) {
      source = "ImageNet's, as the file's metadata has none";
      values = channels == 3 ? imagenet : std::vector{(imagenet[0] + imagenet[1] + imagenet[2]) / 3};
    }
    if (values.size() == 1) values = std::vector(channels, values[0]);
    check(std::ssize(values) == channels, "the {} {} has {} values, but the images have {} channels", key,
          source, values.size(), channels);
    notes_.push_back(fmt::format("{} {:.4g}: {}", key, fmt::join(values, ", "), source));
    return values;
  }

  std::vector<Tensor> try_out(const Shape& image_shape, const onnx::Names& values) const {
    const auto guard = no_grad();
    Shape shape = image_shape;
    shape.insert(0, std::max<int64_t>(graph_.inputs[0].size(0), 1));
    try {
      return OnnxModel(graph_).run({zeros(shape)}, values);
    } catch (const ArgumentError& error) {
      fail_file(path_, "it was written for images of {}, and fails on {}x{}: {}", declared_size_, shape[2],
                shape[3], error.what());
    }
  }

  /// `export_classifier` ends a graph of values with their scale, which the classifier now applies.
  void drop_value_scale() {
    const size_t count = graph_.nodes.size() - (graph_.nodes.back().type == "Identity" ? 1 : 0);
    check_file(count > 2 && graph_.nodes[count - 2].type == "Mul" && graph_.nodes[count - 1].type == "Add",
               path_, "its metadata has a scale of values, but its graph does not end with it");
    const onnx::Name scaled = graph_.nodes[count - 2].inputs[0];
    end_with_rows(graph_, scaled, 2, graph_.outputs[0].size(1));
  }

  /// Returns the number of classes, or 0 if the graph has no head and now ends with its features.
  int64_t end_with_logits(const Shape& image_shape) {
    const int64_t batch = std::max<int64_t>(graph_.inputs[0].size(0), 1);
    for (const onnx::ValueInfo& output : graph_.outputs) {
      const std::optional<GraphHead> head = find_head(graph_, output.name, false);
      if (!head) continue;
      const std::vector<Tensor> values = try_out(image_shape, {head->logits, head->product});
      const int64_t classes = values[1].size(head->type == "Conv" ? 1 : -1);
      if (values[0].numel() != batch * classes) continue;  // maps, not a row for each image
      note_choice_of(output.name);
      notes_.push_back(
          fmt::format("the head is the {} of \"{}\", with {} classes", head->type, head->weight, classes));
      if (!head->closing.empty()) notes_.push_back(fmt::format("dropped the closing {}", head->closing));
      if (head->closing == "Sigmoid") task_ = Task::tags;
      if (head->closing.empty() && classes == 1) task_ = Task::values;
      end_with_rows(graph_, head->logits, values[0].dim(), classes);
      return classes;
    }
    note_choice_of(graph_.outputs[0].name);
    const std::string closing = closing_operator(graph_);
    check_file(
        closing.empty(), path_,
        "it ends in {}, but no head was found before that. Export it so that it ends with its last layer",
        closing);
    const GraphFeatures features = output_features(graph_);
    const Tensor example = try_out(image_shape, {features.value})[0];
    check_file(
        is_floating_point(example.dtype()) && example.dim() > 0 && features.pooled(example).size(0) == batch,
        path_, "it has no head, and its output, {} {}, is not features of each image", example.dtype(),
        example.shape());
    features.end_graph(graph_, example);
    notes_.push_back(fmt::format("the file has no head, and gives {} features", graph_.outputs[0].size(1)));
    return 0;
  }

  void note_choice_of(const onnx::Name& output) {
    if (graph_.outputs.size() > 1)
      notes_.push_back(fmt::format("using \"{}\" of the file's {} outputs", output, graph_.outputs.size()));
  }

  /// Those of the metadata if they fit, or else numbers.
  std::vector<std::string> class_names(int64_t count) const {
    check_file(count <= max_classes, path_, "it has {} classes, and the limit is {}", count, max_classes);
    if (const auto text = graph_.metadata.find("classes");
        text != graph_.metadata.end() && Json::accept(text->second)) {
      const Json list = parse_json(text->second, path_, "metadata \"classes\"");
      if (list.is_array() && std::ssize(list) == count &&
          std::all_of(list.begin(), list.end(), std::mem_fn(&Json::is_string))) {
        auto names = list.get<std::vector<std::string>>();
        if (std::set(names.begin(), names.end()).size() == names.size()) return names;
      }
    }
    return numbered_classes(count);
  }

  const std::filesystem::path& path_;
  const nn::ImportClassifierOptions& options_;
  onnx::Graph graph_;
  std::vector<std::string> notes_;
  std::string declared_size_;
  bool takes_bytes_ = false;
  Task task_ = Task::classes;
};

}  // namespace
}  // namespace detail

nn::ImportedClassifier nn::import_classifier(const std::filesystem::path& path,
                                             const ImportClassifierOptions& options) {
  return detail::ClassifierImporter(path, options).result();
}

}  // namespace reelgrad
