// A host program in C that takes an ONNX model from elsewhere, teaches it classes of its own, and goes on
// learning from a camera's frames, one at a time and across a restart. The frames are made up here: a red bar
// in the upper, the middle or the lower third of a belt. The shipped model knows only the upper and the lower
// half.

#include <reelgrad/c_api.h>
#include <stdio.h>
#include <stdlib.h>

enum {
  WIDTH = 30,
  HEIGHT = 24,
  STRIDE = 96,
  BELT_X = 3,
  BELT_WIDTH = 24
};  // of the camera, which pads its rows
enum { SIDE = 12, BATCH = 32, OLD_CLASSES = 2, CLASSES = 3 };

typedef struct {
  uint8_t rows[HEIGHT][STRIDE];  // blue, green and red
} Buffer;

static void check(rg_status status) {
  if (status == RG_OK) return;
  fprintf(stderr, "%s\n", rg_last_error());
  exit(EXIT_FAILURE);
}

/// Fills the buffer with a picture of that class, among so many.
static rg_frame capture(Buffer* buffer, int64_t label, int classes) {
  const int band = HEIGHT / classes, bar = (int)label * band + 1 + rand() % (band - 3);
  for (int y = 0; y < HEIGHT; ++y) {
    for (int i = 0; i < 3 * WIDTH; ++i) {
      const int is_red_bar = i % 3 == 2 && (y == bar || y == bar + 1);
      buffer->rows[y][i] = (uint8_t)((is_red_bar ? 200 : 0) + rand() % 50);
    }
  }
  return (rg_frame){.pixels = buffer->rows,
                    .order = RG_BGR,
                    .width = WIDTH,
                    .height = HEIGHT,
                    .stride = STRIDE,
                    .region = {BELT_X, 0, BELT_WIDTH, HEIGHT}};
}

static void train_on_batches(rg_optimizer* optimizer, int classes, int steps) {
  static Buffer buffers[BATCH];
  rg_frame frames[BATCH];
  int64_t labels[BATCH];
  for (int step = 0; step < steps; ++step) {
    for (int i = 0; i < BATCH; ++i) {
      labels[i] = rand() % classes;
      frames[i] = capture(&buffers[i], labels[i], classes);
    }
    const rg_images images = rg_frames(frames, BATCH);
    check(rg_optimizer_train_step(optimizer, &images, labels, NULL));
  }
}

/// As on a line where nine parts in ten are alike, and someone confirms each label.
static void learn_from_camera(rg_optimizer* optimizer, int count) {
  Buffer buffer;
  for (int i = 0; i < count; ++i) {
    const int64_t label = i % 10 != 0 ? 0 : 1 + rand() % 2;
    const rg_frame frame = capture(&buffer, label, CLASSES);
    const rg_images image = rg_frames(&frame, 1);
    check(rg_optimizer_train_step(optimizer, &image, &label, NULL));
  }
}

static double accuracy(const rg_model* model) {
  enum { TRIALS = 90 };
  Buffer buffer;
  int right = 0;
  for (int i = 0; i < TRIALS; ++i) {
    float probabilities[CLASSES];
    const rg_frame frame = capture(&buffer, i % CLASSES, CLASSES);
    const rg_images image = rg_frames(&frame, 1);
    check(rg_model_predict(model, &image, probabilities, CLASSES));
    right += probabilities[i % CLASSES] > 0.5;
  }
  return (double)right / TRIALS;
}

/// Stands in for the framework that made the model which the host ships with.
static void make_shipped_model(const char* path) {
  rg_model* model;
  rg_optimizer* adam;
  check(rg_model_create(
      "Conv2d(4, 3, padding=1), BatchNorm2d(), ReLU(), Conv2d(4, 3, padding=1), ReLU(), Flatten(), Linear(2)",
      (rg_image_shape){3, SIDE, SIDE}, OLD_CLASSES, &model));
  check(rg_optimizer_create(model, "adam", 0.003, &adam));
  train_on_batches(adam, OLD_CLASSES, 20);
  check(rg_model_export_onnx(model, path));
  rg_optimizer_destroy(adam);
  rg_model_destroy(model);
}

/// The host's first run: new classes, a little training on all of them, and a state to go on from.
static void start_adapting(const char* shipped, const char* state) {
  const char* const names[CLASSES] = {"upper", "middle", "lower"};
  rg_model* model;
  rg_optimizer* adam;
  check(rg_model_load_onnx(shipped, 0, 0, &model));
  check(rg_model_set_classes(model, names, CLASSES));
  check(rg_optimizer_create(model, "adam", 0.01, &adam));
  train_on_batches(adam, CLASSES, 30);
  check(rg_training_save(adam, state));
  rg_optimizer_destroy(adam);
  rg_model_destroy(model);
}

int main(void) {
  check(rg_manual_seed(0));
  make_shipped_model("shipped.onnx");
  start_adapting("shipped.onnx", "training.safetensors");

  // After a restart, training goes on as if it had never stopped. Single frames need a small rate.
  rg_model* model;
  rg_optimizer* adam;
  check(rg_training_load("training.safetensors", &model, &adam));
  const double before = accuracy(model);
  check(rg_optimizer_set_option(adam, "lr", 1e-4));
  learn_from_camera(adam, 300);
  const double after = accuracy(model);
  check(rg_model_save(model, "adapted.safetensors"));
  rg_optimizer_destroy(adam);
  rg_model_destroy(model);

  printf("accuracy on all classes: %.0f%% before the camera's frames, and %.0f%% after\n", 100 * before,
         100 * after);
  return after > 0.9 ? EXIT_SUCCESS : EXIT_FAILURE;
}
