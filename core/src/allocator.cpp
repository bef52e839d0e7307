#include "core/src/allocator.h"

#include <pthread.h>
#include <reelgrad/core/runtime.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <vector>

#include "core/src/arithmetic.h"
#include "core/src/check.h"
#include "core/src/page_heap.h"

namespace reelgrad {
namespace detail {
namespace {

// Under a sanitizer every request is its own allocation of the exact size, so no overrun can hide.
#ifdef REELGRAD_EXACT_ALLOCATIONS
constexpr bool exact_allocations = true;
#else
constexpr bool exact_allocations = false;
#endif

constexpr int64_t cache_line = 64;
constexpr int64_t largest_small = 60 << 10;  // above it, rounding up to whole pages wastes little

std::atomic<bool> poisoning = false;

void* poisoned(void* data, int64_t bytes) {
  return poisoning.load(std::memory_order_relaxed) ? std::memset(data, 0xff, bytes) : data;
}

bool is_large(int64_t bytes) { return !exact_allocations && bytes > largest_small; }

/// Freed memory: small blocks by size class, and large ones in a heap. A step that repeats finds all that it
/// needs here. When shapes keep changing, what was unused for longest goes, so that the total stays within
/// twice the peak in use.
class BlockCache {
 public:
  static BlockCache& instance() {
    // Never destroyed: tensors in static variables may be freed after it would be.
    static BlockCache* const cache = [] {
      pthread_atfork([] { instance().mutex_.lock(); }, [] { instance().mutex_.unlock(); },
                     [] { instance().mutex_.unlock(); });
      return new BlockCache;
    }();
    return *cache;
  }

  std::pair<void*, int64_t> take(int64_t bytes) {
    const std::scoped_lock lock(mutex_);
    const auto [data, capacity] = is_large(bytes) ? take_large(bytes) : take_small(bytes);
    check<OutOfMemoryError>(data != nullptr, "out of memory: cannot allocate {} bytes, with {} bytes in use",
                            bytes, stats_.allocated_bytes);
    stats_.allocated_bytes += capacity;
    stats_.peak_allocated_bytes = std::max(stats_.peak_allocated_bytes, stats_.allocated_bytes);
    shrink_to(limit_);
    return {data, capacity};
  }

  void give_back(void* data, int64_t capacity) noexcept {
    const std::scoped_lock lock(mutex_);
    stats_.allocated_bytes -= capacity;
    if (exact_allocations) return std::free(data);
    if (is_large(capacity)) {
      heap_.give_back(data, capacity, ++clock_);
    } else {
      FreeList& list = lists_[size_class(capacity)];
      auto* block = new (data) FreeBlock{.older = list.newest, .newer = nullptr, .freed_at = ++clock_};
      (list.newest != nullptr ? list.newest->newer : list.oldest) = block;
      list.newest = block;
      listed_bytes_ += capacity;
    }
    shrink_to(limit_);
  }

  MemoryStats stats() {
    const std::scoped_lock lock(mutex_);
    stats_.cached_bytes = cached_bytes();
    return stats_;
  }

  void clear() {
    const std::scoped_lock lock(mutex_);
    shrink_to(0);
    stats_.peak_allocated_bytes = stats_.allocated_bytes;
  }

  void set_limit(int64_t bytes) {
    const std::scoped_lock lock(mutex_);
    shrink_to(limit_ = bytes);
  }

 private:
  /// Lives in the free memory itself, so that freeing never allocates.
  struct FreeBlock {
    FreeBlock* older;
    FreeBlock* newer;
    int64_t freed_at;
  };
  struct FreeList {
    FreeBlock* oldest = nullptr;
    FreeBlock* newest = nullptr;
  };

  // Eight classes per doubling waste at most an eighth. Class 0 is 8 cache lines.
  static constexpr int class_count = 8 * 7;
  static constexpr int64_t more_than_any_machine = int64_t{1} << 60;  // and too little to overflow
  static constexpr int64_t small_total = 8 << 20;

  static int size_class(int64_t bytes) {
    const auto lines = static_cast<std::uint64_t>(std::max<int64_t>(ceil_div(bytes, cache_line), 8));
    const int shift = static_cast<int>(std::bit_width(lines)) - 4;
    return 8 * shift + static_cast<int>(ceil_div(static_cast<int64_t>(lines), int64_t{1} << shift)) - 8;
  }
  static int64_t capacity_of(int size) { return ((8 + size % 8) * cache_line) << (size / 8); }

  int64_t cached_bytes() const { return listed_bytes_ + heap_.free_bytes(); }

