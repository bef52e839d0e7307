// Starts and ends MPI around a command.

#include <fmt/core.h>

#include "commands.h"

#ifdef REELGRAD_HAS_MPI

#include <reelgrad/core/runtime.h>
#include <reelgrad/distributed/mpi.h>

#include <chrono>
#include <cstdlib>
#include <iostream>
#include <thread>

namespace reelgrad::cli {
namespace {

/// Discards standard output and standard error while it lives.
class Silence final : std::streambuf {
 public:
  Silence() : out_(std::cout.rdbuf(this)), error_(std::cerr.rdbuf(this)) {}
  Silence(const Silence&) = delete;
  Silence& operator=(const Silence&) = delete;
  ~Silence() override {
    std::cout.rdbuf(out_);
    std::cerr.rdbuf(error_);
  }

 private:
  int overflow(int) override { return 0; }

  std::streambuf* out_;
  std::streambuf* error_;
};

/// For a rank that has failed: whether all the others do too within a moment, rather than wait for it.
bool all_ranks_fail(MPI_Comm failures) {
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Ibarrier(failures, &request);
  int all = 0;
  for (int wait = 0; wait < 200 && all == 0; ++wait) {
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
    MPI_Test(&request, &all, MPI_STATUS_IGNORE);
  }
  return all != 0;
}

std::string host_name() {
  char name[MPI_MAX_PROCESSOR_NAME] = {};
  int length = 0;
  MPI_Get_processor_name(name, &length);
  return name;
}

}  // namespace

int run_distributed(int threads, const DistributedCommand& command) {
  int thread_support = 0, rank = 0, status = 1;
  MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &thread_support);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm failures = MPI_COMM_NULL;
  MPI_Comm_dup(MPI_COMM_WORLD, &failures);
  try {
    std::optional<Silence> silence;
    if (rank != 0) silence.emplace();
    const int cores = distributed::share_cores(MPI_COMM_WORLD);
    const char* setting = std::getenv("REELGRAD_NUM_THREADS");
    if (threads > 0 || setting == nullptr || *setting == '\0') set_num_threads(threads > 0 ? threads : cores);
    status = command(distributed::mpi_group(MPI_COMM_WORLD));
  } catch (const std::exception& error) {
    if (!all_ranks_fail(failures)) {
      warn(fmt::format("error on rank {} ({}): {}", rank, host_name(), error.what()));
      MPI_Abort(MPI_COMM_WORLD, 1);
    }
    if (rank == 0) warn(fmt::format("error: {}", error.what()));
  }
  // mpirun kills the rest once a rank returns a failure, so none returns before rank 0 has had its say.
  std::cout.flush();
  MPI_Allreduce(MPI_IN_PLACE, &status, 1, MPI_INT, MPI_MAX, MPI_COMM_WORLD);
  MPI_Finalize();
  return status;
}

}  // namespace reelgrad::cli

#else

int reelgrad::cli::run_distributed(int, const DistributedCommand&) {
  throw ArgumentError(
      "--distributed needs MPI, and this reelgrad was built without it. Install Open MPI (libopenmpi-dev and "
      "openmpi-bin on Debian), and build again with REELGRAD_WITH_MPI on");
}

#endif
