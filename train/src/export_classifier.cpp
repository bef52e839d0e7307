#include <reelgrad/autograd/grad_mode.h>
#include <reelgrad/onnx/export.h>

#include "io/src/file.h"
#include "onnx/src/export/runs.h"
#include "onnx/src/import/preparation.h"
#include "train/src/graph_editor.h"
#include "train/src/import_classifier.h"
#include "train/src/task_rules.h"

namespace reelgrad::nn {
namespace {

using detail::onnx::Dimension;
using detail::onnx::Graph;
using detail::onnx::Name;

Graph exported_graph(const Classifier& classifier, Metadata metadata) {
  metadata.merge(pack_classifier(classifier).metadata);
  metadata.erase("format");
  metadata.erase("graph");
  detail::ensure_evaluation_mode(*classifier.model);
  const auto guard = no_grad();
  // Only a file for the same batch size can keep the images apart where the model runs them in parts.
  const auto* imported = dynamic_cast<const OnnxModel*>(classifier.model.get());
  const std::int64_t part = imported != nullptr ? imported->graph().inputs[0].size(0) : 0;
  const bool in_parts = part > 0 && imported->runs_in_parts({detail::blank_batch(classifier, 2 * part)});
  const auto run = [&](const Tensor& inputs) {
    const Tensor outputs = (*classifier.model)(inputs);
    return classifier.task == Task::values ? detail::meaning_of(classifier, outputs) : outputs;
  };
  return detail::onnx::graph_of_model(run, detail::blank_batch(classifier, in_parts ? part : 1),
                                      {.names = classifier.model->state_dict(),
                                       .dynamic_batch = !in_parts,
                                       .metadata = metadata,
                                       .input_names = {detail::exported_input},
                                       .output_names = {detail::exported_output(classifier.task)}});
}

/// Puts `preprocess` before a graph, and the rest of `predict` after it. Runtimes differ in how `Resize`
/// shrinks, so resizing is a product with a matrix of taps on each side.
class PredictorBuilder {
 public:
  PredictorBuilder(Graph& graph, const Classifier& classifier)
      : graph_(graph), classifier_(classifier), edit_(graph) {}

  void build() {
    const Preprocessing& input = classifier_.preprocessing;
    const Dimension batch = graph_.inputs[0].shape->at(0), height = "height", width = "width";
    const Name bytes = edit_.reserve("pixels");
    graph_.inputs = {{bytes, uint8, {{batch, height, width, input.image_shape[0]}}}};
    find_windows(bytes);
    const Name planes = edit_.node("Transpose", {cast(bytes, float32)}, {{"perm", Shape{0, 3, 1, 2}}});
    const Name rounded =
        edit_.node("Floor", {edit_.node("Add", {resized(planes, picture_, model_), number(0.5)})});
    std::vector<double> scale, black;
    for (std::size_t c = 0; c < input.mean.size(); ++c)
      scale.push_back(1.0 / 255 / input.std[c]), black.push_back(-input.mean[c] / input.std[c]);
    edit_.node("Add", {edit_.node("Mul", {rounded, per_channel(scale)}), per_channel(black)});
    edit_.name_last(detail::exported_input);

    if (classifier_.task != Task::values) {
      detail::onnx::ValueInfo& output = graph_.outputs[0];
      const Name chances = classifier_.task == Task::tags
                               ? edit_.node("Sigmoid", {output.name})
                               : edit_.node("Softmax", {output.name}, {{"axis", int64_t{1}}});
      output.name = "probabilities";
      if (classifier_.task == Task::masks) {
        const Name likeliest = edit_.node("ArgMax", {resized(chances, model_, picture_)},
                                          {{"axis", int64_t{1}}, {"keepdims", int64_t{0}}});
        edit_.node("Gather", {edit_.constant(tensor(mask_values(classifier_))), likeliest});
        output = {"mask", uint8, {{batch, height, width}}};
      }
      edit_.name_last(output.name = edit_.reserve(output.name));
    }
    detail::onnx::sort_and_prune(graph_);
  }

 private:
  /// The part of a side that counts. All are int64 scalars.
  struct Window {
    Name side, begin = {}, length = {};
  };
  using Windows = std::array<Window, 2>;  // of the rows and the columns

