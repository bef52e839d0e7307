#pragma once

#include <reelgrad/core/random.h>

namespace reelgrad::detail {

/// Puts the calling thread's random numbers back as they were.
class RngGuard {
 public:
  RngGuard() = default;
  ~RngGuard() { set_rng_state(saved_); }
  RngGuard(const RngGuard&) = delete;
  RngGuard& operator=(const RngGuard&) = delete;

 private:
  RngState saved_ = get_rng_state();
};

}  // namespace reelgrad::detail
