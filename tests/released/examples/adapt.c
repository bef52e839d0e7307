// A host program in C that adapts a saved model to a new camera, whose pictures are negatives of those that
// the model knows. The pictures are made up here: a bright bar in the upper or the lower half.

#include <reelgrad/c_api.h>
#include <stdio.h>
#include <stdlib.h>

enum { SIDE = 12, BATCH = 32, CLASSES = 2 };

typedef struct {
  uint8_t pixels[BATCH][SIDE][SIDE];
  int64_t labels[BATCH];
} Samples;

static void check(rg_status status) {
  if (status == RG_OK) return;
  fprintf(stderr, "%s\n", rg_last_error());
  exit(EXIT_FAILURE);
}

static rg_images capture(Samples* samples, int negative) {
  for (int i = 0; i < BATCH; ++i) {
    const int bar = rand() % SIDE;
    samples->labels[i] = bar < SIDE / 2 ? 0 : 1;
    for (int y = 0; y < SIDE; ++y) {
      for (int x = 0; x < SIDE; ++x) {
        const int value = (y == bar ? 200 : 0) + rand() % 50;
        samples->pixels[i][y][x] = (uint8_t)(negative ? 255 - value : value);
      }
    }
  }
  return (rg_images){samples->pixels, RG_UINT8_HWC, BATCH, {.channels = 1, .height = SIDE, .width = SIDE}};
}

static void train(rg_model* model, int negative) {
  Samples samples;
  rg_optimizer* adam;
  check(rg_optimizer_create(model, "adam", 0.01, &adam));
  for (int step = 0; step < 60; ++step) {
    const rg_images images = capture(&samples, negative);
    check(rg_optimizer_train_step(adam, &images, samples.labels, NULL));
  }
  rg_optimizer_destroy(adam);
}

static double accuracy(const rg_model* model, int negative) {
  Samples samples;
  float probabilities[BATCH * CLASSES];
  const rg_images images = capture(&samples, negative);
  check(rg_model_predict(model, &images, probabilities, BATCH * CLASSES));
  int right = 0;
  for (int i = 0; i < BATCH; ++i) right += probabilities[i * CLASSES + samples.labels[i]] > 0.5;
  return (double)right / BATCH;
}

/// Stands in for `reelgrad train`, which would have made the model that the host ships with.
static void make_shipped_model(const char* path) {
  const char* const names[CLASSES] = {"upper", "lower"};
  rg_model* model;
  check(rg_model_create("Conv2d(4, 3, padding=1), BatchNorm2d(), ReLU(), AvgPool2d(2), Flatten(), Linear(2)",
                        (rg_image_shape){1, SIDE, SIDE}, CLASSES, &model));
  check(rg_model_set_class_names(model, names, CLASSES));
  train(model, 0);
  check(rg_model_save(model, path));
  rg_model_destroy(model);
}

int main(void) {
  check(rg_manual_seed(0));
  make_shipped_model("shipped.safetensors");

  rg_model* model;
  check(rg_model_load("shipped.safetensors", &model));
  const double before = accuracy(model, 1);
  train(model, 1);
  const double after = accuracy(model, 1);
  check(rg_model_save(model, "adapted.safetensors"));
  rg_model_destroy(model);

  printf("accuracy on the new camera: %.0f%% before, %.0f%% after\n", 100 * before, 100 * after);
  return after > 0.9 && after > before ? EXIT_SUCCESS : EXIT_FAILURE;
}
