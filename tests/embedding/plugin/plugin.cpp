#include <reelgrad/c_api.h>
#include <reelgrad/core.h>

#include <vector>

/// Uses no scratch memory, whose thread-local destructor would hold the plug-in in memory by itself.
extern "C" int plugin_fill() {
  reelgrad::set_num_threads(2);
  return reelgrad::ones({1 << 20}).data<float>()[5] == 1 ? 0 : 1;
}

/// Trains on two threads, makes one call fail, and returns 0 if all went as it should.
extern "C" int plugin_train() {
  const rg_image_shape shape = {1, 16, 16};
  const std::vector<float> pixels(32 * 16 * 16, 0.5F);
  const std::vector<int64_t> labels(32, 1);
  const rg_images images = {pixels.data(), RG_FLOAT32_CHW, 32, shape};
  rg_model* model = nullptr;
  rg_optimizer* sgd = nullptr;
  const bool ok = rg_set_num_threads(2) == RG_OK && rg_model_load("no such file", &model) == RG_ERROR_FILE &&
                  rg_model_create("convnet", shape, 2, &model) == RG_OK &&
                  rg_optimizer_create(model, "sgd", 0.01, &sgd) == RG_OK &&
                  rg_optimizer_train_step(sgd, &images, labels.data(), nullptr) == RG_OK;
  rg_optimizer_destroy(sgd);
  rg_model_destroy(model);
  return ok ? 0 : 1;
}
