#include <reelgrad/c_api.h>
#include <reelgrad/reelgrad.h>

#include <cmath>
#include <thread>

#include "tests/embedding/support/failing_new.h"
#include "tests/support/files.h"
#include "tests/support/testing.h"

using namespace rg::testing;

namespace {

constexpr const char* small_net =
    "Conv2d(4, 3, padding=1), BatchNorm2d(), ReLU(), MaxPool2d(2), Flatten(), Linear(3)";
constexpr rg_image_shape small_shape = {3, 6, 8};

void check_ok(rg_status status) { REQUIRE_MESSAGE(status == RG_OK, std::string(rg_last_error())); }

void check_status(rg_status status, rg_status expected, std::string_view part) {
  const std::string message = rg_last_error();
  INFO(message);
  CHECK(status == expected);
  CHECK(message.find(part) != std::string::npos);
}

/// A model with an optimiser and a batch.
struct CFixture {
  explicit CFixture(const char* architecture = small_net, std::int64_t classes = 3) {
    check_ok(rg_manual_seed(1));
    check_ok(rg_model_create(architecture, small_shape, classes, &model));
    check_ok(rg_optimizer_create(model, "sgd", 0.1, &sgd));
  }
  ~CFixture() {
    rg_model_destroy(model);
    rg_optimizer_destroy(sgd);
  }

  rg_status step() { return rg_optimizer_train_step(sgd, &images, labels.data(), &loss); }
  std::string save() const {
    std::string path = folder / "model.safetensors";
    check_ok(rg_model_save(model, path.c_str()));
    return path;
  }
  std::string bytes() const { return read_file(save()); }
  rg::Tensor predict(const rg_images& batch) const {
    rg::Tensor rows = rg::empty({batch.count, 3});
    check_ok(rg_model_predict(model, &batch, rows.mutable_data<float>(), rows.numel()));
    return rows;
  }

  TempFolder folder;
  rg_model* model = nullptr;
  rg_optimizer* sgd = nullptr;
  rg::Tensor pixels = (rg::arange(4 * 3 * 6 * 8) * 37).to(rg::uint8).reshape({4, 3, 6, 8}) / 255;
  rg_images images = {pixels.data_ptr(), RG_FLOAT32_CHW, 4, small_shape};
  std::vector<std::int64_t> labels = {0, 2, 1, 2};
  double loss = 0;
};

}  // namespace

TEST_CASE("steps from C give the bits of the same steps in C++") {
  using namespace rg::nn;
  CFixture c;
  rg::manual_seed(1);
  const Sequential model{
      Conv2d(3, 4, 3, {.padding = 1}), BatchNorm2d(4), ReLU(), MaxPool2d(2), Flatten(), Linear(48, 3)};
  rg::optim::SGD sgd(model.parameters(), {.lr = 0.1, .momentum = 0.9});
  check_ok(rg_optimizer_set_option(c.sgd, "momentum", 0.9));
  for (int step = 0; step < 3; ++step) {
    sgd.zero_grad();
    const rg::Tensor loss = rg::cross_entropy(model(c.pixels), rg::tensor(c.labels));
    loss.backward();
    sgd.step();
    const auto as_a_cpp_host_might = rg::no_grad();
    check_ok(c.step());
    CHECK(c.loss == loss.item());
  }
  const rg::StateDict saved = rg::load(c.save());
  for (const auto& entry : model.state_dict()) CHECK(same_bits(saved.at(entry.first), entry.second));
}

TEST_CASE("a model from C, ready-made or listed, loads in C and C++ with its names and normalisation") {
  for (const char* architecture : {small_net, "convnet"}) {
    CFixture c(architecture);
    const char* const names[] = {"ash", "björk", "cedar"};
    const double mean[] = {0.1, 0.2, 0.3}, deviation[] = {0.5, 0.6, 0.7};
    check_ok(rg_model_set_class_names(c.model, names, 3));
    check_ok(rg_model_set_normalization(c.model, mean, deviation, 3));
    check_ok(c.step());
    const std::string path = c.save();
    const rg::Tensor expected = c.predict(c.images);
    CHECK(same_bits(
        rg::nn::predict(rg::nn::load_classifier(path), {c.pixels.select(0, 0), c.pixels.select(0, 1),
                                                        c.pixels.select(0, 2), c.pixels.select(0, 3)}),
        expected));

    rg_model_destroy(c.model);
    check_ok(c.step());  // the optimiser outlives its model
    check_ok(rg_model_load(path.c_str(), &c.model));
    CHECK(same_bits(c.predict(c.images), expected));
    const char* text = nullptr;
    check_ok(rg_model_get_architecture(c.model, &text));
    CHECK(std::string(text) == architecture);
    check_ok(rg_model_get_class_name(c.model, 1, &text));
    CHECK(std::string(text) == names[1]);
    std::int64_t classes = 0;
    rg_image_shape shape = {};
    double means[3], deviations[3];
    check_ok(rg_model_get_num_classes(c.model, &classes));
    check_ok(rg_model_get_image_shape(c.model, &shape));
    check_ok(rg_model_get_normalization(c.model, means, deviations, 3));
    CHECK(rg::Shape{classes, shape.channels, shape.height, shape.width} == rg::Shape{3, 3, 6, 8});
    CHECK(std::equal(mean, mean + 3, means));
    CHECK(std::equal(deviation, deviation + 3, deviations));
  }
}

