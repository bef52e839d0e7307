#pragma once

#include <cstdint>
#include <limits>

namespace reelgrad::kernels {

/// Names an activation that the kernels of other ops can apply. activation-inl.h has the functions.
struct Activation {
  enum class Kind : std::uint8_t {
    none,
    clamp,       // to [p, q], with a slope of 0 on a finite bound; NaN stays NaN
    leaky_relu,  // with slope p
    silu,
    hardswish,
    gelu,  // by the error function
  };

  static constexpr Activation relu() { return {Kind::clamp, 0, std::numeric_limits<double>::infinity()}; }

  bool operator==(const Activation&) const = default;
  explicit operator bool() const { return kind != Kind::none; }

  Kind kind = Kind::none;
  double p = 0;
  double q = 0;
};

}  // namespace reelgrad::kernels
