#pragma once

// Link reelgrad::mpi for these. The host starts MPI, with MPI_THREAD_FUNNELED or more, and ends it.

#include <mpi.h>
#include <reelgrad/distributed/data_parallel.h>

#include <functional>
#include <memory>
#include <string>

namespace reelgrad::distributed {

/// The processes of a communicator, all of which call this. It works on duplicates, so its messages never
/// meet the host's, and it calls MPI only on the thread that calls it.
std::shared_ptr<ProcessGroup> mpi_group(MPI_Comm communicator);

/// This process's part of its host's cores, at least 1, for `set_num_threads`. All processes call it, before
/// any op. If mpirun's default binding has left cores unused, it lifts that binding.
int share_cores(MPI_Comm communicator);

struct HeartbeatOptions {
  /// The seconds of silence after which a process counts as lost.
  double timeout = 60;
  /// While this says that the program has been told to stop, the timeout is at most 5 seconds.
  std::function<bool()> is_stopping = {};
  /// Is told the cause, and should end the process, whose MPI calls will never return. If left out, the cause
  /// goes to standard error, and the status is 1.
  std::function<void(const std::string& cause)> on_lost = {};
};

/// While it lives, a thread tells the other processes that this one does, however busy it is, and calls the
/// options' functions. All processes make one, and destroy it before MPI ends. It needs MPI_THREAD_MULTIPLE.
class Heartbeat {
 public:
  explicit Heartbeat(MPI_Comm communicator, HeartbeatOptions options = {});
  Heartbeat(const Heartbeat&) = delete;
  Heartbeat& operator=(const Heartbeat&) = delete;
  /// Waits for the others to destroy theirs. If an exception destroys it, they take this process for lost.
  ~Heartbeat();

 private:
  class Thread;
  std::unique_ptr<Thread> thread_;
};

}  // namespace reelgrad::distributed
