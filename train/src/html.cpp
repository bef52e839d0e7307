#include "train/src/html.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "core/src/arithmetic.h"
#include "io/src/text.h"

namespace reelgrad::detail {
namespace {

/// 1, 2 or 5 times a power of ten, at least `least`.
double round_step(double least) {
  const double power = std::pow(10, std::floor(std::log10(least)));
  return power * (least <= power ? 1 : least <= 2 * power ? 2 : least <= 5 * power ? 5 : 10);
}

}  // namespace

std::string escape_html(std::string_view text) {
  std::string escaped;
  for (const char c : valid_utf8(text)) {
    const bool special = std::string_view("<>&\"'").find(c) != std::string_view::npos;
    escaped += special ? fmt::format("&#{};", static_cast<int>(c)) : std::string(1, c);
  }
  return escaped;
}

std::string name_html(std::string_view name) {
  return fmt::format(R"(<bdi title="{0}">{0}</bdi>)", escape_html(name));
}

std::string section_html(std::string_view title, std::string_view body, bool wide) {
  return fmt::format("<section{}><h2>{}</h2>\n{}</section>\n", wide ? R"( class="wide")" : "", title, body);
}

// BMP needs no encoder, so the report works without the image component.
std::string image_url(const Tensor& image) {
  const int64_t height = image.size(1);
  const int64_t width = image.size(2);
  const int64_t row_bytes = round_up(3 * width, 4);
  constexpr int64_t header_bytes = 54;
  constexpr int64_t one_plane_of_24_bits = 1 | 24 << 16;
  std::string file = "BM";
  for (const int64_t field : {header_bytes + height * row_bytes, int64_t{0}, header_bytes, int64_t{40}, width,
                              height, one_plane_of_24_bits}) {
    for (int shift = 0; shift < 32; shift += 8) file += static_cast<char>(field >> shift);
  }
  file.resize(header_bytes + height * row_bytes);
  const std::vector<std::uint8_t> pixels = image.to_vector<std::uint8_t>();
  for (int64_t y = 0; y < height; ++y) {
    char* row = file.data() + header_bytes + (height - 1 - y) * row_bytes;  // bottom up, and blue first
    for (int64_t i = 0; i < 3 * width; ++i)
      row[i] = static_cast<char>(pixels[((2 - i % 3) * height + y) * width + i / 3]);
  }
  return "data:image/bmp;base64," + to_base64(file);
}

std::string line_chart(const std::vector<Curve>& curves, std::string_view unit) {
  constexpr double left = 52;
  constexpr double right = 468;
  constexpr double top = 28;
  constexpr double bottom = 168;
  double low = INFINITY;
  double high = -INFINITY;
  for (const Curve& curve : curves) {
    low = std::min(low, *std::min_element(curve.values.begin(), curve.values.end()));
    high = std::max(high, *std::max_element(curve.values.begin(), curve.values.end()));
  }
  const double step = round_step(std::max({(high - low) / 4, high / 100, high > 0 ? 0 : 1e-4}));
  const double last_tick = std::ceil(high / step) + (high == 0 ? 1 : 0);
  const double first_tick = std::min(std::floor(low / step), last_tick - 1);
  const int64_t epochs = std::ssize(curves[0].values);
  const auto x_of = [&](int64_t epoch) {
    return std::lerp(left, right,
                     epochs == 1 ? 0.5 : static_cast<double>(epoch - 1) / static_cast<double>(epochs - 1));
  };
  const auto y_of = [&](double value) {
    return std::lerp(bottom, top, (value / step - first_tick) / (last_tick - first_tick));
  };

  std::string svg = R"(<svg viewBox="0 0 480 206" role="img">)";
  for (int i = 0; first_tick + i <= last_tick; ++i) {
    const double value = (first_tick + i) * step;
    svg += fmt::format(R"(<path d="M{0} {1:.1f}H{2}" stroke="#e3e6ea"/>)"
                       R"(<text x="{3}" y="{1:.1f}" dy="4" text-anchor="end">{4:.4g}{5}</text>)",
                       left, y_of(value), right, left - 8, value, unit);
  }
  const auto stride = static_cast<int64_t>(round_step(std::max(1.0, static_cast<double>(epochs) / 10)));
  for (int64_t epoch = stride; epoch <= epochs; epoch += stride) {
    svg += fmt::format(R"(<text x="{:.1f}" y="186" text-anchor="middle">{}</text>)", x_of(epoch), epoch);
  }
  svg += R"(<text x="260" y="202" text-anchor="middle">epoch</text>)";
  double legend_x = left;
  for (const Curve& curve : curves) {
    std::string points;
    for (int64_t epoch = 1; epoch <= epochs; ++epoch) {
      points += fmt::format("{:.1f},{:.1f} ", x_of(epoch), y_of(curve.values[epoch - 1]));
    }
    svg += fmt::format(R"(<polyline points="{0}" fill="none" stroke="{1}" stroke-width="2"/>)"
                       R"(<circle cx="{2:.1f}" cy="{3:.1f}" r="3.5" fill="{1}"/>)"
                       R"(<text x="{4}" y="14" style="fill:{1}">● {5}</text>)",
                       points, curve.color, x_of(epochs), y_of(curve.values.back()), legend_x, curve.name);
    legend_x += 90;
  }
  return svg + "</svg>";
}

std::string scatter_chart(const std::vector<std::array<double, 2>>& points) {
  constexpr double left = 72, right = 460, top = 10, bottom = 270;
  double low = INFINITY, high = -INFINITY;
  for (const auto& point : points)
    low = std::min({low, point[0], point[1]}), high = std::max({high, point[0], point[1]});
  if (!std::isfinite(high - low)) return "";
  const double step = round_step(high > low ? (high - low) / 5 : 1);
  const double first_tick = std::floor(low / step),
               ticks = std::max(1.0, std::ceil(high / step) - first_tick);
  const auto x_of = [&](double value) { return std::lerp(left, right, (value / step - first_tick) / ticks); };
  const auto y_of = [&](double value) { return std::lerp(bottom, top, (value / step - first_tick) / ticks); };

  std::string svg = R"(<svg viewBox="0 0 480 308" role="img">)";
  for (int i = 0; i <= ticks; ++i) {
    const double value = (first_tick + i) * step;
    svg += fmt::format(R"(<path d="M{0} {3:.1f}H{1}M{2:.1f} {4}V{5}" stroke="#e3e6ea"/>)"
                       R"(<text x="{6}" y="{3:.1f}" dy="4" text-anchor="end">{7:.7g}</text>)"
                       R"(<text x="{2:.1f}" y="286" text-anchor="middle">{7:.7g}</text>)",
                       left, right, x_of(value), y_of(value), top, bottom, left - 8, value);
  }
  svg += fmt::format(R"(<path d="M{} {}L{} {}" stroke="#566070"/>)", left, bottom, right, top);
  svg += R"svg(<text x="266" y="304" text-anchor="middle">true</text>)svg"
         R"svg(<text transform="translate(12 140) rotate(-90)" text-anchor="middle">predicted</text>)svg"
         R"svg(<g fill="#2563eb" fill-opacity="0.45">)svg";
  for (const auto& point : points)
    svg += fmt::format(R"(<circle cx="{:.1f}" cy="{:.1f}" r="2.5"/>)", x_of(point[0]), y_of(point[1]));
  return svg + "</g></svg>";
}

}  // namespace reelgrad::detail
