#pragma once

// Pieces of a self-contained page.

#include <reelgrad/core/tensor.h>

#include <array>
#include <string>
#include <string_view>
#include <vector>

namespace reelgrad::detail {

/// Valid UTF-8, and safe between tags and inside a quoted attribute.
std::string escape_html(std::string_view text);

/// A name that stays text, and whose direction does not leak into its neighbours.
std::string name_html(std::string_view name);
std::string section_html(std::string_view title, std::string_view body, bool wide = false);

/// A data URL of a uint8 image [3, H, W].
std::string image_url(const Tensor& image);

struct Curve {
  std::string_view name;
  std::string_view color;
  std::vector<double> values;  // one per epoch
};

/// An SVG chart of finite values, whose axis labels end in `unit`.
std::string line_chart(const std::vector<Curve>& curves, std::string_view unit);
/// An SVG chart of points {true, predicted}, with the line on which they are equal.
std::string scatter_chart(const std::vector<std::array<double, 2>>& points);

}  // namespace reelgrad::detail
