#include "core/src/storage.h"

#include <reelgrad/core/runtime.h>

#include "core/src/settings.h"
#include "core/src/tensor_impl.h"

namespace reelgrad {
namespace {

std::atomic<bool>& fusion_switch() {
  static std::atomic<bool> enabled = detail::switch_setting("REELGRAD_FUSION", true);
  return enabled;
}

}  // namespace

void set_fusion_enabled(bool enabled) { fusion_switch() = enabled; }
bool is_fusion_enabled() { return fusion_switch(); }

namespace detail {

void Storage::read_now() { settle(*this); }

void add_reader(Storage& storage, const std::shared_ptr<LateReader>& reader) {
  const std::lock_guard lock(storage.dependents_mutex);
  auto& readers = storage.readers;
  // A weight that never changes gains a reader with each call, so the list is swept whenever it is full.
  if (readers.size() == readers.capacity()) {
    std::erase_if(readers, [](const auto& other) { return other.expired(); });
    readers.reserve(2 * readers.size());
  }
  readers.push_back(reader);
}

void defer(const std::shared_ptr<Storage>& storage, std::shared_ptr<const PendingValue> value) {
  for (const Tensor& operand : value->operands()) {
    if (operand.defined()) add_reader(*impl(operand).storage, storage);
  }
  const std::lock_guard lock(storage->pending_mutex);
  storage->pending = std::move(value);
  storage->is_pending = true;
}

std::shared_ptr<const PendingValue> pending_value(Storage& storage) {
  if (!storage.is_pending) return nullptr;
  const std::lock_guard lock(storage.pending_mutex);
  return storage.pending;
}

void reform(Storage& storage, const std::function<void(std::shared_ptr<const PendingValue>& value)>& change) {
  const std::lock_guard lock(storage.pending_mutex);
  if (storage.pending) change(storage.pending);
}

bool settle_with(Storage& storage, const std::function<void(const PendingValue& value, float* to)>& write) {
  const std::lock_guard lock(storage.pending_mutex);
  if (!storage.pending) return false;
  Buffer buffer(storage.pending->shape.numel() * element_size(float32));
  write(*storage.pending, static_cast<float*>(buffer.data()));
  storage.data = buffer.data();
  storage.buffer = std::move(buffer);
  storage.pending = nullptr;
  storage.is_pending = false;
  return true;
}

void* settle(Storage& storage) {
  if (storage.is_pending) {
    settle_with(storage, [&](const PendingValue& value, float* to) {
      value.write(to, storage.pending.use_count() == 1);
    });
  }
  return storage.data;
}

void release_dependents(Storage& storage) {
  std::unique_lock lock(storage.dependents_mutex);
  while (!storage.readers.empty()) {
    const std::shared_ptr<LateReader> reader = storage.readers.back().lock();
    storage.readers.pop_back();
    if (!reader) continue;
    lock.unlock();
    try {
      reader->read_now();
    } catch (...) {  // out of memory: the write does not happen, and the reader still waits
      add_reader(storage, reader);
      throw;
    }
    lock.lock();
  }
  storage.derived = nullptr;
}

}  // namespace detail
}  // namespace reelgrad