TEST_CASE("every pixel format gives the same probabilities, and other shapes are converted") {
  const CFixture c;
  const rg::Tensor bytes = (c.pixels * 255 + 0.5).to(rg::uint8), expected = c.predict(c.images);
  const auto interleaved = [](const rg::Tensor& batch) { return batch.permute({0, 2, 3, 1}).contiguous(); };
  const std::pair<rg::Tensor, rg_pixel_format> forms[] = {
      {bytes, RG_UINT8_CHW}, {interleaved(bytes), RG_UINT8_HWC}, {interleaved(c.pixels), RG_FLOAT32_HWC}};
  for (const auto& form : forms)
    CHECK(relative_error(c.predict({form.first.data_ptr(), form.second, 4, small_shape}), expected) < 1e-6);
  const rg::Tensor grey = rg::full({1, 1, 20, 11}, 0.25), fitted = rg::full({1, 3, 6, 8}, 0.25);
  CHECK(relative_error(c.predict({grey.data_ptr(), RG_FLOAT32_CHW, 1, {1, 20, 11}}),
                       c.predict({fitted.data_ptr(), RG_FLOAT32_CHW, 1, small_shape})) < 1e-5);
  CHECK(c.predict({nullptr, RG_UINT8_CHW, 0, small_shape}).numel() == 0);
}

TEST_CASE("weights for other classes load without their head, and a frozen backbone stays as it is") {
  std::pair architectures = {"convnet", "convnet"};
  SUBCASE("a linear head") {}
  SUBCASE("a convolution as the head") {
    architectures = {"Conv2d(4, 3), Conv2d(5, 1), AdaptiveAvgPool2d(1), Flatten()",
                     "Conv2d(4, 3), Conv2d(3, 1), AdaptiveAvgPool2d(1), Flatten()"};
  }
  CFixture earlier(architectures.first, 5), c(architectures.second);
  check_ok(earlier.step());
  int loaded_head = -1;
  check_ok(rg_model_load_weights(c.model, earlier.save().c_str(), &loaded_head));
  CHECK(loaded_head == 0);
  check_ok(rg_model_freeze_backbone(c.model));
  const rg::StateDict before = rg::load(c.save()), source = rg::load(earlier.save());
  check_ok(c.step());
  const std::vector<std::string> head = rg::nn::head_keys(*rg::nn::load_classifier(c.save()).model);
  for (const auto& entry : rg::load(c.save())) {
    const bool in_head = std::count(head.begin(), head.end(), entry.first) > 0;
    CHECK(same_bits(entry.second, (in_head ? before : source).at(entry.first)) != in_head);
  }
}

TEST_CASE("each optimiser lowers the loss") {
  for (const char* name : {"sgd", "adam", "adamw", "rmsprop"}) {
    CFixture c;
    rg_optimizer_destroy(c.sgd);
    check_ok(rg_optimizer_create(c.model, name, 0.002, &c.sgd));
    check_ok(c.step());
    const double first = c.loss;
    for (int step = 0; step < 5; ++step) check_ok(c.step());
    CHECK(c.loss < first);
  }
}

