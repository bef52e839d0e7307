#pragma once

#include <algorithm>

#include "core/src/arithmetic.h"

namespace reelgrad::detail {

void run_tasks(int64_t count, const void* body, void (*call)(const void* body, int64_t task));

/// Calls `body(task)` for each task in [0, count), on the library's threads, with denormals flushed to
/// zero. The first exception reaches the caller. Inside a task of a loop of several, it runs serially.
/// For results to be the same on any thread count, what a task sums must depend on shapes alone.
template <class Body>
void parallel_for(int64_t count, const Body& body) {
  run_tasks(count, &body,
            [](const void* erased, int64_t task) { (*static_cast<const Body*>(erased))(task); });
}

/// Elements of a simple memory-bound pass that are worth a task: some microseconds of work.
inline constexpr int64_t elements_per_task = 16384;

/// Calls `body(begin, end)` for consecutive pieces of [0, total), each `grain` long but for the last.
template <class Body>
void parallel_ranges(int64_t total, int64_t grain, const Body& body) {
  grain = std::max<int64_t>(grain, 1);
  parallel_for(ceil_div(total, grain),
               [&](int64_t task) { body(task * grain, std::min(total, (task + 1) * grain)); });
}

/// How many rows of `row_size` elements make a task of a memory-bound pass.
constexpr int64_t rows_per_task(int64_t row_size) {
  return ceil_div(elements_per_task, std::max<int64_t>(row_size, 1));
}

}  // namespace reelgrad::detail
