#pragma once

// What every function of the C API does at the border between the languages.

#include <fmt/format.h>
#include <pthread.h>
#include <reelgrad/c_api.h>
#include <reelgrad/core/error.h>
#include <reelgrad/train/classifier.h>

#include <list>

struct rg_model {
  /// In evaluation mode between calls, and shared with its optimisers.
  std::shared_ptr<reelgrad::nn::Classifier> classifier;
  /// What the host has set itself, which weights then leave as it is.
  bool has_own_normalization = false, has_own_fit = false;
  /// Each that it has had, as the host may still hold the text.
  std::list<std::string> architectures;
};

namespace reelgrad::c_api {

/// Keeps the message of the exception that is being handled for `rg_last_error`.
rg_status status_of_exception(const char* function) noexcept;

/// Puts off `pthread_cancel`, which unwinds like an exception but ends the process if it is caught.
template <class Body>
rg_status guarded(const char* function, const Body& body) noexcept {
  int cancel_state = 0;
  pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
  rg_status status = RG_OK;
  try {
    body();
  } catch (...) {
    status = status_of_exception(function);
  }
  pthread_setcancelstate(cancel_state, &cancel_state);
  return status;
}

template <class... Args>
void require(bool ok, fmt::string_view format, const Args&... args) {
  if (!ok) throw ArgumentError(fmt::vformat(format, fmt::make_format_args(args...)));
}

template <class T>
T* given(T* pointer, const char* name) {
  require(pointer != nullptr, "{} is null", name);
  return pointer;
}

inline nn::Classifier& classifier_of(const rg_model* model) { return *given(model, "model")->classifier; }

inline void require_classes(const nn::Classifier& classifier) {
  require(!classifier.classes.empty(), "the model has no head yet; call rg_model_set_classes");
}

rg_model* new_handle(nn::Classifier classifier);

/// What `save_classifier` writes, a mark for each frozen parameter, and whether the model is new.
nn::ClassifierFile pack_with_frozen(const nn::Classifier& classifier);
nn::Classifier unpack_with_frozen(const nn::ClassifierFile& file, const char* path);

/// Each image as [C, H, W], with values that suit the model. They may be views of the host's memory.
std::vector<Tensor> images_for(const nn::Classifier& classifier, const rg_images* images);

}  // namespace reelgrad::c_api
