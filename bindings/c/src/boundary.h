#pragma once

// What every function of the C API does at the border between the languages.

#include <fmt/core.h>
#include <reelgrad/c_api.h>
#include <reelgrad/core/error.h>
#include <reelgrad/nn/classifier.h>

struct rg_model {
  /// In evaluation mode between calls, and shared with its optimisers.
  std::shared_ptr<reelgrad::nn::Classifier> classifier;
};

namespace reelgrad::c_api {

/// Keeps the message of the exception that is being handled for `rg_last_error`.
rg_status status_of_exception(const char* function) noexcept;

template <class Body>
rg_status guarded(const char* function, const Body& body) noexcept {
  try {
    body();
    return RG_OK;
  } catch (...) {
    return status_of_exception(function);
  }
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

/// A view [C, H, W] of each image.
std::vector<Tensor> image_views(const rg_images* images);

}  // namespace reelgrad::c_api