TEST_CASE("a null pointer is a status") {
  CFixture c;
  rg_model* model = c.model;
  rg_optimizer* sgd = c.sgd;
  const char* text = nullptr;
  const char* const holed[] = {"a", nullptr, "c"};
  rg_image_shape shape = {};
  std::int64_t count = 0;
  double three[3] = {1, 1, 1};
  float rows[12];
  const rg_images no_pixels = {nullptr, RG_UINT8_CHW, 4, small_shape};
  for (const rg_status status : {rg_get_num_threads(nullptr),
                                 rg_model_create(nullptr, small_shape, 3, &model),
                                 rg_model_create("mlp", small_shape, 3, nullptr),
                                 rg_model_load(nullptr, &model),
                                 rg_model_load("x", nullptr),
                                 rg_model_save(nullptr, "x"),
                                 rg_model_save(c.model, nullptr),
                                 rg_model_load_weights(nullptr, "x", nullptr),
                                 rg_model_load_weights(c.model, nullptr, nullptr),
                                 rg_model_freeze_backbone(nullptr),
                                 rg_model_get_architecture(nullptr, &text),
                                 rg_model_get_architecture(c.model, nullptr),
                                 rg_model_get_image_shape(nullptr, &shape),
                                 rg_model_get_image_shape(c.model, nullptr),
                                 rg_model_get_num_classes(nullptr, &count),
                                 rg_model_get_num_classes(c.model, nullptr),
                                 rg_model_get_class_name(nullptr, 0, &text),
                                 rg_model_get_class_name(c.model, 0, nullptr),
                                 rg_model_set_class_names(nullptr, holed, 3),
                                 rg_model_set_class_names(c.model, nullptr, 3),
                                 rg_model_set_class_names(c.model, holed, 3),
                                 rg_model_get_normalization(nullptr, three, three, 3),
                                 rg_model_get_normalization(c.model, three, nullptr, 3),
                                 rg_model_set_normalization(c.model, nullptr, three, 3),
                                 rg_model_predict(nullptr, &c.images, rows, 12),
                                 rg_model_predict(c.model, nullptr, rows, 12),
                                 rg_model_predict(c.model, &no_pixels, rows, 12),
                                 rg_model_predict(c.model, &c.images, nullptr, 12),
                                 rg_optimizer_create(nullptr, "sgd", 1, &sgd),
                                 rg_optimizer_create(c.model, nullptr, 1, &sgd),
                                 rg_optimizer_create(c.model, "sgd", 1, nullptr),
                                 rg_optimizer_set_option(nullptr, "lr", 1),
                                 rg_optimizer_set_option(c.sgd, nullptr, 1),
                                 rg_optimizer_train_step(nullptr, &c.images, c.labels.data(), nullptr),
                                 rg_optimizer_train_step(c.sgd, nullptr, c.labels.data(), nullptr),
                                 rg_optimizer_train_step(c.sgd, &c.images, nullptr, nullptr)}) {
    CHECK(status == RG_ERROR_ARGUMENT);
  }
  CHECK(std::string(rg_last_error()) == "rg_optimizer_train_step: labels is null");
  CHECK(model == nullptr);
  CHECK(sgd == nullptr);
  rg_model_destroy(nullptr);
  rg_optimizer_destroy(nullptr);
}

TEST_CASE("a wrong argument or file is a status that names it, and changes nothing") {
  CFixture c, untouched;
  const auto wrong = [](rg_status status, std::string_view part) {
    check_status(status, RG_ERROR_ARGUMENT, part);
  };
  rg_model* model = nullptr;
  rg_optimizer* optimizer = nullptr;
  const char* text = nullptr;
  const char* const twice[] = {"a", "b", "a"};
  const double zeros[3] = {};
  float rows[12];
  wrong(rg_set_num_threads(0), "1024");
  wrong(rg_set_log_level(7), "level 7");
  wrong(rg_model_create("vgg", small_shape, 3, &model), "resnet20");
  wrong(rg_model_create("mlp", {3, -6, 8}, 3, &model), "-6");
  wrong(rg_model_create("mlp", small_shape, 0, &model), "classes");
  wrong(rg_model_create("mlp", small_shape, INT64_MAX, &model), "limit");
  wrong(rg_model_get_class_name(c.model, 3, &text), "index 3");
  wrong(rg_model_set_class_names(c.model, twice, 2), "has 3");
  wrong(rg_model_set_class_names(c.model, twice, 3), "\"a\"");
  wrong(rg_model_set_normalization(c.model, zeros, zeros, 3), "std 0");
  wrong(rg_model_set_normalization(c.model, zeros, zeros, 1), "has 3");
  wrong(rg_model_predict(c.model, &c.images, rows, 11), "capacity is 11");
  for (const rg_images& images :
       {rg_images{rows, 0, 1, small_shape}, rg_images{rows, RG_UINT8_CHW, -1, small_shape},
        rg_images{rows, RG_UINT8_CHW, 1, {2, 2, 2}},
        rg_images{rows, RG_UINT8_HWC, 1, {3, INT64_MAX, INT64_MAX}}}) {
    wrong(rg_model_predict(c.model, &images, rows, 12), "rg_model_predict");
    wrong(rg_optimizer_train_step(c.sgd, &images, c.labels.data(), nullptr), "rg_optimizer_train_step");
  }
  wrong(rg_optimizer_create(c.model, "lbfgs", 1, &optimizer), "rmsprop");
  wrong(rg_optimizer_create(c.model, "sgd", -1, &optimizer), "-1");
  wrong(rg_optimizer_set_option(c.sgd, "beta1", 0.5), "momentum");
  wrong(rg_optimizer_set_option(c.sgd, "lr", NAN), "nan");
  wrong(rg_optimizer_set_option(c.sgd, "nesterov", 1), "needs momentum");
  check_ok(rg_optimizer_create(c.model, "sgd", 1e39, &optimizer));
  check_status(rg_optimizer_train_step(optimizer, &c.images, c.labels.data(), nullptr), RG_ERROR_DIVERGENCE,
               "learning rate");
  rg_optimizer_destroy(optimizer);
  const std::int64_t bad_labels[] = {0, 1, -100, 2};
  wrong(rg_optimizer_train_step(c.sgd, &c.images, bad_labels, nullptr), "label -100");
  wrong(rg_model_load_weights(c.model, CFixture("mlp").save().c_str(), nullptr), "weight");
  check_status(rg_model_load((c.folder / "absent").c_str(), &model), RG_ERROR_FILE, "absent");
  check_status(rg_model_load(c.folder.write("cut", c.bytes().substr(0, 100)).c_str(), &model), RG_ERROR_FILE,
               "cut");
  check_status(rg_model_save(c.model, (c.folder / "cut/below").c_str()), RG_ERROR_FILE, "cut");
  const rg::Tensor nans = rg::full_like(c.pixels, NAN);
  const rg_images poisoned = {nans.data_ptr(), RG_FLOAT32_CHW, 4, small_shape};
  wrong(rg_optimizer_train_step(c.sgd, &poisoned, c.labels.data(), nullptr), "nan");

  check_ok(c.step());
  check_ok(untouched.step());
  CHECK(c.bytes() == untouched.bytes());
}

