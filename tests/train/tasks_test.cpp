// What classes have, tags, values and masks have too.

#include <reelgrad/c_api.h>
#include <reelgrad/reelgrad.h>

#include <cmath>

#include "tests/support/files.h"
#include "tests/support/testing.h"

namespace reelgrad::testing {
namespace {

constexpr std::array other_tasks = {Task::tags, Task::values, Task::masks};

/// Faint noise with a bright row, a bright column, both or neither. The values are their brightnesses.
TrainingData bars_data(Task task, double unit = 1) {
  constexpr std::int64_t count = 96;
  manual_seed(5);
  const Tensor has = (rand({count, 2}) > 0.4).to(float32), levels = has * (rand({count, 2}) * 0.4 + 0.6);
  const Tensor images = rand({count, 1, 8, 8}) * 0.1, masks = zeros({count, 8, 8});
  for (const std::int64_t bar : {0, 1}) {
    images.select(2 + bar, 2 + 3 * bar).add_(levels.select(1, bar).reshape({count, 1, 1}));
    masks.select(1 + bar, 2 + 3 * bar).add_(has.select(1, bar).reshape({count, 1}));
  }
  const Dataset all(task, images,
                    task == Task::tags     ? has
                    : task == Task::values ? (levels.to(float64) + 3) * unit
                                           : clamp(masks, 0, 1).to(int64),
                    {"row", "column"});
  return stratified_split(all, 0.25);
}

nn::Classifier bars_classifier(const TrainingData& data) {
  manual_seed(0);
  return nn::make_classifier(
      "Conv2d(4, 3, padding=1), BatchNorm2d(), ReLU(), MaxPool2d(2), Flatten(), Linear(2)", data.train);
}

Tensor predictions_of(const nn::Classifier& classifier, const TrainingData& data) {
  return nn::predict(classifier, {data.validation.image(0), data.validation.image(1)}).to(float64);
}

bool are_close(const Tensor& a, const Tensor& b) { return allclose(a, b, 1e-4, 1e-5); }

TEST_CASE("each task is learnt, resumes exactly, and runs from its model file and its ONNX file") {
  for (const Task task : other_tasks) {
    INFO(to_string(task));
    const TempFolder folder;
    TrainingData data = bars_data(task);
    data.test = data.validation.subset({0, 1, 2});
    nn::TrainOptions options = {
        .out = folder / "whole", .epochs = 12, .augmentation = {.color_jitter = 0.01}};
    const nn::Classifier trained = bars_classifier(data);
    const nn::TrainResult result = nn::train(trained, data, options);
    CHECK((task == Task::values ? result.evaluation.score < 0.06 : result.evaluation.score > 0.95));
    CHECK(result.test.value().losses.size() == 3);
    for (const nn::EpochMetrics& row : result.history) {
      const double lead = result.best.value().val_score - row.val_score;
      CHECK((task == Task::values ? -lead : lead) >= 0);
    }
    CHECK(read_file(folder / "whole/metrics.csv")
              .starts_with("epoch,train_loss,val_loss,seconds,val_" + nn::score_name(task)));
    const std::string page = read_file(folder / "whole/report.html");
    CHECK(page.find(task == Task::tags     ? "Each tag"
                    : task == Task::values ? "Predicted against true"
                                           : "the predicted mask") != std::string::npos);

    options.out = folder / "broken", options.resume = true, options.max_steps = 7;
    CHECK_FALSE(nn::train(bars_classifier(data), data, options).test.has_value());
    options.max_steps = {};
    nn::train(bars_classifier(data), data, options);
    CHECK(read_file(folder / "broken/model.safetensors") == read_file(folder / "whole/model.safetensors"));

    const nn::ClassifierFile file = nn::read_classifier_file(folder / "whole/model.safetensors");
    CHECK(file.metadata.at("task") == to_string(task));
    CHECK(file.metadata.at("format_version") == "3");
    const nn::Classifier loaded = nn::unpack_classifier(file, "");
    CHECK(same_bits(predictions_of(loaded, data), predictions_of(trained, data)));
    nn::export_classifier(loaded, folder / "model.onnx");
    nn::Classifier imported = nn::import_classifier(folder / "model.onnx").classifier;
    CHECK(imported.task == task);
    CHECK(are_close(predictions_of(imported, data), predictions_of(trained, data)));
    if (task == Task::values) {
      const Tensor input = preprocess(data.validation.image(0), loaded.preprocessing);
      CHECK(are_close(import_onnx(folder / "model.onnx")(input).to(float64),
                      predictions_of(trained, data).slice(0, 0, 1)));
    }
    nn::replace_head(imported, {"a", "b", "c"}, task);
    CHECK(predictions_of(imported, data).size(1) == 3);
    check_error(
        [&] {
          nn::evaluate(loaded, Dataset(zeros({1, 1, 8, 8}), zeros({1}).to(int64)));
        },
        {"task", "classes"});
  }
}

TEST_CASE("values in the thousands train as values near 1 do") {
  const auto error_in = [](double unit) {
    const TrainingData data = bars_data(Task::values, unit);
    return nn::train(bars_classifier(data), data, {.epochs = 4}).evaluation.score / unit;
  };
  CHECK(error_in(4096) == doctest::Approx(error_in(1)).epsilon(1e-6));
}

TEST_CASE("the scores of each task are those worked out by hand") {
  // The model passes on its input, so the pixels are the logits or the values.
  const auto scores = [](Task task, const Tensor& images, const Tensor& targets) {
    const Dataset data(task, images, targets, {"a", "b"});
    const auto model = task == Task::masks ? nn::AnyModule(nn::Identity()) : nn::AnyModule(nn::Flatten());
    return nn::evaluate({model.ptr(), "", data.classes(), {data.image_shape(), {0, 0}, {1, 1}}, task}, data);
  };
  const auto floats = [](const std::vector<float>& values, const Shape& shape) {
    return tensor(values).reshape(shape);
  };
  const Tensor rows = floats({1, -1, 1, 1, -1, -1}, {3, 2, 1, 1});
  const nn::Evaluation tags = scores(Task::tags, rows, floats({1, 0, 0, 1, 0, 1}, {3, 2}));
  CHECK(tags.score == doctest::Approx(2.0 / 3));
  CHECK(tags.accuracy == doctest::Approx(1.0 / 3));
  CHECK(tags.per_class[0].precision == 0.5);
  const nn::Evaluation values = scores(Task::values, rows, floats({2, -1, 3, 1, -1, 2}, {3, 2}));
  CHECK(values.score == doctest::Approx(1));
  CHECK(values.per_value[1].root_mean_square_error == doctest::Approx(std::sqrt(3)));
  CHECK(values.per_value[0].r2 == doctest::Approx(1 - 5 / (26.0 / 3)));
  const nn::Evaluation masks = scores(Task::masks, floats({1, 1, 0, 0, 0, 0, 1, 1}, {1, 2, 1, 4}),
                                      floats({0, 1, 1, 255}, {1, 1, 4}).to(int64));
  CHECK(masks.score == 0.5);
  CHECK(masks.accuracy == doctest::Approx(2.0 / 3));
}

TEST_CASE("a predicted mask has its image's size, without the bars of padding") {
  const nn::Classifier classifier = {nn::AnyModule(nn::Identity()).ptr(),
                                     "",
                                     {"a", "b"},
                                     {{2, 8, 8}, {0, 0}, {1, 1}, Fit::pad},
                                     Task::masks};
  const Tensor image = zeros({2, 40, 80});
  image.select(0, 0).slice(0, 0, 20).fill_(1), image.select(0, 1).slice(0, 20).fill_(1);
  const Tensor mask = nn::likeliest_mask(classifier, nn::predict(classifier, {image}).select(0, 0), 40, 80);
  CHECK(equal(mask, image.select(0, 1).to(uint8)));
}

TEST_CASE("a pretrained backbone, ready-made or imported, gets a decoder that trains while it stays frozen") {
  const TempFolder folder;
  const TrainingData data = bars_data(Task::masks);
  nn::Sequential source = nn::make_model("resnet20", {1, 8, 8}, 7);
  source.eval();
  save(source.state_dict(), folder / "weights");
  export_onnx(std::cref(source), zeros({1, 1, 8, 8}), folder / "source.onnx", {.names = source.state_dict()});
  for (const bool imported : {false, true}) {
    const nn::StartingPoint start({.model = imported ? (folder / "source.onnx").string() : "resnet20",
                                   .init = imported ? "" : folder / "weights",
                                   .freeze = true});
    const nn::Classifier classifier = start.classifier_for(data.train);
    CHECK(nn::train(classifier, data, {.out = folder / "run", .overwrite = true, .epochs = 8})
              .evaluation.score > 0.9);
    const nn::Classifier loaded = nn::load_classifier(folder / "run/model.safetensors");
    CHECK(same_bits(loaded.model->state_dict().at("0.weight"), source.state_dict().at("0.weight")));
    CHECK(same_bits(predictions_of(loaded, data), predictions_of(classifier, data)));
  }
  check_error([&] { nn::make_classifier("mlp", data.train); }, {"unet"});
  check_error([&] { nn::make_classifier("unet", bars_data(Task::tags).train); }, {"masks", "tags"});
}

class GatedBars : public nn::Module {
 public:
  explicit GatedBars(bool exportable = true) : exportable_(exportable) {}

