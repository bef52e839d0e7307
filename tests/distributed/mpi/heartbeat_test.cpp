#include <atomic>
#include <chrono>
#include <thread>

#include "tests/distributed/mpi/world.h"

namespace reelgrad::testing {
namespace {

TEST_CASE("a process that is slow, or has finished, is not taken for lost") {
  world();
  std::atomic<int> losses = 0;
  {
    const distributed::Heartbeat heartbeat(MPI_COMM_WORLD,
                                           {.timeout = 2, .on_lost = [&](const std::string&) { ++losses; }});
    if (is_last_rank()) std::this_thread::sleep_for(std::chrono::milliseconds(2500));
  }
  CHECK(losses == 0);
  check_error([] { const distributed::Heartbeat heartbeat(MPI_COMM_WORLD, {.timeout = 0}); }, {"at least 1"});
}

}  // namespace
}  // namespace reelgrad::testing