  Name number(double value) { return edit_.constant(full({}, value)); }
  Name whole(int64_t value) { return edit_.constant(full({}, static_cast<double>(value), {.dtype = int64})); }
  Name per_channel(const std::vector<double>& values) {
    return edit_.constant(tensor(values, {.dtype = float32}).reshape({-1, 1, 1}));
  }
  Name cast(const Name& value, DType dtype) {
    return edit_.node("Cast", {value}, {{"to", detail::onnx::type_code(dtype)}});
  }
  Name op(const char* type, const Name& a, const Name& b) { return edit_.node(type, {a, b}); }

  /// As `fit_windows` does.
  void find_windows(const Name& bytes) {
    const Name shape = edit_.node("Shape", {bytes});
    for (const int64_t d : {0, 1}) {
      picture_[d] = {op("Gather", shape, whole(d + 1))};
      model_[d] = {whole(classifier_.preprocessing.image_shape[d + 1])};
    }
    narrow(picture_, model_, classifier_.preprocessing.fit == Fit::crop);
    narrow(model_, picture_, classifier_.preprocessing.fit == Fit::pad);
  }

  void narrow(Windows& own, const Windows& other, bool takes_their_ratio) {
    const Name two = whole(2);
    for (const int64_t d : {0, 1}) {
      const Name doubled = op("Mul", two, op("Mul", own[1 - d].side, other[d].side));
      const Name nearest =
          op("Div", op("Add", doubled, other[1 - d].side), op("Mul", two, other[1 - d].side));
      own[d].length = takes_their_ratio ? op("Min", op("Max", nearest, whole(1)), own[d].side) : own[d].side;
      own[d].begin = op("Div", op("Sub", own[d].side, own[d].length), two);
    }
  }

  /// The centre of each pixel of the side, counted from the window, and whether it lies within that.
  std::pair<Name, Name> centres(const Window& window) {
    const Name places = op("Sub", edit_.node("Range", {whole(0), window.side, whole(1)}), window.begin);
    const Name inside = op("And", op("Greater", places, whole(-1)), op("Less", places, window.length));
    return {op("Add", cast(places, float32), number(0.5)), cast(inside, float32)};
  }

  /// [to.side, from.side], of a triangle filter that is widened when shrinking.
  Name taps(const Window& from, const Window& to) {
    const auto column = [&](const Name& row) { return op("Unsqueeze", row, edit_.integers({1})); };
    const auto [sources, is_source] = centres(from);
    const auto [targets, is_target] = centres(to);
    const Name scale = op("Div", cast(from.length, float32), cast(to.length, float32));
    const Name distance = edit_.node("Abs", {op("Sub", sources, column(op("Mul", targets, scale)))});
    const Name nearness = op("Sub", number(1), op("Div", distance, op("Max", scale, number(1))));
    const Name weights = op("Mul", edit_.node("Relu", {nearness}), is_source);
    const Name total = op("Max", op("ReduceSum", weights, edit_.integers({1})), number(1e-12));
    return op("Mul", op("Div", weights, total), column(is_target));
  }

  Name resized(const Name& planes, const Windows& from, const Windows& to) {
    const Name rows = op("MatMul", taps(from[0], to[0]), planes);
    return op("MatMul", rows, edit_.node("Transpose", {taps(from[1], to[1])}));
  }

  Graph& graph_;
  const Classifier& classifier_;
  detail::GraphEditor edit_;
  Windows picture_, model_;
};

}  // namespace

void export_classifier(const Classifier& classifier, const std::filesystem::path& path, Metadata metadata) {
  detail::write_file(path, write_graph(exported_graph(classifier, std::move(metadata))));
}

void export_with_preprocessing(const Classifier& classifier, const std::filesystem::path& path,
                               Metadata metadata) {
  detail::check(
      classifier.preprocessing.pixel_scale,
      "the model was trained on arrays that are not pixels from 0 to 255 or 0 to 1, so it cannot take bytes");
  metadata[detail::built_in_key] = "built in";
  Graph graph = exported_graph(classifier, std::move(metadata));
  PredictorBuilder(graph, classifier).build();
  detail::write_file(path, write_graph(graph));
}

}  // namespace reelgrad::nn
