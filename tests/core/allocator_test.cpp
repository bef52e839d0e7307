#include "core/src/allocator.h"

#include <thread>

#include "tests/support/testing.h"

using namespace rg::testing;

/// AddressSanitizer would otherwise end the program at a request that cannot be met.
extern "C" const char* __asan_default_options() { return "allocator_may_return_null=1"; }

#ifndef REELGRAD_EXACT_ALLOCATIONS

TEST_CASE("a step that repeats takes nothing more from the system") {
  const auto step = [] {
    return std::vector{rg::empty({100}), rg::empty({70'000}), rg::empty({3, 300'000})};
  };
  step();
  const std::int64_t before = rg::memory_stats().system_allocations;
  for (int i = 0; i < 10; ++i) step();
  CHECK(rg::memory_stats().system_allocations == before);
}

TEST_CASE("large blocks that were freed serve requests of other sizes") {
  rg::empty_cache();
  rg::empty({8, 1 << 20});
  const std::int64_t before = rg::memory_stats().system_allocations;
  for (const std::int64_t pieces : {64, 3, 16, 1}) {
    std::vector<rg::Tensor> held(pieces);
    for (rg::Tensor& piece : held) piece = rg::empty({(8 << 20) / (pieces + 1)});
  }
  CHECK(rg::memory_stats().system_allocations == before);
}

TEST_CASE("blocks that come and go in any order never overlap") {
  rg::manual_seed(2);
  std::vector<rg::detail::Buffer> held(40);
  const auto bounds = [](const rg::detail::Buffer& buffer) {
    char* bytes = static_cast<char*>(buffer.data());
    return std::pair(bytes, bytes + buffer.capacity());
  };
  rg::detail::poison_new_memory(false);
  int overlaps = 0;
  for (const std::int64_t draw : rg::randint(1, 3 << 20, {3000}).to_vector<std::int64_t>()) {
    rg::detail::Buffer fresh(draw >> draw % 7);
    const auto [begin, end] = bounds(fresh);
    begin[0] = end[-1] = 1;
    for (const rg::detail::Buffer& other : held)
      overlaps += begin < bounds(other).second && bounds(other).first < end;
    held[draw % 40] = std::move(fresh);
    if (draw % 100 == 0) rg::empty_cache();
  }
  rg::detail::poison_new_memory(true);
  CHECK(overlaps == 0);
}

TEST_CASE("the cache keeps to its limit, and can be emptied") {
  rg::empty_cache();
  rg::empty({1 << 20});
  CHECK(rg::memory_stats().cached_bytes >= 4 << 20);
  rg::set_cache_limit(1 << 20);
  CHECK(rg::memory_stats().cached_bytes == 0);
  for (std::int64_t size = 1000; size < 400'000; size += size / 3) {
    rg::empty({size});
    CHECK(rg::memory_stats().cached_bytes <= 1 << 20);
  }
  rg::set_cache_limit(std::int64_t{4} << 30);
  rg::empty({1000});
  rg::empty_cache();
  CHECK(rg::memory_stats().cached_bytes == 0);
  check_error([] { rg::set_cache_limit(-1); }, {"-1"});
}

TEST_CASE("memory levels off when every step has new sizes") {
  rg::detail::poison_new_memory(false);  // which would write all of it
  rg::empty_cache();
  rg::manual_seed(1);
  std::int64_t most_held = 0;
  for (const std::int64_t scale : rg::randint(1, 30'000, {10'000}).to_vector<std::int64_t>()) {
    const std::vector live = {rg::empty({scale}), rg::empty({scale, 10}), rg::empty({scale, 100})};
    const rg::MemoryStats stats = rg::memory_stats();
    most_held = std::max(most_held, stats.allocated_bytes + stats.cached_bytes);
  }
  rg::detail::poison_new_memory(true);
  CHECK(most_held <= 2 * rg::memory_stats().peak_allocated_bytes);
}

#endif

TEST_CASE("a block is aligned, large enough, and not much larger") {
  for (std::int64_t bytes = 1; bytes < 10 << 20; bytes += 1 + bytes / 5) {
    rg::empty_cache();
    const rg::detail::Buffer buffer(bytes);
    CHECK(reinterpret_cast<std::uintptr_t>(buffer.data()) % 64 == 0);
    CHECK(buffer.capacity() >= bytes);
    CHECK(buffer.capacity() <= 512 + bytes + bytes / 8);
  }
}

TEST_CASE("memory comes back when its last tensor goes, on whichever thread") {
  const std::int64_t before = rg::memory_stats().allocated_bytes;
  rg::Tensor tensor = rg::empty({1000});
  CHECK(rg::memory_stats().allocated_bytes >= before + 4000);
  std::thread([&] { tensor = {}; }).join();
  CHECK(rg::memory_stats().allocated_bytes == before);
}

TEST_CASE("running out of memory is an error after which the library works") {
  const rg::Tensor kept = rg::ones({100});
  const std::int64_t before = rg::memory_stats().allocated_bytes;
  CHECK_THROWS_AS(rg::empty({std::int64_t{1} << 56}, {.dtype = rg::float64}), rg::OutOfMemoryError);
  check_error([] { rg::detail::Scratch<char>(std::int64_t{1} << 58); },
              {"out of memory", "288230376151711744"});
  CHECK(rg::memory_stats().allocated_bytes == before);
  CHECK(same_bits(rg::ones({100}), kept));
}

TEST_CASE("nested loans of scratch do not overlap") {
  const rg::detail::Scratch<int> outer(100);
  std::fill_n(outer.data(), 100, 1);
  for (const int size : {10, 1'000'000}) {
    const rg::detail::Scratch<int> inner(size);
    std::fill_n(inner.data(), size, 2);
  }
  CHECK(std::count(outer.data(), outer.data() + 100, 1) == 100);
}
