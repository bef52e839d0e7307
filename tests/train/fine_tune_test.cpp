#include <reelgrad/reelgrad.h>

#include "tests/support/files.h"
#include "tests/support/testing.h"

using namespace rg::testing;

namespace {

/// A convolution from 3 to 8 channels, and an ending of the test's choice.
struct Backbone {
  using Ending = std::function<rg::Tensor(const rg::Tensor& maps, const rg::StateDict& weights)>;

  rg::Tensor maps(const rg::Tensor& images) const {
    return rg::silu(rg::conv2d(images, weights.at("stem.weight"), {}, {.padding = 1}));
  }

  std::filesystem::path file(const Ending& ending, bool channels_last = false,
                             const rg::Metadata& metadata = {}) const {
    const auto model = [&](const rg::Tensor& x) {
      return ending(maps(channels_last ? x.permute({0, 3, 1, 2}) : x), weights);
    };
    rg::export_onnx(model, rg::zeros(channels_last ? rg::Shape{1, 6, 7, 3} : rg::Shape{1, 3, 6, 7}),
                    folder / "backbone.onnx",
                    {.names = weights, .dynamic_batch = false, .metadata = metadata});
    return folder / "backbone.onnx";
  }

  TempFolder folder;
  rg::StateDict weights = {{"stem.weight", rg::randn({8, 3, 3, 3})},
                           {"fc.weight", rg::randn({5, 8})},
                           {"fc.bias", rg::randn({5})},
                           {"dense", rg::randn({8, 5})},
                           {"narrow", rg::randn({5, 8, 1, 1})},
                           {"wide", rg::randn({16, 8, 1, 1})}};
};

rg::Tensor pooled_rows(const rg::Tensor& maps) {
  return rg::global_avg_pool2d(maps).reshape({maps.size(0), -1});
}

rg::Tensor softmax_of_linear(const rg::Tensor& maps, const rg::StateDict& w) {
  return rg::softmax(rg::linear(pooled_rows(maps), w.at("fc.weight"), w.at("fc.bias")), 1);
}

bool has_note(const std::vector<std::string>& notes, std::string_view part) {
  return std::any_of(notes.begin(), notes.end(),
                     [&](const std::string& note) { return note.find(part) != std::string::npos; });
}

}  // namespace

TEST_CASE("fine-tuning finds each kind of head, or none, and puts a new one on the features") {
  using rg::StateDict, rg::Tensor;
  struct Case {
    const char* note;
    std::int64_t classes, features;
    Backbone::Ending ending;
  };
  const std::vector<Case> cases = {
      {"dropped the closing Softmax", 5, 8, softmax_of_linear},
      {"MatMul of \"dense\"", 5, 8,
       [](const Tensor& x, const StateDict& w) {
         return rg::matmul(pooled_rows(x), w.at("dense")) + w.at("fc.bias");
       }},
      {"Conv of \"narrow\"", 5, 8,
       [](const Tensor& x, const StateDict& w) {
         return rg::global_avg_pool2d(rg::relu(rg::conv2d(x, w.at("narrow"))));
       }},
      {"no head", 0, 16,
       [](const Tensor& x, const StateDict& w) {
         return pooled_rows(rg::relu(rg::conv2d(x, w.at("wide"))));
       }},
      {"no head", 0, 5,
       [](const Tensor& x, const StateDict& w) { return rg::conv2d(x, w.at("narrow"), {}, {.stride = 2}); }},
      {"no head", 0, 8,
       [](const Tensor& x, const StateDict&) {
         return x.permute({0, 2, 3, 1});
       }},
  };
  const Backbone backbone;
  const Tensor images = rg::randn({3, 3, 6, 7});
  for (const Case& each : cases) {
    for (const bool channels_last : {false, true}) {
      INFO(std::string(each.note), " with ", each.features, " features, channels last: ", channels_last);
      auto [classifier, notes] = rg::nn::import_classifier(backbone.file(each.ending, channels_last));
      CHECK(has_note(notes, each.note));
      CHECK(classifier.preprocessing.image_shape == rg::Shape{3, 6, 7});
      CHECK(std::ssize(classifier.classes) == each.classes);
      CHECK((*classifier.model)(images).shape() ==
            rg::Shape{3, each.classes > 0 ? each.classes : each.features});

      CHECK(
          rg::nn::replace_head(classifier, {"a", "b"}).starts_with(each.classes > 0 ? "replaced" : "added"));
      const std::vector<Tensor> head = rg::nn::fine_tuning_groups(*classifier.model).head;
      const Tensor features = rg::nn::head_input(classifier, images);
      REQUIRE(head.size() == 2);
      CHECK(head[0].shape() == rg::Shape{2, each.features});
      CHECK(relative_error((*classifier.model)(images), rg::linear(features, head[0], head[1])) < 1e-6);
      const auto parts = rg::nn::split_at_head(classifier);
      REQUIRE(parts.has_value());
      CHECK(same_bits(parts->head(parts->features(images)), (*classifier.model)(images)));
      if (each.features == 8) CHECK(relative_error(features, pooled_rows(backbone.maps(images))) < 1e-5);
    }
  }
}

