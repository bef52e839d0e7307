#pragma once

#include <cstdint>
#include <utility>

namespace reelgrad::detail {

/// Memory from the caching allocator, aligned to a cache line and uninitialised.
class Buffer {
 public:
  Buffer() = default;
  explicit Buffer(std::int64_t bytes);
  Buffer(Buffer&& other) noexcept { *this = std::move(other); }
  Buffer& operator=(Buffer&& other) noexcept {
    std::swap(data_, other.data_);
    std::swap(capacity_, other.capacity_);
    return *this;
  }
  ~Buffer();

  void* data() const { return data_; }
  std::int64_t capacity() const { return capacity_; }

 private:
  void* data_ = nullptr;
  std::int64_t capacity_ = 0;
};

/// Lends the calling thread's next scratch buffer, which is still in its cache from the last use.
/// Loans end in the reverse order of their start.
void* borrow_scratch(std::int64_t bytes);
void return_scratch() noexcept;

/// `count` uninitialised elements of per-thread scratch. For local variables only.
template <class T>
class Scratch {
 public:
  explicit Scratch(std::int64_t count)
      : data_(static_cast<T*>(borrow_scratch(count * static_cast<std::int64_t>(sizeof(T))))) {}
  ~Scratch() { return_scratch(); }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;

  T* data() const { return data_; }
  T& operator[](std::int64_t i) const { return data_[i]; }

 private:
  T* data_;
};

/// While it lives, the calling thread gets no more than `bytes` in all, whatever it frees.
class AllocationBudget {
 public:
  explicit AllocationBudget(std::int64_t bytes);
  ~AllocationBudget();
  AllocationBudget(const AllocationBudget&) = delete;
  AllocationBudget& operator=(const AllocationBudget&) = delete;

 private:
  std::int64_t before_;
};

/// Fills all memory with NaN as it is handed out, so that tests see any read of what was not written.
void poison_new_memory(bool poison);

}  // namespace reelgrad::detail
