// The C API as a device uses it: frames, streams, all tasks, and models in memory.

#include <reelgrad/c_api.h>
#include <reelgrad/reelgrad.h>

#include <cmath>

#include "tests/support/files.h"
#include "tests/support/testing.h"

namespace reelgrad::testing {
namespace {

void must(rg_status status) { REQUIRE_MESSAGE(status == RG_OK, std::string(rg_last_error())); }

void refused(rg_status status, std::string_view part) {
  const std::string message = rg_last_error();
  INFO(message);
  CHECK(status == RG_ERROR_ARGUMENT);
  CHECK(message.find(part) != std::string::npos);
}

rg_images images_of(const Tensor& batch) {
  return {batch.data_ptr(),
          batch.dtype() == uint8 ? RG_UINT8_CHW : RG_FLOAT32_CHW,
          batch.size(0),
          {batch.size(1), batch.size(2), batch.size(3)}};
}

constexpr const char* normed_net =
    "Conv2d(8, 3), BatchNorm2d(), ReLU(), Conv2d(8, 3), BatchNorm2d(), ReLU(), Flatten(), Linear(4)";

struct Station {
  Station() = default;
  explicit Station(const char* architecture, rg_image_shape shape = {3, 8, 8}, std::int64_t classes = 4,
                   rg_task task = RG_CLASSES) {
    manual_seed(0);
    must(rg_model_create_for_task(architecture, shape, task, classes, &model));
  }
  ~Station() { rg_optimizer_destroy(optimizer), rg_model_destroy(model); }

  void optimise(const char* name, double rate) {
    rg_optimizer_destroy(optimizer);
    must(rg_optimizer_create(model, name, rate, &optimizer));
  }
  void step(const Tensor& batch, const Tensor& labels) const {
    const rg_images images = images_of(batch);
    must(rg_optimizer_train_step(optimizer, &images, labels.data<std::int64_t>(), nullptr));
  }
  Tensor predict(const rg_images& images, decltype(rg_model_predict)* call = rg_model_predict) const {
    std::int64_t classes = 0;
    must(rg_model_get_num_classes(model, &classes));
    Tensor rows = empty({images.count, classes});
    must(call(model, &images, rows.mutable_data<float>(), rows.numel()));
    return rows;
  }
  Tensor predict(const Tensor& batch) const { return predict(images_of(batch)); }
  double accuracy(const Tensor& batch, const Tensor& labels) const {
    return mean((argmax(predict(batch), 1) == labels).to(float32)).item();
  }
  void take_from(const std::string& bytes) {
    must(rg_model_load_from_memory(bytes.data(), std::ssize(bytes), &model));
  }
  std::string bytes() const {
    void* content = nullptr;
    std::int64_t size = 0;
    must(rg_model_save_to_memory(model, &content, &size));
    const std::string copy(static_cast<const char*>(content), size);
    rg_free(content);
    return copy;
  }

