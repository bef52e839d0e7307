// Models of pictures and signals from C99, or from any language that can call C.
//
// A function that fails returns a status other than RG_OK and leaves the model as it was. Text is UTF-8. No
// pointer may be null unless its function says so. Threads may use separate models at once, and may share one
// through the functions that take it as const.

#ifndef REELGRAD_C_API_H
#define REELGRAD_C_API_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/// Later releases may add kinds of error.
typedef int32_t rg_status;
enum {
  RG_OK = 0,
  RG_ERROR_ARGUMENT = 1,       ///< a null pointer, or a wrong name, size or value
  RG_ERROR_FILE = 2,           ///< a file is missing, damaged or cannot be written
  RG_ERROR_OUT_OF_MEMORY = 3,  ///< the library stays usable
  RG_ERROR_DIVERGENCE = 4,     ///< the loss, a gradient or a running statistic is NaN or infinite
  RG_ERROR_OTHER = 5
};

/// Why the calling thread's latest failed call failed. Valid until its next one.
const char* rg_last_error(void);
/// "major.minor.patch".
const char* rg_version(void);

/// How many threads share an op, the caller included: 1 to 1024, for the whole process.
rg_status rg_set_num_threads(int count);
rg_status rg_get_num_threads(int* count);
/// Restarts the calling thread's random numbers, which give new weights and dropout.
rg_status rg_manual_seed(uint64_t seed);
/// How much freed memory the whole process keeps for reuse. With 0, it keeps none.
rg_status rg_set_cache_limit(int64_t bytes);

typedef int32_t rg_log_level;
enum { RG_LOG_TRACE, RG_LOG_DEBUG, RG_LOG_INFO, RG_LOG_WARN, RG_LOG_ERROR, RG_LOG_CRITICAL, RG_LOG_OFF };
/// `message` is valid during the call.
typedef void (*rg_log_sink)(rg_log_level level, const char* message, void* context);

/// The default is `REELGRAD_LOG`, or else RG_LOG_OFF.
rg_status rg_set_log_level(rg_log_level level);
/// Sends messages to `sink`, one call at a time, with any `context`. A null sink restores standard error.
rg_status rg_set_log_sink(rg_log_sink sink, void* context);

/// Bytes go from 0 to 255, and floats from 0 to 1. CHW has a plane per channel, and HWC interleaves them. A
/// signal is an image of one row, with the model's length, and its floats may have any size.
typedef int32_t rg_pixel_format;
enum { RG_UINT8_CHW = 1, RG_UINT8_HWC = 2, RG_FLOAT32_CHW = 3, RG_FLOAT32_HWC = 4, RG_FRAMES = 5 };

typedef struct rg_image_shape {
  int64_t channels, height, width;
} rg_image_shape;

/// Images one after another in the caller's memory, which is read during the call only. They are resized to
/// the model's shape, converted between grey and RGB, and normalised.
typedef struct rg_images {
  const void* pixels;
  rg_pixel_format format;
  int64_t count;
  rg_image_shape shape;
} rg_images;

/// The samples of a pixel, in the order in which they lie in memory. Alpha is passed over.
typedef int32_t rg_color_order;
enum { RG_GRAY = 1, RG_RGB = 2, RG_BGR = 3, RG_RGBA = 4, RG_BGRA = 5 };

typedef struct rg_region {
  int64_t x, y, width, height;
} rg_region;

/// One picture as a camera or OpenCV gives it. The last three members may be left at 0.
typedef struct rg_frame {
  const void* pixels;
  rg_color_order order;
  int64_t width, height;
  /// Bytes from one row to the next, or 0 if they have no padding.
  int64_t stride;
  /// The part to look at, or all 0 for the whole.
  rg_region region;
  /// 0 or 8 for bytes. From 9 to 16, each sample is a uint16_t that uses its lowest so many bits.
  int32_t bits;
} rg_frame;

/// Stands for the frames, which may differ in size and are not copied, in any call that takes images.
rg_images rg_frames(const rg_frame* frames, int64_t count);

/// What a model says about an image. In all functions, "classes" are its tags or values too.
typedef int32_t rg_task;
enum { RG_CLASSES, RG_TAGS, RG_VALUES, RG_MASKS };

/// For images of another aspect ratio than the model's.
typedef int32_t rg_fit;
enum { RG_STRETCH, RG_PAD, RG_CROP };

