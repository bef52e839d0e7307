#pragma once

// Link reelgrad::mpi for these. The host starts MPI, with MPI_THREAD_FUNNELED or more, and ends it.

#include <mpi.h>
#include <reelgrad/distributed/data_parallel.h>

namespace reelgrad::distributed {

/// The processes of a communicator, all of which call this. It works on duplicates, so its messages never
/// meet the host's, and it calls MPI only on the thread that calls it.
std::shared_ptr<ProcessGroup> mpi_group(MPI_Comm communicator);

/// This process's part of its host's cores, at least 1, for `set_num_threads`. All processes call it, before
/// any op. If mpirun's default binding has left cores unused, it lifts that binding.
int share_cores(MPI_Comm communicator);

}  // namespace reelgrad::distributed
