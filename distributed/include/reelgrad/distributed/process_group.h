#pragma once

#include <reelgrad/core/tensor.h>

#include <cstddef>
#include <cstdint>
#include <span>

namespace reelgrad::distributed {

/// The items from `begin` up to, but not including, `end`.
struct Share {
  std::int64_t begin = 0;
  std::int64_t end = 0;
  std::int64_t size() const { return end - begin; }
};

/// Processes that train one model together; `mpi_group` makes one. Each must make the same calls to `sum` and
/// `broadcast` in the same order, and likewise to `start_sum`. The two sequences may interleave in any way.
class ProcessGroup {
 public:
  ProcessGroup() = default;
  ProcessGroup(const ProcessGroup&) = delete;
  ProcessGroup& operator=(const ProcessGroup&) = delete;
  virtual ~ProcessGroup() = default;

  /// This process's number, from 0.
  virtual int rank() const = 0;
  virtual int size() const = 0;
  /// This process's part of `count` items. Sizes differ by at most one, and lower ranks have the larger.
  Share share(std::int64_t count) const;

  /// Replaces each value with its sum over the processes.
  virtual void sum(std::span<double> values) = 0;
  /// Replaces the bytes with those of the process `root`.
  virtual void broadcast(std::span<std::byte> bytes, int root) = 0;

  /// Begins to sum a contiguous floating-point tensor in place. Leave it alone until `finish_sums`.
  virtual void start_sum(const Tensor& values) = 0;
  /// Moves the sums that have begun along, without waiting.
  virtual void advance_sums() = 0;
  virtual void finish_sums() = 0;
};

}  // namespace reelgrad::distributed