  std::pair<void*, int64_t> take_small(int64_t bytes) {
    const int size = exact_allocations ? 0 : size_class(bytes);
    const int64_t capacity = exact_allocations ? bytes : capacity_of(size);
    void* data = lists_[size].newest;
    if (data != nullptr) {
      unlink(lists_[size].newest, size);
    } else if (!ask_system(capacity, [&] { return posix_memalign(&data, cache_line, capacity) == 0; })) {
      data = nullptr;
    }
    return {data, capacity};
  }

  std::pair<void*, int64_t> take_large(int64_t bytes) {
    const int64_t capacity = PageHeap::whole_pages(std::min(bytes, more_than_any_machine));
    void* data = heap_.take(capacity);
    if (data == nullptr &&
        ask_system(PageHeap::growth_for(capacity), [&] { return heap_.grow(capacity, ++clock_); }))
      data = heap_.take(capacity);
    return {data, capacity};
  }

  /// Makes room for `bytes` more, and calls `request`. If that fails, it tries again with nothing cached.
  template <class Request>
  bool ask_system(int64_t bytes, const Request& request) {
    const int64_t allocated = stats_.allocated_bytes + bytes;
    shrink_to(std::max({stats_.peak_allocated_bytes, allocated, small_total}) * 2 - allocated);
    const bool granted = request() || (shrink_to(0), request());
    stats_.system_allocations += granted ? 1 : 0;
    return granted;
  }

  void unlink(FreeBlock* block, int size) {
    (block->older != nullptr ? block->older->newer : lists_[size].oldest) = block->newer;
    (block->newer != nullptr ? block->newer->older : lists_[size].newest) = block->older;
    listed_bytes_ -= capacity_of(size);
  }

  void shrink_to(int64_t bytes) {
    while (cached_bytes() > bytes) {
      auto* stalest =
          std::min_element(lists_.begin(), lists_.end(), [](const FreeList& a, const FreeList& b) {
            return a.oldest != nullptr && (b.oldest == nullptr || a.oldest->freed_at < b.oldest->freed_at);
          });
      FreeBlock* block = stalest->oldest;
      if (block == nullptr || (heap_.free_bytes() > 0 && heap_.stalest_time() < block->freed_at)) {
        heap_.unmap_stalest();
      } else {
        unlink(block, static_cast<int>(stalest - lists_.begin()));
        std::free(block);
      }
    }
  }

  std::mutex mutex_;
  std::array<FreeList, class_count> lists_{};
  int64_t listed_bytes_ = 0;
  PageHeap heap_;
  MemoryStats stats_;
  int64_t limit_ = int64_t{4} << 30;
  int64_t clock_ = 0;
};

struct ScratchStack {
  std::vector<Buffer> buffers;
  std::size_t lent = 0;
};
thread_local ScratchStack scratch_stack;

constexpr int64_t no_budget = -1;
thread_local int64_t budget_left = no_budget;

// A larger loan goes back to the shared cache, where it can serve a tensor, rather than stay with a thread.
constexpr int64_t largest_kept_scratch = 2 << 20;

}  // namespace

AllocationBudget::AllocationBudget(int64_t bytes) : before_(std::exchange(budget_left, bytes)) {}
AllocationBudget::~AllocationBudget() { budget_left = before_; }

Buffer::Buffer(int64_t bytes) {
  if (budget_left != no_budget) {
    check<OutOfMemoryError>(bytes <= budget_left, "{} bytes are more than was set aside", bytes);
    budget_left -= bytes;
  }
  std::tie(data_, capacity_) = BlockCache::instance().take(std::max<int64_t>(bytes, 1));
  poisoned(data_, bytes);
}

Buffer::~Buffer() {
  if (data_ != nullptr) BlockCache::instance().give_back(data_, capacity_);
}

void* borrow_scratch(int64_t bytes) {
  ScratchStack& stack = scratch_stack;
  if (stack.lent == stack.buffers.size()) stack.buffers.emplace_back();
  Buffer& buffer = stack.buffers[stack.lent];
  if (buffer.data() == nullptr || buffer.capacity() < bytes) buffer = Buffer(bytes);
  ++stack.lent;
  return poisoned(buffer.data(), bytes);
}

void return_scratch() noexcept {
  ScratchStack& stack = scratch_stack;
  Buffer& buffer = stack.buffers[--stack.lent];
  if (exact_allocations || buffer.capacity() > largest_kept_scratch) buffer = Buffer();
}

void poison_new_memory(bool poison) { poisoning = poison; }

}  // namespace detail

MemoryStats memory_stats() { return detail::BlockCache::instance().stats(); }

void empty_cache() { detail::BlockCache::instance().clear(); }

void set_cache_limit(std::int64_t bytes) {
  detail::check(bytes >= 0, "set_cache_limit: {} bytes is negative", bytes);
  detail::BlockCache::instance().set_limit(bytes);
}

}  // namespace reelgrad
