#include "tests/embedding/support/failing_new.h"

#include <cstdlib>
#include <new>

namespace {

thread_local long allocations_left = -1;  // no limit
thread_local bool allocation_refused = false;

}  // namespace

void* operator new(std::size_t bytes, const std::nothrow_t&) noexcept {
  if (allocations_left == 0) {
    allocation_refused = true;
    return nullptr;
  }
  if (allocations_left > 0) --allocations_left;
  return std::malloc(bytes);
}

void* operator new(std::size_t bytes) {
  if (void* memory = operator new(bytes, std::nothrow)) return memory;
  throw std::bad_alloc();
}

void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t) noexcept { std::free(memory); }

bool reelgrad::testing::with_new_failing_from(long first, const std::function<void()>& body) {
  struct Limit {
    ~Limit() { allocations_left = -1; }
  } const limit;
  allocations_left = first;
  allocation_refused = false;
  body();
  return allocation_refused;
}
