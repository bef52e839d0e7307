#pragma once

#include <cstdint>
#include <vector>

namespace reelgrad::detail {

/// Whether the process could map `bytes` more just now. Only a limit on its memory makes that false.
bool has_room_for(std::int64_t bytes);

/// Mapped memory for large blocks. Free neighbours merge and large gaps split, so the memory that a forward
/// pass frees in pieces of one size serves gradients of another. Sizes are whole pages. It has no lock.
class PageHeap {
 public:
  static std::int64_t whole_pages(std::int64_t bytes);
  /// The most that `grow(bytes)` maps.
  static std::int64_t growth_for(std::int64_t bytes);

  /// From the smallest gap that is large enough, or null if there is none.
  void* take(std::int64_t bytes);
  /// After a `take` that failed, maps enough for it to succeed. False if the system refuses.
  bool grow(std::int64_t bytes, std::int64_t time) noexcept;
  void give_back(void* data, std::int64_t bytes, std::int64_t time) noexcept;

  std::int64_t free_bytes() const { return free_bytes_; }
  // These two need some free bytes.
  std::int64_t stalest_time() const { return stalest()->freed_at; }
  void unmap_stalest() noexcept;

 private:
  struct Gap {
    char* begin;
    std::int64_t bytes;
    std::int64_t freed_at;
  };

  void add_gap(Gap gap) noexcept;
  std::vector<Gap>::const_iterator stalest() const;

  std::vector<Gap> gaps_;  // by address, with capacity for one more per lent block: freeing never allocates
  std::size_t lent_ = 0;
  std::int64_t free_bytes_ = 0;
  std::uintptr_t last_mapping_ = 0;
};

}  // namespace reelgrad::detail
