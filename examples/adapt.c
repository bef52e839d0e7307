// A host program in C that takes an ONNX model from elsewhere and teaches it classes of its own, across a
// restart. The pictures are made up here: a bright bar in the upper, the middle or the lower third. The
// shipped model knows only the upper and the lower half.

#include <reelgrad/c_api.h>
#include <stdio.h>
#include <stdlib.h>

enum { SIDE = 12, BATCH = 32, OLD_CLASSES = 2, CLASSES = 3 };

typedef struct {
  uint8_t pixels[BATCH][SIDE][SIDE];
  int64_t labels[BATCH];
} Samples;

static void check(rg_status status) {
  if (status == RG_OK) return;
  fprintf(stderr, "%s\n", rg_last_error());
  exit(EXIT_FAILURE);
}

static rg_images capture(Samples* samples, int classes) {
  for (int i = 0; i < BATCH; ++i) {
    const int bar = rand() % SIDE;
    samples->labels[i] = bar * classes / SIDE;
    for (int y = 0; y < SIDE; ++y) {
      for (int x = 0; x < SIDE; ++x) samples->pixels[i][y][x] = (uint8_t)((y == bar ? 200 : 0) + rand() % 50);
    }
  }
  return (rg_images){samples->pixels, RG_UINT8_HWC, BATCH, {.channels = 1, .height = SIDE, .width = SIDE}};
}

static void train(rg_optimizer* optimizer, int classes, int steps) {
  Samples samples;
  for (int step = 0; step < steps; ++step) {
    const rg_images images = capture(&samples, classes);
    check(rg_optimizer_train_step(optimizer, &images, samples.labels, NULL));
  }
}

static double accuracy(const rg_model* model) {
  Samples samples;
  float probabilities[BATCH * CLASSES];
  const rg_images images = capture(&samples, CLASSES);
  check(rg_model_predict(model, &images, probabilities, BATCH * CLASSES));
  int right = 0;
  for (int i = 0; i < BATCH; ++i) right += probabilities[i * CLASSES + samples.labels[i]] > 0.5;
  return (double)right / BATCH;
}

/// Stands in for the framework that made the model which the host ships with.
static void make_shipped_model(const char* path) {
  rg_model* model;
  rg_optimizer* adam;
  check(rg_model_create(
      "Conv2d(4, 3, padding=1), BatchNorm2d(), ReLU(), Conv2d(4, 3, padding=1), ReLU(), Flatten(), Linear(2)",
      (rg_image_shape){1, SIDE, SIDE}, OLD_CLASSES, &model));
  check(rg_optimizer_create(model, "adam", 0.003, &adam));
  train(adam, OLD_CLASSES, 20);
  check(rg_model_export_onnx(model, path));
  rg_optimizer_destroy(adam);
  rg_model_destroy(model);
}

/// The host's first run: new classes, a little training, and a state to go on from.
static void start_adapting(const char* shipped, const char* state) {
  const char* const names[CLASSES] = {"upper", "middle", "lower"};
  const double weights[CLASSES] = {1, 2, 1};  // a miss in the middle costs most
  rg_model* model;
  rg_optimizer* adam;
  check(rg_model_load_onnx(shipped, 0, 0, &model));
  check(rg_model_set_classes(model, names, CLASSES));
  check(rg_model_freeze_all_but_last(model, 2));
  check(rg_optimizer_create(model, "adam", 0.01, &adam));
  check(rg_optimizer_set_class_weights(adam, weights, CLASSES));
  train(adam, CLASSES, 30);
  check(rg_training_save(adam, state));
  rg_optimizer_destroy(adam);
  rg_model_destroy(model);
}

/// Features serve to compare pictures, or to find those that are unlike any seen before.
static void show_features(const rg_model* model) {
  Samples samples;
  rg_images first = capture(&samples, CLASSES);
  first.count = 1;
  int64_t count;
  check(rg_model_get_num_features(model, &count));
  float* features = malloc((size_t)count * sizeof(float));
  check(rg_model_get_features(model, &first, features, count));
  printf("a picture has %d features, and the first is %.2f\n", (int)count, features[0]);
  free(features);
}

int main(void) {
  check(rg_manual_seed(0));
  make_shipped_model("shipped.onnx");
  start_adapting("shipped.onnx", "training.safetensors");

  // After a restart, training goes on as if it had never stopped.
  rg_model* model;
  rg_optimizer* adam;
  check(rg_training_load("training.safetensors", &model, &adam));
  train(adam, CLASSES, 30);
  const double reached = accuracy(model);
  show_features(model);
  check(rg_model_save(model, "adapted.safetensors"));
  check(rg_model_export_onnx(model, "adapted.onnx"));
  rg_optimizer_destroy(adam);
  rg_model_destroy(model);

  printf("accuracy on the new classes: %.0f%%\n", 100 * reached);
  return reached > 0.9 ? EXIT_SUCCESS : EXIT_FAILURE;
}
