#pragma once

#include <reelgrad/core/profile.h>
#include <reelgrad/core/tensor.h>

#include <string_view>

namespace reelgrad::detail {

/// Adds the time of its scope to the thread's `Profiler`. With no profiler it costs a branch.
class OpTimer {
 public:
  struct Work {
    double flops = 0;
    double bytes = 0;
  };

  /// The row is named by `op` and the shapes of those operands that are defined.
  OpTimer(std::string_view op, const Tensor& first, const Tensor& second = {}, Work work = {0, 0});
  OpTimer(std::string_view op, const Shape& first, const std::optional<Shape>& second = {},
          Work work = {0, 0});
  ~OpTimer();
  OpTimer(const OpTimer&) = delete;
  OpTimer& operator=(const OpTimer&) = delete;

  static bool profiling();
  /// Those of the thread's profiler, or 0 if it replays nothing.
  static int imagined_threads();
  /// Runs the tasks of a loop in turn, and tells the profiler what the imagined threads would save.
  static void replay(std::int64_t count, const void* body, void (*call)(const void*, std::int64_t));

 private:
  void start(std::string_view op, const Shape* first, const Shape* second, Work work);

  Profiler* profiler_;
  OpTimer* outer_ = nullptr;
  Profiler::Row row_;
  double start_ = 0;
};

}  // namespace reelgrad::detail