/// A network, with its task, image shape, normalisation and class names.
typedef struct rg_model rg_model;

/// A model with new weights, no normalisation, and classes named "0", "1" and so on. `architecture` is the
/// name of a ready-made one, such as "resnet20", or a list of layers without their input sizes, such as
/// "Conv2d(8, 3, padding=1), ReLU(), Flatten(), Linear(10)". On failure, `*model` is null.
rg_status rg_model_create(const char* architecture, rg_image_shape shape, int64_t classes, rg_model** model);
/// The same for any task. For masks, any but "unet" gets a small decoder in the place of its head.
rg_status rg_model_create_for_task(const char* architecture, rg_image_shape shape, rg_task task,
                                   int64_t classes, rg_model** model);
/// Reads what `rg_model_save` or `reelgrad train` wrote, or an ONNX file. On failure, `*model` is null.
rg_status rg_model_load(const char* path, rg_model** model);
/// The same for the content of such a file, which is read during the call only.
rg_status rg_model_load_from_memory(const void* bytes, int64_t size, rg_model** model);
/// Reads an ONNX file for images of that size, or of the file's if both numbers are 0. Its graph and metadata
/// give the task and the normalisation. Where they leave that open, the model can be used only after
/// `rg_model_set_normalization`. A file with no head has no classes until `rg_model_set_classes`. On failure,
/// `*model` is null.
rg_status rg_model_load_onnx(const char* path, int64_t height, int64_t width, rg_model** model);
/// Writes a safetensors file that the `reelgrad` program reads. It notes which layers are frozen. A crash
/// leaves the old file whole.
rg_status rg_model_save(const rg_model* model, const char* path);
/// Gives the content of such a file, for the host to pass to `rg_free` afterwards. On failure, `*bytes` is
/// null.
rg_status rg_model_save_to_memory(const rg_model* model, void** bytes, int64_t* size);
/// Accepts null.
void rg_free(void* bytes);
/// Writes an ONNX file from normalised images [N, C, H, W] to logits.
rg_status rg_model_export_onnx(const rg_model* model, const char* path);
/// Accepts null.
void rg_model_destroy(rg_model* model);

/// Loads the weights in a safetensors file, from reelgrad or PyTorch. The model takes over the normalisation
/// and the fit that they were trained with, unless the host has set its own. If they are for other classes,
/// it keeps its own last layer for those that they lack. `loaded_head`, which may be null, becomes 0 then.
rg_status rg_model_load_weights(rg_model* model, const char* path, int* loaded_head);
/// Leaves only the last layer to be trained. Batch norms then keep their running statistics.
rg_status rg_model_freeze_backbone(rg_model* model);
/// Counts the layers that have parameters. A batch norm is one.
rg_status rg_model_get_num_layers(const rg_model* model, int64_t* layers);
/// Leaves the last `layers` of them to be trained, or all if there are no more, and freezes the others.
rg_status rg_model_freeze_all_but_last(rg_model* model, int64_t layers);
/// Gives the model a new, random head. `names` has one for each class, all different, or is null for "0", "1"
/// and so on. The model's earlier optimisers can then only be destroyed.
rg_status rg_model_set_classes(rg_model* model, const char* const* names, int64_t classes);
/// The same for any task.
rg_status rg_model_set_task(rg_model* model, rg_task task, const char* const* names, int64_t classes);
/// Adds a last class, which the model does not predict yet. The others keep what they have learnt. The
/// model's earlier optimisers can then only be destroyed.
rg_status rg_model_add_class(rg_model* model, const char* name);

rg_status rg_model_get_task(const rg_model* model, rg_task* task);
/// The text is valid as long as the model.
rg_status rg_model_get_architecture(const rg_model* model, const char** architecture);
rg_status rg_model_get_image_shape(const rg_model* model, rg_image_shape* shape);
rg_status rg_model_get_num_classes(const rg_model* model, int64_t* classes);
/// The text is valid until the names change or the model is destroyed.
rg_status rg_model_get_class_name(const rg_model* model, int64_t index, const char** name);
/// One for each class, all different.
rg_status rg_model_set_class_names(rg_model* model, const char* const* names, int64_t classes);
/// A pixel x from 0 to 1 enters the network as (x - mean) / std. Each array has a value per channel.
rg_status rg_model_get_normalization(const rg_model* model, double* mean, double* std, int64_t channels);
rg_status rg_model_set_normalization(rg_model* model, const double* mean, const double* std,
                                     int64_t channels);