  Tensor forward(const Tensor& x) const override {
    const Tensor maps = norm_(conv_(x));
    const bool differs = !exportable_ && x.size(0) == 3;
    return head_((differs ? maps : maps * sigmoid(maps)).flatten(1));
  }

 private:
  bool exportable_;
  const nn::Module& conv_ = register_module("conv", nn::Conv2d(1, 2, 3));
  const nn::Module& norm_ = register_module("norm", nn::BatchNorm2d(2));
  const nn::Module& head_ = register_module("head", nn::Linear(72, 2));
};

TEST_CASE("a module of the user's own runs from its file, whatever it is called") {
  const TempFolder folder;
  const TrainingData data = bars_data(Task::tags);
  const std::string path = folder / "model.safetensors";
  nn::Classifier own = {std::make_shared<GatedBars>(), "mlp", data.train.classes(),
                        fit_preprocessing(data.train, {1, 8, 8}), Task::tags};
  nn::train(own, data, {.out = folder.path(), .epochs = 2});
  CHECK(are_close(predictions_of(nn::load_classifier(path), data), predictions_of(own, data)));
  CHECK(same_bits(predictions_of(nn::load_classifier(path, GatedBars()), data), predictions_of(own, data)));
  CHECK(GatedBars().load_state_dict(load(path)).unexpected_keys.empty());

  rg_model* model = nullptr;
  REQUIRE(rg_model_load(path.c_str(), &model) == RG_OK);
  const Tensor image = data.validation.image(0).contiguous(), found = zeros({2});
  const rg_images images = {image.data_ptr(), RG_FLOAT32_CHW, 1, {1, 8, 8}};
  CHECK(rg_model_predict(model, &images, found.mutable_data<float>(), 2) == RG_OK);
  CHECK(are_close(found.to(float64), predictions_of(own, data).select(0, 0)));
  rg_model_destroy(model);

  own.model = std::make_shared<GatedBars>(false);
  nn::save_classifier(own, path);
  CHECK(own.model->is_training());
  check_error([&] { nn::load_classifier(path); }, {"could not be exported", "other ops"});
  CHECK(nn::load_classifier(path, GatedBars(false)).task == Task::tags);
}

TEST_CASE("a head's rows go to the classes and values of the same names") {
  const auto pair_of = [](Task task, const std::vector<std::string>& before,
                          const std::vector<std::string>& after) {
    std::vector<nn::Classifier> both;
    for (const std::vector<std::string>& names : {before, after})
      both.push_back({nn::AnyModule(nn::make_model("mlp", {1, 2, 2}, std::ssize(names))).ptr(),
                      "mlp",
                      names,
                      {{1, 2, 2}, {0}, {1}},
                      task});
    return both;
  };
  const Tensor input = rand({1, 1, 2, 2});
  std::vector<nn::Classifier> insects = pair_of(Task::classes, {"bee", "moth"}, {"moth", "wasp"});
  CHECK_FALSE(nn::load_pretrained(insects[1], nn::pack_classifier(insects[0]), "").loaded_whole_head);
  const Tensor before = (*insects[0].model)(input), after = (*insects[1].model)(input);
  CHECK(after[0][0].item() == doctest::Approx(before[0][1].item()));
  CHECK(after[0][1].item() != doctest::Approx(before[0][1].item()));

  std::vector<nn::Classifier> sizes = pair_of(Task::values, {"x", "y"}, {"y"});
  *sizes[0].learnt = {{}, {1, 200}, {2, 30}}, *sizes[1].learnt = {{}, {150}, {70}};
  CHECK(nn::load_pretrained(sizes[1], nn::pack_classifier(sizes[0]), "").loaded_whole_head);
  CHECK(nn::predict_batch(sizes[1], input).item() ==
        doctest::Approx(nn::predict_batch(sizes[0], input)[0][1].item()));

  *sizes[1].learnt = {{}, {0.2}, {0.03}};  // the same in other units
  nn::load_pretrained(sizes[1], nn::pack_classifier(sizes[0]), "");
  CHECK(nn::predict_batch(sizes[1], input).item() * 1000 ==
        doctest::Approx(nn::predict_batch(sizes[0], input)[0][1].item()));

  nn::Classifier unnamed = pair_of(Task::values, {"0"}, {"0", "1"})[1];
  nn::load_pretrained(unnamed, nn::pack_classifier(sizes[0]), "");
  CHECK(same_bits(nn::predict_batch(unnamed, input), nn::predict_batch(sizes[0], input)));
}

TEST_CASE("any other head is dropped, but a deeper backbone is refused") {
  nn::Classifier classifier = {nn::AnyModule(nn::make_model("resnet18", {3, 8, 8}, 2)).ptr(),
                               "resnet18",
                               {"a", "b"},
                               {{3, 8, 8}, {0, 0, 0}, {1, 1, 1}}};
  StateDict weights = classifier.model->state_dict();
  for (const char* name : {"weight", "bias"})
    weights[std::string("fc.1.") + name] = weights.extract(std::string("fc.") + name).mapped();
  const nn::PretrainedChanges changes = nn::load_pretrained(classifier, {weights, {}}, "");
  CHECK(changes.notes.at(0) == "dropped the head of the weights: fc");
  weights["layer1.2.conv1.weight"] = zeros({1});
  check_error([&] { nn::load_pretrained(classifier, {weights, {}}, ""); }, {"layer1.2.conv1.weight"});
}

}  // namespace
}  // namespace reelgrad::testing
