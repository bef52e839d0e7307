#include "train/src/import_classifier.h"

#include <fmt/ranges.h>
#include <reelgrad/autograd/grad_mode.h>

#include <algorithm>
#include <set>

#include "data/src/pixels.h"
#include "io/src/json.h"
#include "io/src/text.h"
#include "onnx/src/import/preparation.h"
#include "onnx/src/import/roles.h"
#include "train/src/graph_head.h"
#include "train/src/graph_input.h"

namespace reelgrad::detail {
namespace {

/// The texts in a Python dictionary such as `{0: 'cat', 1: "potter's wheel"}`.
std::vector<std::string> texts_in_dictionary(const std::string& text) {
  std::vector<std::string> texts;
  for (size_t at = text.find_first_of("'\""); at != text.npos; at = text.find_first_of("'\"", at + 1)) {
    const char quote = text[at];
    texts.emplace_back();
    for (++at; at < text.size() && text[at] != quote; ++at) {
      if (text[at] == '\\') ++at;
      texts.back() += text[at];
    }
    texts.back() = valid_utf8(texts.back());
  }
  return texts;
}

/// Leaves the model of a file that `export_with_preprocessing` wrote.
void drop_built_in_preprocessing(onnx::Graph& graph, const nn::Classifier& own) {
  check(graph.inputs.size() == 1, "it has {} inputs, but a classifier has one", graph.inputs.size());
  const Shape& shape = own.preprocessing.image_shape;
  std::erase_if(graph.nodes,
                [](const onnx::Node& node) { return node.outputs == onnx::Names{exported_input}; });
  const onnx::ValueInfo bytes = graph.inputs[0];
  graph.inputs.push_back({exported_input, float32, {{bytes.size(0), shape[0], shape[1], shape[2]}}});
  graph.outputs = {{exported_output(own.task)}};
  onnx::sort_and_prune(graph);
  graph.inputs.erase(graph.inputs.begin());
  graph.metadata.erase(built_in_key);
}

class ClassifierImporter {
 public:
  ClassifierImporter(onnx::Graph graph, const std::filesystem::path& path,
                     const nn::ImportClassifierOptions& options)
      : path_(path), options_(options), own_(nn::classifier_from_metadata(graph.metadata, path)) {
    if (own_ && graph.metadata.contains(built_in_key)) drop_built_in_preprocessing(graph, *own_);
    if (options.as_version_0_2) graph.role_source = onnx::RoleSource::version_0_2;
    graph_ = onnx::prepare(std::move(graph)).graph;
  }

  nn::ImportedClassifier result() && {
    const bool takes_bytes = !graph_.inputs.empty() && graph_.inputs[0].dtype == uint8;
    shape_ = take_planes(graph_, options_, notes_);
    check_image_shape("import_classifier", shape_);
    normalise_each_image_alone();
    if (own_ && options_.features.empty()) {
      classifier_.classes = own_->classes, classifier_.task = own_->task;
      *classifier_.learnt = *own_->learnt;
      if (!own_->learnt->value_mean.empty()) drop_value_scale();
      notes_.push_back(fmt::format("reelgrad wrote it for {}, with {} classes", to_string(own_->task),
                                   own_->classes.size()));
    } else {
      if (own_) classifier_.learnt->images = own_->learnt->images;
      classifier_.classes = class_names(end_with_logits());
    }
    find_preprocessing(takes_bytes);
    note_what_trains();
    classifier_.model = std::make_shared<OnnxModel>(std::move(graph_));
    classifier_.architecture = nn::onnx_architecture, classifier_.pretrained = true;
    return {std::move(classifier_), std::move(notes_)};
  }

 private:
  /// That is what a batch norm without running statistics does in prediction, so training must do the same.
  void normalise_each_image_alone() {
    const std::unordered_set<onnx::Name> from_image = onnx::values_from_inputs(graph_);
    for (onnx::Node& node : graph_.nodes) {
      if (node.type == "BatchNormalization" && node.inputs.size() == 3 && from_image.contains(node.inputs[0]))
        node.type = "InstanceNormalization";
    }
  }

