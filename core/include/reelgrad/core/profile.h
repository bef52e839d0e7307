#pragma once

#include <cstdint>
#include <iosfwd>
#include <string>
#include <vector>

namespace reelgrad {

namespace detail {
class OpTimer;
}

/// Times each op that the calling thread runs, forward and backward, for as long as it lives.
/// With `REELGRAD_PROFILE=1` each thread has one, and prints it to standard error when it ends.
class Profiler {
 public:
  struct Row {
    std::string op;      ///< for example "conv2d backward"
    std::string shapes;  ///< of its main operands
    std::int64_t calls = 0;
    double seconds = 0;  ///< over all calls, without the ops that have rows of their own
    double flops = 0;    ///< over all calls, as the textbook algorithm needs them; 0 if not counted
    double bytes = 0;    ///< over all calls, if each operand and result moves once; 0 if not counted
    // Only a replay fills these.
    std::int64_t loops = 0;    ///< parallel loops, over all calls
    std::int64_t tasks = 0;    ///< in those loops
    double saved_seconds = 0;  ///< the part of `seconds` that the imagined threads would save
  };

  Profiler();
  /// Also estimates the time on more threads than the machine has. Ops cut their loops for that many, the
  /// calling thread runs and times every task, and the times are replayed on as many imagined threads.
  /// The estimate leaves out memory bandwidth and the cost of starting and joining a loop.
  explicit Profiler(int imagined_threads);
  ~Profiler();
  Profiler(const Profiler&) = delete;
  Profiler& operator=(const Profiler&) = delete;

  /// One per op and shapes, in the order in which they first finished.
  const std::vector<Row>& rows() const { return rows_; }

 private:
  friend class detail::OpTimer;
  std::vector<Row> rows_;
  int imagined_threads_ = 0;
  Profiler* outer_;
};

/// A table, slowest op first.
std::string to_string(const Profiler& profiler);
std::ostream& operator<<(std::ostream& out, const Profiler& profiler);

}  // namespace reelgrad
