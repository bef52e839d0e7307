// What import makes of a file's input and output.

#include <reelgrad/reelgrad.h>

#include "io/src/file.h"
#include "onnx/src/graph.h"
#include "tests/support/files.h"
#include "tests/support/testing.h"

namespace reelgrad::testing {
namespace {

using Stage = std::function<Tensor(const Tensor&)>;

/// A convolution between two stages of the test's choice, as a file for any batch.
struct ImportedFile {
  Tensor maps(const Tensor& x) const {
    return relu(conv2d(x, weights.at("stem.weight"), {}, {.stride = 2, .padding = 1}));
  }
  Tensor logits(const Tensor& x, std::int64_t count = 4) const {
    return linear(mean(x, {2, 3}), weights.at(count == 1 ? "one.weight" : "fc.weight"));
  }
  Tensor pixel_logits(const Tensor& x, std::int64_t count) const {
    const Tensor coarse =
        conv2d(x, weights.at(count == 1 ? "pixel.weight" : "pixels.weight"), {}, {.padding = 1});
    return interpolate(coarse, {.size = {8, 8}, .mode = InterpolateMode::bilinear});
  }

  nn::ImportedClassifier read(const Stage& before, const Stage& after,
                              const nn::ImportClassifierOptions& options = {}) {
    source = [=, this](const Tensor& x) { return after(maps(before(x))); };
    export_onnx(source, rand({1, 3, 8, 8}), path, {.names = weights, .metadata = metadata});
    detail::onnx::Graph graph = detail::onnx::read_graph_file(path);
    std::string bytes = detail::onnx::write_graph(graph);
    bytes.replace(bytes.find("reelgrad"), 8, producer);
    detail::write_file(path, bytes);
    return nn::import_classifier(path, options);
  }
  nn::Classifier behind(const Stage& before, const nn::ImportClassifierOptions& options = {}) {
    return read(
               before, [this](const Tensor& x) { return softmax(logits(x), 1); }, options)
        .classifier;
  }
  nn::Classifier ending(const Stage& after, const nn::ImportClassifierOptions& options = {}) {
    return read([](const Tensor& x) { return x; }, after, options).classifier;
  }

  /// Predicting on pictures must give what the source gives for `as_input` of each.
  void check_predicts(const nn::Classifier& classifier, const Stage& as_input) const {
    const std::vector<Tensor> pictures = {rand({3, 8, 8}), rand({3, 8, 8}) / 4};
    const Tensor expected =
        cat({source(as_input(pictures[0].unsqueeze(0))), source(as_input(pictures[1].unsqueeze(0)))});
    CHECK(relative_error(nn::predict(classifier, pictures).to(float32), expected) < 1e-4);
  }

