#pragma once

// A picture's prediction as text, JSON or CSV.

#include "commands.h"

namespace reelgrad::cli {

struct Prediction {
  std::string file;
  std::string error = {};
  /// One per class: a probability, a value, or its share of a mask's pixels. Empty after an error.
  std::vector<double> numbers = {};
  /// Where its mask is written.
  std::string mask = {};
};

class PredictionFormat {
 public:
  /// `top` is how many classes to show.
  PredictionFormat(const nn::Classifier& classifier, size_t top)
      : task_(classifier.task), names_(classifier.classes), top_(std::min(top, names_.size())) {}

  std::string text(const Prediction& result) const;
  /// An element of a list, indented.
  std::string json(const Prediction& result) const;
  std::string csv_header() const;
  std::string csv(const Prediction& result) const;

 private:
  /// The likeliest classes, and all tags that are found. Values and the classes of masks keep their order.
  std::vector<size_t> shown(const Prediction& result) const;
  std::vector<std::string> found_tags(const Prediction& result) const;

  Task task_;
  std::vector<std::string> names_;
  size_t top_;
};

}  // namespace reelgrad::cli