  void find_preprocessing(bool takes_bytes) {
    const bool is_given = !options_.mean.empty() && !options_.std.empty();
    InputScale scale = find_input_scale(graph_, shape_, takes_bytes, options_.as_version_0_2, path_);
    if (scale.bgr || options_.bgr) {
      check(shape_[0] >= 3, "it takes {} channels, so blue cannot come first", shape_[0]);
      take_red_first(graph_);
      if (scale.bgr && !scale.reason.starts_with("ImageNet"))
        std::ranges::reverse(scale.mean), std::ranges::reverse(scale.std);
      notes_.emplace_back("the file takes blue first; the model now takes red first");
    }
    if (!is_given && (scale.mean.empty() || scale.std.empty())) {
      classifier_.input_question = fmt::format(
          "{}. Give the mean and deviation of pixels from 0 to 1: --mean 0 --std 1 if it takes them so, "
          "--mean 0 --std "
          "0.00392157 for 0 to 255, or --mean 0.5 --std 0.5 for -1 to 1. Add --bgr if it takes blue first",
          scale.reason);
      check(options_.may_leave_open, "{}", classifier_.input_question);
      scale = {{0}, {1}, "for now, as " + scale.reason};
    }
    Preprocessing& input = classifier_.preprocessing;
    input = {shape_, chosen("mean", options_.mean, scale.mean, scale.reason),
             chosen("std", options_.std, scale.std, scale.reason)};
    if (own_) input.fit = own_->preprocessing.fit, input.pixel_scale = own_->preprocessing.pixel_scale;
    if (!own_ && is_from_ultralytics(graph_) && !classifier_.classes.empty() && !options_.as_version_0_2)
      input.fit = Fit::crop;
    check_preprocessing("import_classifier", input);
  }

  std::vector<double> chosen(const char* what, const std::vector<double>& given,
                             const std::vector<double>& found, const std::string& reason) {
    std::vector<double> values = given.empty() ? found : given;
    const std::string source = given.empty() ? reason : "as given";
    if (values.size() == 1) values = std::vector(shape_[0], values[0]);
    check(std::ssize(values) == shape_[0], "the {} {} has {} values, but the images have {} channels", what,
          source, values.size(), shape_[0]);
    notes_.push_back(fmt::format("{} {:.4g}: {}", what, fmt::join(values, ", "), source));
    return values;
  }

  void note_what_trains() {
    int64_t all = 0, trained = 0;
    for (const auto& [name, values] : graph_.initializers) {
      all += is_floating_point(values.dtype()) ? values.numel() : 0;
      const auto role = graph_.roles.find(name);
      trained += role != graph_.roles.end() && role->second == onnx::Role::parameter ? values.numel() : 0;
    }
    notes_.push_back(fmt::format(
        "{} of its {} values can be trained; the others are statistics and constants", trained, all));
  }

  int64_t batch() const { return graph_.inputs[0].size(0); }

  std::vector<Tensor> try_out(const onnx::Names& values) const {
    const auto guard = no_grad();
    Shape shape = shape_;
    shape.insert(0, batch());
    onnx::Graph graph = graph_;
    for (auto& entry : graph.initializers) entry.second = entry.second.detach();
    try {
      return OnnxModel(std::move(graph)).run({zeros(shape)}, values);
    } catch (const ArgumentError& error) {
      fail("{}, but it fails on those: {}", notes_[0], error.what());
    }
  }

  /// `export_classifier` ends a graph of values with their scale, which the classifier now applies.
  void drop_value_scale() {
    const size_t count =
        graph_.nodes.size() - (!graph_.nodes.empty() && graph_.nodes.back().type == "Identity" ? 1 : 0);
    check(count > 2 && graph_.nodes[count - 2].type == "Mul" && graph_.nodes[count - 1].type == "Add",
          "its metadata has a scale of values, but its graph does not end with it");
    const onnx::Name scaled = graph_.nodes[count - 2].inputs.at(0);
    end_with_rows(graph_, scaled, 2, std::ssize(classifier_.classes));
  }

  /// Returns the number of classes, or 0 if the graph has no head and now ends with its features.
  int64_t end_with_logits() {
    const std::vector<onnx::ValueInfo> outputs =
        options_.features.empty() ? graph_.outputs : std::vector<onnx::ValueInfo>();
    for (const auto end_at : {&ClassifierImporter::end_at_head, &ClassifierImporter::end_at_pixel_head}) {
      for (const onnx::ValueInfo& output : outputs) {
        const std::optional<int64_t> classes = (this->*end_at)(output.name);
        if (!classes) continue;
        if (outputs.size() > 1)
          notes_.push_back(fmt::format("using \"{}\" of the file's {} outputs", output.name, outputs.size()));
        check(options_.task.value_or(classifier_.task) == classifier_.task, "its outputs are {}, not {}",
              to_string(classifier_.task), to_string(options_.task.value_or(classifier_.task)));
        return *classes;
      }
    }
    end_with_features();
    return 0;
  }