  TempFolder folder;
  std::filesystem::path path = folder / "model.onnx";
  std::string producer = "reelgrad";  // of eight letters
  Metadata metadata;
  StateDict weights = {{"stem.weight", randn({6, 3, 3, 3}) / 4},
                       {"fc.weight", randn({4, 6})},
                       {"one.weight", randn({1, 6})},
                       {"pixel.weight", randn({1, 6, 3, 3})},
                       {"pixels.weight", randn({3, 6, 3, 3})}};
  Stage source;
};

Tensor per_colour(double red, double green, double blue) {
  return tensor(std::vector{red, green, blue}, {.dtype = float32}).reshape({3, 1, 1});
}
Tensor unchanged(const Tensor& x) { return x; }
Tensor as_bytes(const Tensor& x) { return x * 255; }
Tensor as_imagenet(const Tensor& x) {
  return (x - per_colour(0.485, 0.456, 0.406)) / per_colour(0.229, 0.224, 0.225);
}
Tensor as_blue_first_bytes(const Tensor& x) { return flip(x, {1}) * 255; }

TEST_CASE("a graph that scales its own input gets the pixels that it was made for") {
  const std::vector<std::pair<Stage, Stage>> cases = {
      {unchanged, as_imagenet},
      {as_imagenet, unchanged},
      {[](const Tensor& x) { return x / 255; }, as_bytes},
      {[](const Tensor& x) { return x / 127.5 - 1; }, as_bytes},
      {[](const Tensor& x) { return as_imagenet(x / 255); }, as_bytes},
      {[](const Tensor& x) { return x * 2 - 1; }, unchanged},
      {[](const Tensor& x) { return (flip(x, {1}) - per_colour(103.9, 116.8, 123.7)) / 64; }, as_bytes},
      {[](const Tensor& x) { return (x - per_colour(103.9, 116.8, 123.7)) / 64; }, as_blue_first_bytes},
      {[](const Tensor& x) { return x * per_colour(0.458, 0.448, 0.45) + per_colour(-0.03, -0.088, -0.188); },
       as_imagenet},
      {[](const Tensor& x) { return (x - amin(x)) / (amax(x) - amin(x)); }, unchanged},
  };
  for (size_t i = 0; i < cases.size(); ++i) {
    CAPTURE(i);
    ImportedFile file;
    file.check_predicts(file.behind(cases[i].first), cases[i].second);
  }
}

TEST_CASE("metadata says the range, the order of the colours and the classes") {
  ImportedFile file;
  file.metadata = {{"Image.BitmapPixelFormat", "Bgr8"}, {"Image.NominalPixelRange", "Normalized_1_1"}};
  file.check_predicts(file.behind(unchanged), [](const Tensor& x) { return flip(x, {1}) * 2 - 1; });
  file.metadata = {{"author", "Ultralytics"}, {"names", R"({0: 'a', 1: "potter's wheel", 2: 'c', 3: 'd'})"}};
  const nn::Classifier yolo = file.behind(unchanged);
  file.check_predicts(yolo, unchanged);
  CHECK(yolo.classes[1] == "potter's wheel");
}

TEST_CASE("where a file leaves its input open, the user is asked") {
  ImportedFile file;
  const Stage gamma = [](const Tensor& x) { return sqrt(x + 1); };
  check_error([&] { file.behind(gamma); }, {"not understood", "--mean 0 --std 1"});
  file.check_predicts(file.behind(gamma, {.mean = {0}, .std = {1}}), unchanged);
  file.producer = "tf2onnx ";
  check_error([&] { file.behind(unchanged); }, {"Keras", "--mean"});
  file.check_predicts(file.behind(unchanged, {.mean = {0.5}, .std = {0.5}, .bgr = true}),
                      [](const Tensor& x) { return flip(x, {1}) * 2 - 1; });
  check_error(
      [&] {
        nn::predict(file.behind(unchanged, {.may_leave_open = true}), {rand({3, 8, 8})});
      },
      {"Keras"});
}

TEST_CASE("the closing activation keeps its meaning") {
  ImportedFile file;
  const std::vector<std::pair<Task, Stage>> cases = {
      {Task::tags, [&](const Tensor& x) { return sigmoid(file.logits(x, 1)); }},
      {Task::tags, [&](const Tensor& x) { return sigmoid(file.logits(x)); }},
      {Task::values, [&](const Tensor& x) { return file.logits(x, 1); }},
      {Task::values, [&](const Tensor& x) { return sigmoid(file.logits(x, 1)) * 90 + 10; }},
      {Task::masks, [&](const Tensor& x) { return softmax(file.pixel_logits(x, 3), 1); }},
  };
  for (const auto& [task, after] : cases) {
    nn::Classifier classifier = file.ending(after);
    CHECK(classifier.task == task);
    file.check_predicts(classifier, as_imagenet);
    nn::replace_head(classifier, {"a", "b"});
    CHECK(nn::predict(classifier, {rand({3, 8, 8})}).shape() == Shape{1, 2});
  }
  file.check_predicts(file.ending([&](const Tensor& x) { return file.logits(x); }, {.task = Task::values}),
                      as_imagenet);
}

TEST_CASE("what follows a softmax hides no head") {
  ImportedFile file;
  const auto probabilities = [&](const Tensor& x) { return softmax(file.logits(x), 1); };
  const Tensor picture = rand({3, 8, 8}), expected = nn::predict(file.ending(probabilities), {picture});
  for (const Stage& after :
       std::vector<Stage>{[&](const Tensor& x) { return clamp(probabilities(x), 1e-7, 1); },
                          [&](const Tensor& x) { return log(probabilities(x)); },
                          [&](const Tensor& x) { return probabilities(x) * 100; }})
    CHECK(relative_error(nn::predict(file.ending(after), {picture}), expected) < 1e-6);
}

TEST_CASE("a segmentation network keeps its decoder, and gets a last layer for new masks") {
  ImportedFile file;
  nn::Classifier classifier = file.ending([&](const Tensor& x) { return sigmoid(file.pixel_logits(x, 1)); });
  const Tensor picture = rand({3, 8, 8});
  CHECK(relative_error(nn::predict(classifier, {picture}).slice(1, 1),
                       file.source(as_imagenet(picture.unsqueeze(0)))) < 1e-5);
  nn::replace_head(classifier, {"0", "1", "2", "3"}, Task::masks);
  CHECK(nn::layer_keys(*classifier.model) ==
        std::vector<std::vector<std::string>>{{"stem.weight"}, {"pixel.weight", "head.bias"}});
  const Tensor images = rand({24, 3, 8, 8});
  const TrainingData data = stratified_split(Dataset(Task::masks, images, randint(0, 4, {24, 8, 8})), 0.2);
  nn::train(classifier, data, {.out = file.folder / "run", .epochs = 1});
  CHECK(same_bits(nn::predict(nn::load_classifier(file.folder / "run/model.safetensors"), {picture}),
                  nn::predict(classifier, {picture})));
}

TEST_CASE("a detector is no backbone, unless the value to take is named") {
  ImportedFile file;
  const Stage boxes = [&](const Tensor& x) {
    const Tensor found = conv2d(x, file.weights.at("pixels.weight"));
    return cat({found.flatten(2), sigmoid(found).flatten(2)}, 1);
  };
  check_error([&] { file.ending(boxes); }, {"not plainly the features", "--features, such as \"Relu\""});
  CHECK(nn::extract_features(file.ending(boxes, {.features = "Relu"}), {rand({3, 8, 8})}).shape() ==
        Shape{1, 6});
  check_error([&] { file.ending(boxes, {.features = "nothing"}); }, {"no value named \"nothing\""});
}

TEST_CASE("weights that the graph computes train, but not in a model that version 0.2 stored") {
  ImportedFile file;
  const Stage centred = [&](const Tensor& x) {
    const Tensor& weight = file.weights.at("pixels.weight");
    return conv2d(x, weight - mean(weight));
  };
  const nn::ImportedClassifier imported = file.read(unchanged, centred);
  CHECK(imported.classifier.model->parameters().size() == 2);
  CHECK(imported.notes.back().starts_with("324 of its 324 values"));

  nn::Classifier earlier = file.ending(centred, {.as_version_0_2 = true});
  nn::replace_head(earlier, {"a", "b"});
  nn::ClassifierFile stored = nn::pack_classifier(earlier);
  const std::vector<std::uint8_t> bytes = stored.tensors.at(".graph").to_vector<std::uint8_t>();
  detail::onnx::Graph graph = detail::onnx::read_graph(std::string(bytes.begin(), bytes.end()), {});
  graph.role_source = detail::onnx::RoleSource::use;
  const std::string unlisted = detail::onnx::write_graph(graph);
  stored.tensors[".graph"] = tensor(std::vector<std::uint8_t>(unlisted.begin(), unlisted.end()));
  stored.metadata["format_version"] = "2";
  const nn::Classifier loaded = nn::unpack_classifier(stored, "stored");
  CHECK(nn::layer_keys(*loaded.model) ==
        std::vector<std::vector<std::string>>{{"stem.weight"}, {"head.weight", "head.bias"}});
  const Tensor picture = rand({3, 8, 8});
  CHECK(same_bits(nn::predict(loaded, {picture}), nn::predict(earlier, {picture})));
}

TEST_CASE("describing a file runs nothing large") {
  using detail::onnx::Graph;
  const TempFolder folder;
  for (const bool ahead : {true, false}) {
    Graph graph;
    graph.inputs = {{"x", float32, {{std::int64_t{1}, std::int64_t{1}, std::int64_t{4}, std::int64_t{4}}}}};
    graph.outputs = {{"y"}};
    graph.initializers["sizes"] = tensor(std::vector<std::int64_t>{1, 1, 4000, ahead ? 60000 : 4000});
    graph.nodes = {{ahead ? "ConstantOfShape" : "Tile",
                    ahead ? detail::onnx::Names{"sizes"} : detail::onnx::Names{"x", "sizes"},
                    {"y"}}};
    empty_cache();
    const std::int64_t before = memory_stats().allocated_bytes;
    CHECK(nn::describe_onnx(folder.write("huge.onnx", write_graph(graph)))
              .back()
              .starts_with("it was not tried out"));
    CHECK(memory_stats().peak_allocated_bytes - before < 1 << 20);
  }
}

TEST_CASE("a file with the preprocessing built in takes bytes of any size, and gives what predict gives") {
  const TempFolder folder;
  for (const Task task : {Task::classes, Task::tags, Task::values, Task::masks}) {
    for (const Fit fit : {Fit::stretch, Fit::pad, Fit::crop}) {
      if (task == Task::masks && fit == Fit::crop) continue;
      const nn::AnyModule model = nn::make_model("mlp", {3, 6, 8}, 3);
      nn::Classifier classifier = {
          task == Task::masks ? nn::AnyModule(nn::Conv2d(3, 3, 1)).ptr() : model.ptr(),
          "own",
          {"0", "4", "9"},
          {{3, 6, 8}, {0.4, 0.5, 0.6}, {0.1, 0.2, 0.3}, fit},
          task};
      if (task == Task::values) *classifier.learnt = {{}, {10, 20, 30}, {1, 2, 3}};
      nn::export_with_preprocessing(classifier, folder / "whole.onnx");
      const OnnxModel whole = import_onnx(folder / "whole.onnx");
      const nn::Classifier again = nn::import_classifier(folder / "whole.onnx").classifier;
      for (const Shape& shape : {Shape{3, 6, 8}, Shape{3, 23, 14}, Shape{3, 5, 19}}) {
        const Tensor picture = randint(0, 256, shape).to(uint8);
        Tensor expected = nn::predict(classifier, {picture});
        CHECK(relative_error(nn::predict(again, {picture}), expected) < 1e-5);
        const Tensor actual = whole(picture.permute({1, 2, 0}).unsqueeze(0));
        if (task != Task::masks) {
          CHECK(relative_error(actual.to(expected.dtype()), expected) < 2e-3);  // a half may round either way
          continue;
        }
        expected = nn::likeliest_mask(classifier, expected.select(0, 0), shape[1], shape[2]).to(int64);
        CHECK(mean((actual.to(int64) == index(tensor(std::vector<std::int64_t>{0, 4, 9}), {expected}))
                       .to(float32))
                  .item() > 0.98);
      }
    }
  }
}

}  // namespace
}  // namespace reelgrad::testing
