#pragma once

// The memory behind tensors. Its values may be pending: an op has said how to compute them, and leaves the
// work to their first reader, which may do it on the way through a pass of its own.

#include <reelgrad/core/tensor.h>

#include <atomic>

#include "core/src/allocator.h"
#include "core/src/fork_safe_mutex.h"

namespace reelgrad::detail {

/// How to compute a contiguous float32 tensor. It never changes, so threads and storages may share it.
struct PendingValue {
  explicit PendingValue(const Shape& result_shape) : shape(result_shape) {}
  PendingValue(const PendingValue&) = delete;
  PendingValue& operator=(const PendingValue&) = delete;
  virtual ~PendingValue() = default;

  /// The tensors that `write` reads. Some may be undefined.
  virtual std::vector<Tensor> operands() const { return {}; }
  /// With `last_use`, nothing else will ask for these values.
  virtual void write(float* to, bool last_use) const = 0;
  /// Whether `write` may be given the memory of an operand.
  virtual bool is_elementwise() const { return false; }

  /// sum += term, unrecorded. It is for values that would lose their form if they were added plainly.
  using GradientAdder = void (*)(Tensor& sum, Tensor term);
  virtual GradientAdder gradient_adder() const { return nullptr; }

  Shape shape;
};

/// Something that has yet to read a storage, and must do so before that changes.
struct LateReader {
  virtual ~LateReader() = default;
  virtual void read_now() = 0;
};

/// Something that is costly to work out from a storage's values, such as a convolution's packed weights.
struct DerivedValues {
  virtual ~DerivedValues() = default;
};

struct Storage final : LateReader {
  void read_now() override;

  Buffer buffer;                           // empty for the caller's memory, and while pending
  std::shared_ptr<void> owner;             // of the caller's memory
  std::int64_t blob_bytes = 0;             // its size
  void* data = nullptr;                    // null while pending
  std::atomic<std::uint64_t> version = 0;  // counts in-place changes
  /// A pointer that can write is in a user's hands, so the values are never read late or derived from.
  std::atomic<bool> changes_unseen = false;
  /// It stands for the target of an in-place op, into which a pending result can be written directly.
  bool is_lent = false;

  std::atomic<bool> is_pending = false;
  ForkSafeMutex pending_mutex;
  std::shared_ptr<const PendingValue> pending;

  ForkSafeMutex dependents_mutex;
  std::vector<std::weak_ptr<LateReader>> readers;
  std::shared_ptr<DerivedValues> derived;
};

void add_reader(Storage& storage, const std::shared_ptr<LateReader>& reader);

/// Makes `value` the content of a storage that has no memory. Its operands must not change unseen.
void defer(const std::shared_ptr<Storage>& storage, std::shared_ptr<const PendingValue> value);
/// Null once the values are in memory.
std::shared_ptr<const PendingValue> pending_value(Storage& storage);
/// Until then, calls `change` on the pending value. It may put the same values in another form.
void reform(Storage& storage, const std::function<void(std::shared_ptr<const PendingValue>& value)>& change);

/// Puts the values in memory, if they are not there yet, and returns their address.
void* settle(Storage& storage);
/// The same, where `write` takes the place of the pending value's own. False if that had run already.
bool settle_with(Storage& storage, const std::function<void(const PendingValue& value, float* to)>& write);

/// Comes before any change of the values: settles what reads them, and drops what was derived from them.
void release_dependents(Storage& storage);

}  // namespace reelgrad::detail
