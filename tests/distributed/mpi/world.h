#pragma once

#include <reelgrad/distributed/mpi.h>
#include <reelgrad/reelgrad.h>

#include "tests/support/testing.h"

namespace reelgrad::testing {

/// All ranks. MPI starts at the first call, and ends with the program.
inline const std::shared_ptr<distributed::ProcessGroup>& world() {
  static const struct Session {
    Session() {
      int thread_support = 0;
      MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &thread_support);
      set_num_threads(1);
    }
    ~Session() { MPI_Finalize(); }
  } session;
  static const auto group = distributed::mpi_group(MPI_COMM_WORLD);
  return group;
}

inline bool is_last_rank() { return world()->rank() == world()->size() - 1; }

inline void check_same_on_all_ranks(const Tensor& values) {
  std::vector<double> first = values.to_vector<double>();
  world()->broadcast(std::as_writable_bytes(std::span(first)), 0);
  CHECK(first == values.to_vector<double>());
}

}  // namespace reelgrad::testing