TEST_CASE("probabilities are not taken for features") {
  const Backbone backbone;
  const auto tempered = [](const rg::Tensor& x, const rg::StateDict& w) {
    return rg::softmax(rg::linear(pooled_rows(x), w.at("fc.weight")) / 2, 1).unsqueeze(2);
  };
  check_error([&] { rg::nn::import_classifier(backbone.file(tempered)); }, {"ends in Softmax", "last layer"});
}

TEST_CASE("fine-tuning takes the size and the normalisation from the options, the file or ImageNet") {
  const Backbone backbone;
  const auto plain = rg::nn::import_classifier(backbone.file(softmax_of_linear));
  CHECK(plain.classifier.preprocessing.mean == std::vector{0.485, 0.456, 0.406});
  CHECK(has_note(plain.notes, "ImageNet's"));

  const auto path =
      backbone.file(softmax_of_linear, false,
                    {{"mean", "[0.1, 0.2, 0.3]"}, {"std", "0.5"}, {"classes", R"(["a","b","c","d","e"])"}});
  const auto described = rg::nn::import_classifier(path, {.image_size = {{9, 4}}, .mean = {0.25}});
  CHECK(described.classifier.preprocessing.image_shape == rg::Shape{3, 9, 4});
  CHECK(described.classifier.preprocessing.mean == std::vector(3, 0.25));
  CHECK(described.classifier.preprocessing.std == std::vector(3, 0.5));
  CHECK(described.classifier.classes[4] == "e");
  CHECK(has_note(described.notes, "from the file's metadata"));
  check_error([&] { rg::nn::import_classifier(path, {.std = {1, 2}}); }, {"2 values", "3 channels"});

  const auto flat = backbone.file([](const rg::Tensor& x, const rg::StateDict&) {
    return x.reshape({1, 336});
  });
  check_error(
      [&] {
        rg::nn::import_classifier(flat, {.image_size = {{4, 4}}});
      },
      {"images of 6x7", "4x4", "Reshape"});
}

TEST_CASE("a model file carries an imported graph as version 3, and other models stay version 1") {
  const Backbone backbone;
  rg::nn::Classifier classifier =
      rg::nn::import_classifier(backbone.file(softmax_of_linear, true)).classifier;
  rg::nn::freeze_all_but_last(*classifier.model, 1);
  rg::nn::replace_head(classifier, {"a", "b"});
  CHECK(rg::nn::fine_tuning_groups(*classifier.model).backbone.empty());
  std::filesystem::remove(backbone.folder / "backbone.onnx");

  const auto path = backbone.folder / "model.safetensors";
  rg::nn::save_classifier(classifier, path);
  rg::nn::ClassifierFile file = rg::nn::read_classifier_file(path);
  CHECK(file.metadata.at("format_version") == "3");
  const std::vector<rg::Tensor> images = {rg::rand({3, 5, 5}), rg::rand({1, 9, 4})};
  const rg::Tensor expected = rg::nn::predict(classifier, images);
  CHECK(same_bits(rg::nn::predict(rg::nn::load_classifier(path), images), expected));
  CHECK(rg::nn::load_pretrained(*classifier.model, file.tensors));

  rg::nn::export_classifier(classifier, backbone.folder / "again.onnx");
  const rg::nn::Classifier again = rg::nn::import_classifier(backbone.folder / "again.onnx").classifier;
  CHECK(again.classes == classifier.classes);
  CHECK(relative_error(rg::nn::predict(again, images), expected) < 1e-6);

  file.tensors.erase("stem.weight");
  check_error([&] { rg::nn::unpack_classifier(file, path); }, {"model.safetensors", "stem.weight"});

  const rg::nn::AnyModule lenet = rg::nn::make_model("lenet", {1, 16, 16}, 3);
  rg::nn::Classifier ready = {lenet.ptr(), "lenet", {"x", "y", "z"}, {{1, 16, 16}, {0}, {1}}};
  const rg::Tensor features = rg::nn::extract_features(ready, images);
  rg::nn::replace_head(ready, {"a", "b"});
  CHECK(same_bits(rg::nn::extract_features(ready, images), features));
  CHECK(rg::nn::predict(ready, images).shape() == rg::Shape{2, 2});
  CHECK(rg::nn::pack_classifier(ready).metadata.at("format_version") == "1");
}