  rg_model* model = nullptr;
  rg_optimizer* optimizer = nullptr;
};

/// Classes that differ a little in their colour and pattern, under much noise.
struct NoisyParts {
  Tensor pictures(const Tensor& labels) const {
    return clamp(index_select(looks, 0, labels) + randn({labels.size(0), 3, 8, 8}) * 0.15, 0, 1);
  }
  Tensor looks = 0.5 + randn({4, 3, 1, 1}) * 0.02 + randn({4, 3, 8, 8}) * 0.03;
};

TEST_CASE("a stream of single frames, nine in ten of one class, leaves a model as good on all classes") {
  Station trained(normed_net);
  const NoisyParts parts;
  trained.optimise("adam", 0.003);
  for (int step = 0; step < 200; ++step) {
    const Tensor labels = randint(0, 4, {32});
    trained.step(parts.pictures(labels), labels);
  }
  const Tensor labels = remainder(arange(4000), 4), pictures = parts.pictures(labels);
  const double before = trained.accuracy(pictures, labels);
  CHECK(before > 0.8);
  CHECK(before < 0.99);

  const TempFolder folder;
  must(rg_model_export_onnx(trained.model, (folder / "model.onnx").c_str()));
  Station loaded, imported;
  loaded.take_from(trained.bytes());
  imported.take_from(read_file(folder / "model.onnx"));
  for (Station* station : {&trained, &loaded, &imported}) {
    station->optimise("sgd", 1e-5);
    const std::string untouched = station->bytes();
    for (int i = 0; i < 300; ++i) {
      const Tensor label = i % 10 == 0 ? randint(1, 4, {1}) : zeros({1}, {.dtype = int64});
      station->step(parts.pictures(label), label);
    }
    CHECK(station->bytes() != untouched);
    CHECK(station->accuracy(pictures, labels) >= before - 0.01);
  }
}

TEST_CASE("frames give what the same pixels give as planes") {
  const Station station("Flatten(), Linear(4)");
  const Tensor rgb = randint(0, 256, {9, 11, 3}).to(uint8), alpha = randint(0, 256, {9, 11, 1}).to(uint8);
  const Tensor planes = rgb.slice(0, 1, 8).slice(1, 2, 7).permute({2, 0, 1}).unsqueeze(0).contiguous();
  const std::vector<std::pair<rg_color_order, Tensor>> orders = {{RG_RGB, rgb},
                                                                 {RG_BGR, flip(rgb, {2})},
                                                                 {RG_RGBA, cat({rgb, alpha}, 2)},
                                                                 {RG_BGRA, cat({flip(rgb, {2}), alpha}, 2)}};
  for (const rg_fit fit : {RG_STRETCH, RG_PAD, RG_CROP}) {
    const Tensor before = station.predict(planes);
    must(rg_model_set_fit(station.model, fit));
    CHECK(same_bits(station.predict(planes), before) == (fit == RG_STRETCH));
    for (const auto& [order, pixels] : orders) {
      const Tensor padded = pad(pixels.flatten(1), {0, 5}).contiguous();
      rg_frame frame = {padded.data_ptr(), order, 11, 9, padded.size(1), {2, 1, 5, 7}, 0};
      CHECK(same_bits(station.predict(rg_frames(&frame, 1)), station.predict(planes)));

      std::vector<std::uint16_t> deep;
      for (const std::int64_t sample : padded.to_vector<std::int64_t>()) deep.push_back(sample * 257);
      frame.pixels = deep.data(), frame.stride *= 2, frame.bits = 16;
      CHECK(relative_error(station.predict(rg_frames(&frame, 1)), station.predict(planes / 255)) < 1e-5);
    }
  }
  const std::vector<std::uint16_t> bright(4, 5000);
  const auto predict = [&](const rg_frame& frame) {
    float row[4];
    const rg_images images = rg_frames(&frame, 1);
    return rg_model_predict(station.model, &images, row, 4);
  };
  must(predict({bright.data(), RG_GRAY, 2, 2, 0, {}, 14}));
  refused(predict({bright.data(), RG_GRAY, 2, 2, 0, {}, 12}), "more than 12 bits");
  refused(predict({bright.data(), RG_GRAY, 2, 2, 1, {}, 8}), "stride");
  refused(predict({bright.data(), RG_GRAY, 2, 2, 0, {1, 0, 2, 2}, 8}), "region");
  refused(predict({bright.data(), 9, 2, 2, 0, {}, 8}), "order");
}

TEST_CASE("floats that are no pixels are refused") {
  const Station station("mlp");
  for (const double value : {255.0, -1.0, double{NAN}}) {
    const Tensor batch = cat({zeros({1, 3, 8, 8}), full({1, 3, 8, 8}, value)});
    const rg_images images = images_of(batch);
    float rows[8];
    refused(rg_model_predict(station.model, &images, rows, 8), "image 1 holds");
  }
}

TEST_CASE("tags, values and masks are learnt and predicted") {
  manual_seed(0);
  const Tensor pictures = rand({16, 3, 1, 1}).expand({16, 3, 8, 8}).contiguous(),
               colours = mean(pictures, {2, 3});
  const rg_images images = images_of(pictures);
  Station tags("mlp", {3, 8, 8}, 3, RG_TAGS), values("mlp", {3, 8, 8}, 3, RG_VALUES),
      masks("unet", {3, 8, 8}, 2, RG_MASKS);
  const Tensor marks = (colours > 0.5).to(uint8), amounts = (colours * 2000 + 5000).to(float64);
  const Tensor large = rand({16, 1, 4, 4}).round().expand({16, 3, 4, 4}),
               wide = interpolate(large, {.size = {16, 16}}).contiguous();
  const Tensor regions = wide.select(1, 0).to(uint8).contiguous();
  const rg_images wide_images = images_of(wide);
  for (Station* station : {&tags, &values, &masks}) station->optimise("adam", 0.003);
  refused(rg_optimizer_train_values(values.optimizer, &images, amounts.data<double>(), nullptr),
          "rg_model_set_value_scale");
  refused(rg_optimizer_train_tags(values.optimizer, &images, marks.data<std::uint8_t>(), nullptr),
          "rg_optimizer_train_values");
  const double centres[] = {6000, 6000, 6000}, spreads[] = {600, 600, 600};
  must(rg_model_set_value_scale(values.model, centres, spreads, 3));
  for (int step = 0; step < 150; ++step) {
    must(rg_optimizer_train_tags(tags.optimizer, &images, marks.data<std::uint8_t>(), nullptr));
    must(rg_optimizer_train_values(values.optimizer, &images, amounts.data<double>(), nullptr));
    if (step < 40)
      must(rg_optimizer_train_masks(masks.optimizer, &wide_images, regions.data<std::uint8_t>(), nullptr));
  }
  CHECK(equal((tags.predict(images) > 0.5).to(uint8), marks));
  CHECK(relative_error(sigmoid(tags.predict(images, rg_model_get_outputs)), tags.predict(images)) < 1e-6);
  CHECK(mean(abs(values.predict(images) - amounts)).item() < 100);
  Tensor found = empty({16, 16, 16}, {.dtype = uint8});
  refused(rg_model_predict_masks(masks.model, &wide_images, found.mutable_data<std::uint8_t>(), 100),
          "capacity");
  must(rg_model_predict_masks(masks.model, &wide_images, found.mutable_data<std::uint8_t>(), found.numel()));
  CHECK(mean((found == regions).to(float32)).item() > 0.9);
  const Tensor twos = full({16, 16, 16}, 2, {.dtype = uint8});
  refused(rg_optimizer_train_tags(tags.optimizer, &images, twos.data<std::uint8_t>(), nullptr), "0 or 1");
  refused(rg_optimizer_train_masks(masks.optimizer, &wide_images, twos.data<std::uint8_t>(), nullptr), "2");
}

TEST_CASE("an ONNX file gives its own outputs, and waits for a normalisation that it does not show") {
  const TempFolder folder;
  const Tensor weight = randn({1, 3}) * 8, pictures = rand({2, 3, 1, 1}).expand({2, 3, 4, 4}).contiguous();
  const auto good_or_bad = [&](const Tensor& x) {
    return sigmoid(linear(mean(sqrt(x + 1), {2, 3}) - 1.2, weight));
  };
  export_onnx(good_or_bad, pictures, folder / "model.onnx");
  Station station;
  station.take_from(read_file(folder / "model.onnx"));
  const rg_images images = images_of(pictures);
  float rows[2];
  refused(rg_model_predict(station.model, &images, rows, 2), "rg_model_set_normalization");
  const double none[] = {0, 0, 0}, ones[] = {1, 1, 1};
  must(rg_model_set_normalization(station.model, none, ones, 3));
  CHECK(relative_error(station.predict(pictures), good_or_bad(pictures)) < 1e-5);
}

TEST_CASE("weights bring their normalisation, unless the host has set its own") {
  const TempFolder folder;
  const Station source("mlp"), plain("mlp"), own("mlp");
  const double means[] = {0.4, 0.5, 0.6}, deviations[] = {0.1, 0.2, 0.3};
  must(rg_model_set_normalization(source.model, means, deviations, 3));
  must(rg_model_set_normalization(own.model, deviations, means, 3));
  const Tensor pictures = rand({2, 3, 8, 8}), before = own.predict(pictures);
  const std::filesystem::path path = folder.write("weights", source.bytes());
  for (const Station* station : {&plain, &own})
    must(rg_model_load_weights(station->model, path.c_str(), nullptr));
  CHECK(same_bits(plain.predict(pictures), source.predict(pictures)));
  CHECK(same_bits(own.predict(pictures), before));
}

TEST_CASE("a class is added, and the others keep their outputs") {
  const TempFolder folder;
  Station listed(normed_net), ready("resnet20"), imported;
  const Tensor dense = randn({3, 4}), pictures = rand({5, 3, 8, 8});
  export_onnx(
      [&](const Tensor& x) {
        return softmax(matmul(mean(x, {2, 3}), dense), 1);
      },
      pictures, folder / "model.onnx");
  imported.take_from(read_file(folder / "model.onnx"));
  for (Station* station : {&listed, &ready, &imported}) {
    const Tensor before = station->predict(images_of(pictures), rg_model_get_outputs);
    refused(rg_model_add_class(station->model, "0"), "two classes");
    must(rg_model_add_class(station->model, "new"));
    Station again;
    again.take_from(station->bytes());
    const Tensor after = again.predict(images_of(pictures), rg_model_get_outputs);
    CHECK(relative_error(after.slice(1, 0, 4), before) < 1e-5);
    CHECK(equal(argmax(after, 1), argmax(before, 1)));
    again.optimise("adam", 0.01);
    const Tensor red = pictures.slice(0, 0, 2) * tensor({1.0F, 0.0F, 0.0F}).reshape({3, 1, 1});
    const Tensor mixed = cat({pictures, red}), labels = cat({argmax(before, 1), tensor({4, 4})});
    for (int step = 0; step < 400 && again.accuracy(mixed, labels) < 1; ++step) again.step(mixed, labels);
    CHECK(again.accuracy(mixed, labels) == 1);
  }
}

TEST_CASE("a network over a signal is made, trained, exported and imported") {
  const TempFolder folder;
  Station station(
      "Conv1d(6, 5), BatchNorm1d(), ReLU(), MaxPool1d(2), AdaptiveAvgPool1d(1), Flatten(), Linear(2)",
      {2, 1, 64}, 2);
  const Tensor labels = remainder(arange(16), 2);
  const Tensor waves = sin(arange(64) * (labels.reshape({16, 1, 1, 1}) + 0.3) + rand({16, 2, 1, 1}) * 6) * 40;
  station.optimise("adam", 0.03);
  for (int step = 0; step < 60; ++step) station.step(waves, labels);
  CHECK(station.accuracy(waves, labels) == 1);
  Metadata metadata;
  CHECK(load_from_bytes(station.bytes(), metadata).at("0.weight").shape() == Shape{6, 2, 5});
  rg_images shorter = images_of(waves);
  shorter.shape.width = 32;
  float rows[32];
  refused(rg_model_predict(station.model, &shorter, rows, 32), "length 64");

  nn::Sequential source{nn::Conv1d(2, 3, 5), nn::ReLU(), nn::Flatten(), nn::Linear(180, 2)};
  export_onnx(std::cref(source), zeros({1, 2, 64}), folder / "signal.onnx", {.names = source.state_dict()});
  Station imported;
  imported.take_from(read_file(folder / "signal.onnx"));
  CHECK(relative_error(imported.predict(images_of(waves), rg_model_get_outputs), source(waves.squeeze(2))) <
        1e-5);
  imported.optimise("adam", 0.003);
  for (int step = 0; step < 60; ++step) imported.step(waves, labels);
  CHECK(imported.accuracy(waves, labels) == 1);
}

TEST_CASE("the cache's limit is set from C, and damaged bytes are no model") {
  must(rg_set_cache_limit(0));
  zeros({1 << 20});
  CHECK(memory_stats().cached_bytes == 0);
  must(rg_set_cache_limit(std::int64_t{4} << 30));
  const std::string whole = Station("mlp").bytes();
  rg_model* model = nullptr;
  CHECK(rg_model_load_from_memory(whole.data(), std::ssize(whole) / 2, &model) == RG_ERROR_FILE);
  CHECK(model == nullptr);
}

}  // namespace
}  // namespace reelgrad::testing