rg_status rg_model_get_fit(const rg_model* model, rg_fit* fit);
rg_status rg_model_set_fit(rg_model* model, rg_fit fit);
/// Each value is `mean + std *` the network's output. Give a new head for values their rough mean and
/// deviation.
rg_status rg_model_set_value_scale(rg_model* model, const double* mean, const double* std, int64_t values);

// In the next functions, the host's array has room for `capacity` elements.

/// Writes a row for each image: the probability of each class or tag, or each value in its own units. For
/// masks, each class has a plane of the model's size.
rg_status rg_model_predict(const rg_model* model, const rg_images* images, float* probabilities,
                           int64_t capacity);

/// The same without the softmax, the sigmoid or the scale of values: the network's own outputs.
rg_status rg_model_get_outputs(const rg_model* model, const rg_images* images, float* outputs,
                               int64_t capacity);
/// For masks: writes the likeliest class of each pixel of each image, or of its region, with no padding.
rg_status rg_model_predict_masks(const rg_model* model, const rg_images* images, uint8_t* masks,
                                 int64_t capacity);

/// How many values the head reads of each image. This runs the model once.
rg_status rg_model_get_num_features(const rg_model* model, int64_t* features);
/// Writes a row of those values for each image.
rg_status rg_model_get_features(const rg_model* model, const rg_images* images, float* features,
                                int64_t capacity);

/// Trains one model. Either of the two may be destroyed first.
typedef struct rg_optimizer rg_optimizer;

/// `name` is "sgd", "adam", "adamw" or "rmsprop", with PyTorch's defaults. On failure, `*optimizer` is null.
rg_status rg_optimizer_create(rg_model* model, const char* name, double lr, rg_optimizer** optimizer);
/// Sets an option such as "lr", "momentum", "weight_decay" or "beta1" for the next steps. A flag is 0 or 1.
rg_status rg_optimizer_set_option(rg_optimizer* optimizer, const char* name, double value);
/// The layers before the last learn at `scale` times "lr". The default is 0.1 for a model that came from an
/// ONNX file, and otherwise 1.
rg_status rg_optimizer_set_backbone_scale(rg_optimizer* optimizer, double scale);
/// Weighs each image's loss by its class, as rare classes need. Each weight is positive. Null restores equal
/// ones.
rg_status rg_optimizer_set_class_weights(rg_optimizer* optimizer, const double* weights, int64_t classes);
/// One step on the mean loss of a batch, with the number of a class for each image. `loss`, which may be
/// null, becomes the loss before the step. A trained model can learn from single frames: with fewer than 8
/// images, its batch norms keep to their running statistics, and the loss allows for how often each class has
/// lately come.
rg_status rg_optimizer_train_step(rg_optimizer* optimizer, const rg_images* images, const int64_t* labels,
                                  double* loss);
/// The same with a row for each image, which has 0 or 1 for each tag.
rg_status rg_optimizer_train_tags(rg_optimizer* optimizer, const rg_images* images, const uint8_t* tags,
                                  double* loss);
/// The same with a row of values, in their own units.
rg_status rg_optimizer_train_values(rg_optimizer* optimizer, const rg_images* images, const double* values,
                                    double* loss);
/// The same with masks as `rg_model_predict_masks` writes them. A pixel of 255 does not count.
rg_status rg_optimizer_train_masks(rg_optimizer* optimizer, const rg_images* images, const uint8_t* masks,
                                   double* loss);
/// Accepts null.
void rg_optimizer_destroy(rg_optimizer* optimizer);

/// Writes all that training depends on: the model, which layers are frozen, the optimiser's settings and
/// state, and the calling thread's random numbers. It is a model file too. A crash leaves the old file whole.
rg_status rg_training_save(const rg_optimizer* optimizer, const char* path);
/// Reads such a file and sets the calling thread's random numbers, so that the same steps then give the same
/// bits. On failure, `*model` and `*optimizer` are null.
rg_status rg_training_load(const char* path, rg_model** model, rg_optimizer** optimizer);

#ifdef __cplusplus
}
#endif

#endif
