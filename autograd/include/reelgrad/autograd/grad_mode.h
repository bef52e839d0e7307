#pragma once

// Modes of the calling thread. Each lasts as long as the guard that sets it.
namespace reelgrad {

/// Whether ops record themselves on the tape. They do unless told otherwise.
bool is_grad_enabled();

class [[nodiscard]] GradModeGuard {
 public:
  explicit GradModeGuard(bool enabled);
  ~GradModeGuard();
  GradModeGuard(const GradModeGuard&) = delete;
  GradModeGuard& operator=(const GradModeGuard&) = delete;

 private:
  bool previous_;
};

/// `const auto guard = no_grad();` stops recording until the end of the scope.
inline GradModeGuard no_grad() { return GradModeGuard(false); }
inline GradModeGuard enable_grad() { return GradModeGuard(true); }

namespace autograd {

class [[nodiscard]] AnomalyGuard {
 public:
  explicit AnomalyGuard(bool enabled);
  ~AnomalyGuard();
  AnomalyGuard(const AnomalyGuard&) = delete;
  AnomalyGuard& operator=(const AnomalyGuard&) = delete;

 private:
  bool previous_;
};

/// While the guard lives, the first op to produce a NaN or an infinity, forward or backward, throws an
/// `AutogradError` that names it. It costs a pass over every result.
inline AnomalyGuard detect_anomaly() { return AnomalyGuard(true); }
bool is_anomaly_enabled();

}  // namespace autograd
}  // namespace reelgrad
