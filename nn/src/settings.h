#pragma once

#include <reelgrad/ops/window.h>

#include <string>
#include <vector>

#include "core/src/check.h"

namespace reelgrad::nn {

/// Builds the text of `extra_repr`, such as "kernel_size=(3, 3), bias=false".
class Settings {
 public:
  explicit Settings(std::string start = {}) : text_(std::move(start)) {}

  template <class T>
  Settings& add(std::string_view name, const T& value) {
    text_ += fmt::format("{}{}={}", text_.empty() ? "" : ", ", name, show(value));
    return *this;
  }
  template <class T>
  Settings& add_unless(std::string_view name, const T& value, const std::type_identity_t<T>& usual) {
    return value == usual ? *this : add(name, value);
  }

  const std::string& text() const { return text_; }

 private:
  template <class T>
  static std::string show(const T& value) {
    return fmt::format("{}", value);
  }
  template <class T>
  static std::string show(const std::vector<T>& values) {
    std::string list;
    for (const T& value : values) list += fmt::format("{}{}", list.empty() ? "" : ", ", value);
    return fmt::format("({})", list);
  }
  static std::string show(Size2d size) { return show(std::vector{size.height, size.width}); }
  static std::string show(Size3d size) { return show(std::vector{size.depth, size.height, size.width}); }
  static std::string show(Padding1d padding) {
    if (padding.same) return "same";
    return padding.before == padding.after ? show(padding.before)
                                           : show(std::vector{padding.before, padding.after});
  }
  static std::string show(Padding2d padding) {
    return show(std::vector{show(padding.height), show(padding.width)});
  }
  static std::string show(const Padding3d& padding) {
    return show(std::vector{show(padding.depth), show(padding.height), show(padding.width)});
  }

  std::string text_;
};

}  // namespace reelgrad::nn