  std::optional<int64_t> end_at_head(const onnx::Name& output) {
    std::optional<GraphHead> head = find_head(graph_, output, false);
    const bool is_plain = head.has_value();
    if (!is_plain && !options_.as_version_0_2) head = find_head(graph_, output, true);
    if (!head) return {};
    if (!is_plain) head->logits = output, head->closing.clear();
    const std::vector<Tensor> values = try_out({head->logits, head->product});
    const int64_t classes = values[1].size(head->type == "Conv" ? 1 : -1);
    if (values[0].numel() != batch() * classes) return {};  // maps, not a row for each image
    // Arithmetic after the last layer makes values. Several of those may as well be features.
    if (!is_plain && classes > 1 && options_.task != Task::values) return {};
    notes_.push_back(
        fmt::format("the head is the {} of \"{}\", with {} outputs", head->type, head->weight, classes));
    if (!head->closing.empty()) notes_.push_back(fmt::format("dropped the closing {}", head->closing));
    const Task unexplained = options_.task.value_or(Task::masks) != Task::masks && is_plain ? *options_.task
                             : classes == 1 || !is_plain                                    ? Task::values
                                                                                            : Task::classes;
    classifier_.task = head->closing.empty()        ? unexplained
                       : head->closing == "Sigmoid" ? Task::tags
                                                    : Task::classes;
    end_with_rows(graph_, head->logits, values[0].dim(), classes);
    return classes;
  }

  std::optional<int64_t> end_at_pixel_head(const onnx::Name& output) {
    const std::optional<PixelHead> head =
        options_.as_version_0_2 ? std::nullopt : find_pixel_head(graph_, output);
    if (!head || head->channels > unlabelled_pixel) return {};
    const std::vector<Tensor> values = try_out(head->logits);
    const auto maps = std::ranges::find_if(values, [&](const Tensor& value) {
      return value.dim() == 4 && (value.size(1) == head->channels || value.size(3) == head->channels);
    });
    const int64_t pixels = maps->numel() / (batch() * head->channels);
    if (pixels != shape_[1] * shape_[2] && (head->closing.empty() || graph_.outputs.size() > 1)) return {};
    GraphEditor editor(graph_);
    onnx::Name logits = head->logits[maps - values.begin()];
    const bool keeps_layout =
        maps->size(1) == head->channels && (maps->size(3) != head->channels || !has_turned(*head, logits));
    if (!keeps_layout) logits = editor.node("Transpose", {logits}, {{"perm", Shape{0, 3, 1, 2}}});
    // The softmax of 0 and a logit is its sigmoid.
    if (head->channels == 1)
      logits = editor.node("Mul", {logits, editor.constant(arange(2).to(float32).reshape({2, 1, 1}))});
    end_with_maps(graph_, logits);
    classifier_.task = Task::masks;
    const bool overlaps = head->closing == "Sigmoid" && head->channels > 1;
    notes_.push_back(fmt::format("the head is the {} of \"{}\", with {} outputs for each pixel{}",
                                 head->layer.type, head->layer.inputs[1], head->channels,
                                 overlaps ? ", which may overlap and so are no classes" : ""));
    if (!head->closing.empty()) notes_.push_back(fmt::format("dropped the closing {}", head->closing));
    return overlaps ? 0 : std::max<int64_t>(head->channels, 2);
  }

  /// Whether an odd number of transpositions lies between the head and one of its values.
  bool has_turned(const PixelHead& head, const onnx::Name& value) const {
    const auto first = std::ranges::find(head.logits, value);
    return std::ranges::count_if(graph_.nodes,
                                 [&](const onnx::Node& node) {
                                   return node.type == "Transpose" &&
                                          std::count(first, head.logits.end(), node.outputs[0]) > 0;
                                 }) %
               2 ==
           1;
  }