TEST_CASE("class names that a file cannot hold are refused") {
  const CFixture c;
  const char* const latin1[] = {"caf\xe9", "caf\xe8", "tea"};
  check_ok(rg_model_set_class_names(c.model, latin1, 3));
  check_status(rg_model_save(c.model, (c.folder / "model").c_str()), RG_ERROR_ARGUMENT, "UTF-8");
}

TEST_CASE("a cancelled thread finishes its call") {
  const CFixture c;
  const std::string path = c.folder / "model";
  rg_status status = RG_ERROR_OTHER;
  std::thread([&] {
    pthread_cancel(pthread_self());
    status = rg_model_save(c.model, path.c_str());
    int state = 0;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &state);
    CHECK(state == PTHREAD_CANCEL_ENABLE);
  }).join();
  CHECK(status == RG_OK);
}

TEST_CASE("a step that runs out of memory at any point changes nothing") {
  CFixture c, untouched;
  for (CFixture* each : {&c, &untouched}) check_ok(rg_optimizer_set_option(each->sgd, "momentum", 0.9));
  for (int step = 0; step < 2; ++step) {
    rg_status status = RG_ERROR_OUT_OF_MEMORY;
    long failures = 0;
    for (; status == RG_ERROR_OUT_OF_MEMORY; ++failures)
      with_new_failing_from(failures, [&] { status = c.step(); });
    check_ok(status);
    CHECK(failures > 100);
    check_ok(untouched.step());
    CHECK(c.bytes() == untouched.bytes());
  }
}

TEST_CASE("threads share a model from C, and each has its own message") {
  const CFixture c;
  check_status(rg_set_num_threads(-7), RG_ERROR_ARGUMENT, "-7");
  const rg::Tensor rows = rg::empty({4, 4, 3});
  std::vector<std::thread> hosts(4);
  for (int i = 0; i < 4; ++i) {
    hosts[i] = std::thread([&, out = rows.mutable_data<float>() + 12 * i] {
      rg_model_predict(c.model, &c.images, out, 12);
      rg_set_log_level(-1);
    });
  }
  for (std::thread& host : hosts) host.join();
  CHECK(std::string(rg_last_error()).find("-7") != std::string::npos);
  for (int i = 0; i < 4; ++i) CHECK(same_bits(rows.select(0, i), c.predict(c.images)));
}

TEST_CASE("a host in C sets the thread count and the log sink") {
  CHECK(rg_version() == rg::version());
  const int before = rg::get_num_threads();
  int threads = 0;
  check_ok(rg_set_num_threads(3));
  check_ok(rg_get_num_threads(&threads));
  CHECK(threads == 3);
  rg::set_num_threads(before);

  std::string heard;
  const rg_log_sink sink = [](rg_log_level level, const char* message, void* context) {
    if (level == RG_LOG_DEBUG) *static_cast<std::string*>(context) += message;
  };
  check_ok(rg_set_log_sink(sink, &heard));
  check_ok(rg_set_log_level(RG_LOG_DEBUG));
  rg::conv2d(rg::ones({1, 1, 7, 13}), rg::ones({1, 1, 3, 3})).sum();
  check_ok(rg_set_log_level(RG_LOG_OFF));
  check_ok(rg_set_log_sink(nullptr, nullptr));
  CHECK(heard.find("conv") != std::string::npos);
}
