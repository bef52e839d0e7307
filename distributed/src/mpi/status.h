#pragma once

#include <reelgrad/distributed/mpi.h>

#include "core/src/check.h"

namespace reelgrad::detail {

/// Throws unless an MPI call has succeeded.
inline void check_mpi(int status) {
  if (status == MPI_SUCCESS) return;
  char text[MPI_MAX_ERROR_STRING] = {};
  int length = 0;
  MPI_Error_string(status, text, &length);
  fail<Error>("MPI: {}", std::string_view(text, length));
}

inline bool is_mpi_running() {
  int started = 0, ended = 0;
  MPI_Initialized(&started);
  MPI_Finalized(&ended);
  return started != 0 && ended == 0;
}

/// MPI itself would abort for these.
inline void check_communicator(std::string_view caller, MPI_Comm communicator) {
  check(is_mpi_running(), "{}: call it between MPI_Init_thread and MPI_Finalize", caller);
  check(communicator != MPI_COMM_NULL, "{}: the communicator is MPI_COMM_NULL", caller);
}

}  // namespace reelgrad::detail