  void end_with_features() {
    const bool is_named = !options_.features.empty() || options_.as_version_0_2;
    const std::string closing = closing_operator(graph_);
    check(closing.empty() || !options_.features.empty(),
          "it ends in {}, but no head was found before that. Export it so that it ends with its last layer, "
          "or name the "
          "value to take with --features",
          closing);
    const GraphFeatures features = output_features(graph_);
    const Tensor example = try_out({features.value})[0];
    const bool fits = is_floating_point(example.dtype()) && example.dim() > 0 &&
                      features.pooled(example).size(0) == batch();
    const bool finds_things =
        is_from_ultralytics(graph_) || (example.dim() == 3 && is_list_of_findings(graph_, features.value));
    if (!fits ||
        (!is_named && (graph_.outputs.size() > 1 || finds_things || features.pooled(example).size(1) == 1))) {
      fail(
          "it has no head, and {} {} {}, is not plainly the features of each image. Name the value to take "
          "with "
          "--features{}",
          graph_.outputs.size() > 1 ? fmt::format("the first of its {} outputs,", graph_.outputs.size())
                                    : "its output,",
          example.dtype(), example.shape(), coarsest_maps());
    }
    features.end_graph(graph_, example);
    notes_.push_back(fmt::format("the file has no head, and gives {} features", graph_.outputs[0].size(1)));
  }

  /// As a hint: the widest of the maps that the convolutions read.
  std::string coarsest_maps() const {
    onnx::Names names;
    for (const onnx::Node& node : graph_.nodes) {
      if (node.type == "Conv") names.push_back(node.inputs.at(0));
    }
    if (names.empty()) return "";
    const std::vector<Tensor> maps = try_out(names);
    const auto widest = std::ranges::max_element(maps, {}, [](const Tensor& map) { return map.size(1); });
    return fmt::format(", such as \"{}\", which is {}", names[widest - maps.begin()], widest->shape());
  }

  /// Those of the metadata if they fit, or else numbers.
  std::vector<std::string> class_names(int64_t count) const {
    check(count <= max_classes, "it has {} classes, and the limit is {}", count, max_classes);
    std::vector<std::string> names;
    if (const auto text = graph_.metadata.find("names"); text != graph_.metadata.end())
      names = texts_in_dictionary(text->second);
    if (const auto text = graph_.metadata.find("classes");
        text != graph_.metadata.end() && Json::accept(text->second)) {
      const Json list = parse_json(text->second, path_, "metadata \"classes\"");
      if (list.is_array() && std::all_of(list.begin(), list.end(), std::mem_fn(&Json::is_string)))
        names = list.get<std::vector<std::string>>();
    }
    const bool fit =
        std::ssize(names) == count && std::set(names.begin(), names.end()).size() == names.size();
    return fit ? names : numbered_classes(count);
  }

  const std::filesystem::path& path_;
  const nn::ImportClassifierOptions& options_;
  const std::optional<nn::Classifier> own_;  // what the metadata says, if reelgrad exported the file
  onnx::Graph graph_;
  Shape shape_;
  nn::Classifier classifier_;
  std::vector<std::string> notes_;
};

}  // namespace

nn::ImportedClassifier classifier_of_graph(onnx::Graph graph, const std::filesystem::path& path,
                                           const nn::ImportClassifierOptions& options) try {
  return ClassifierImporter(std::move(graph), path, options).result();
} catch (const ArgumentError& error) {
  fail_file(path, "{}", error.what());
}

}  // namespace reelgrad::detail

namespace reelgrad::nn {
namespace {

detail::onnx::Names outputs_for(const ImportClassifierOptions& options) {
  return options.features.empty() ? detail::onnx::Names() : detail::onnx::Names{options.features};
}

}  // namespace

ImportedClassifier import_classifier(const std::filesystem::path& path,
                                     const ImportClassifierOptions& options) {
  return detail::classifier_of_graph(detail::onnx::read_graph_file(path, outputs_for(options)), path,
                                     options);
}

ImportedClassifier import_classifier_from_bytes(std::string_view bytes,
                                                const ImportClassifierOptions& options) try {
  return detail::classifier_of_graph(detail::onnx::read_graph(bytes, {}, outputs_for(options)),
                                     detail::name_of_memory, options);
} catch (const ArgumentError& error) {
  detail::fail_file(detail::name_of_memory, "{}", error.what());
}

}  // namespace reelgrad::nn
