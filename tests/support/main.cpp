#define DOCTEST_CONFIG_IMPLEMENT
#include <doctest/doctest.h>
#include <oneapi/tbb/global_control.h>

#include "core/src/allocator.h"

int main(int argc, char** argv) {
  // TBB starts no more workers than there are cores unless the host allows it, and tests use 5 threads.
  const tbb::global_control workers(tbb::global_control::max_allowed_parallelism, 8);
  reelgrad::detail::poison_new_memory(true);
  return doctest::Context(argc, argv).run();
}
