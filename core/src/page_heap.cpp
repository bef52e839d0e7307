#include "core/src/page_heap.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>

#include "core/src/arithmetic.h"

namespace reelgrad::detail {
namespace {

constexpr int64_t huge_page = 2 << 20;

char* map_pages(int64_t bytes, std::uintptr_t hint = 0, int flags = 0) {
  void* const wanted = reinterpret_cast<void*>(hint);  // NOLINT(performance-no-int-to-ptr)
  void* mapping = mmap(wanted, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0);
  return mapping != MAP_FAILED ? static_cast<char*>(mapping) : nullptr;
}

/// Kernels stride over many planes, and with small pages would miss the TLB on each.
char* map_huge_pages(int64_t bytes, std::uintptr_t hint) {
  const auto misalignment = [](char* at) {
    return static_cast<int64_t>(reinterpret_cast<std::uintptr_t>(at) % huge_page);
  };
  char* data = map_pages(bytes, hint);
  if (misalignment(data) != 0) {
    munmap(data, bytes);
    char* const mapping = map_pages(bytes + huge_page);
    if (mapping == nullptr) return nullptr;
    const int64_t excess = misalignment(mapping);
    data = mapping + huge_page - excess;
    munmap(mapping, huge_page - excess);
    if (excess > 0) munmap(data + bytes, excess);
  }
#ifdef MADV_HUGEPAGE
  if (data != nullptr) madvise(data, bytes, MADV_HUGEPAGE);
#endif
  return data;
}

}  // namespace

bool has_room_for(int64_t bytes) {
  char* const probe = map_pages(bytes, 0, MAP_NORESERVE);
  if (probe != nullptr) munmap(probe, bytes);
  return probe != nullptr;
}

int64_t PageHeap::whole_pages(int64_t bytes) {
  static const int64_t page = sysconf(_SC_PAGESIZE);
  return ceil_div(bytes, page) * page;
}

int64_t PageHeap::growth_for(int64_t bytes) { return ceil_div(bytes, huge_page) * huge_page; }

void* PageHeap::take(int64_t bytes) {
  if (const std::size_t needed = gaps_.size() + lent_ + 2; gaps_.capacity() < needed)
    gaps_.reserve(2 * needed);
  auto best = gaps_.end();
  for (auto gap = gaps_.begin(); gap != gaps_.end(); ++gap) {
    if (gap->bytes < bytes) continue;
    // Of two equal gaps, the one freed later is more likely to be in the processor's cache.
    if (best == gaps_.end() || gap->bytes < best->bytes ||
        (gap->bytes == best->bytes && gap->freed_at > best->freed_at)) {
      best = gap;
    }
  }
  if (best == gaps_.end()) return nullptr;
  // Mappings grow downwards, so what is left at the bottom of one merges with the next.
  best->bytes -= bytes;
  char* const data = best->begin + best->bytes;
  if (best->bytes == 0) gaps_.erase(best);
  free_bytes_ -= bytes;
  ++lent_;
  return data;
}

bool PageHeap::grow(int64_t bytes, int64_t time) noexcept {
  const int64_t growth = growth_for(bytes);
  const auto length = static_cast<std::uintptr_t>(growth);
  if (char* data = map_huge_pages(growth, last_mapping_ > length ? last_mapping_ - length : 0)) {
    last_mapping_ = reinterpret_cast<std::uintptr_t>(data);
    add_gap({data, growth, time});
    return true;
  }
  char* const data = map_pages(bytes);  // under a limit, this much may still be there
  if (data != nullptr) add_gap({data, bytes, time});
  return data != nullptr;
}

void PageHeap::give_back(void* data, int64_t bytes, int64_t time) noexcept {
  --lent_;
  add_gap({static_cast<char*>(data), bytes, time});
}

void PageHeap::add_gap(Gap gap) noexcept {
  free_bytes_ += gap.bytes;
  auto next = std::partition_point(gaps_.begin(), gaps_.end(),
                                   [&](const Gap& other) { return std::less()(other.begin, gap.begin); });
  if (next != gaps_.end() && gap.begin + gap.bytes == next->begin) {
    gap.bytes += next->bytes;
    next = gaps_.erase(next);
  }
  if (next != gaps_.begin() && next[-1].begin + next[-1].bytes == gap.begin) {
    next[-1].bytes += gap.bytes;
    next[-1].freed_at = gap.freed_at;
  } else {
    gaps_.insert(next, gap);
  }
}

std::vector<PageHeap::Gap>::const_iterator PageHeap::stalest() const {
  return std::min_element(gaps_.begin(), gaps_.end(),
                          [](const Gap& a, const Gap& b) { return a.freed_at < b.freed_at; });
}

void PageHeap::unmap_stalest() noexcept {
  const auto gap = stalest();
  munmap(gap->begin, gap->bytes);
  free_bytes_ -= gap->bytes;
  gaps_.erase(gap);
}

}  // namespace reelgrad::detail
