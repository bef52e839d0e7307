#pragma once

#include "distributed/src/mpi/status.h"

namespace reelgrad::detail {

/// A duplicate of the host's communicator, whose errors come back to the caller.
class OwnCommunicator {
 public:
  explicit OwnCommunicator(MPI_Comm original) {
    check_mpi(MPI_Comm_dup(original, &handle_));
    MPI_Comm_set_errhandler(handle_, MPI_ERRORS_RETURN);
  }
  OwnCommunicator(const OwnCommunicator&) = delete;
  OwnCommunicator& operator=(const OwnCommunicator&) = delete;
  ~OwnCommunicator() {
    if (handle_ != MPI_COMM_NULL && is_mpi_running()) MPI_Comm_free(&handle_);
  }

  MPI_Comm get() const { return handle_; }
  void abandon() { handle_ = MPI_COMM_NULL; }

 private:
  MPI_Comm handle_ = MPI_COMM_NULL;
};

}  // namespace reelgrad::detail
