// Starts and ends MPI around a command.

#include <fmt/format.h>

#include <cerrno>
#include <cstdlib>

#include "commands.h"

void reelgrad::cli::check_not_one_of_ranks() {
  const auto setting = [](const char* name) {
    const char* text = std::getenv(name);
    return std::string_view(text != nullptr ? text : "");
  };
  const std::string_view ranks = setting("OMPI_COMM_WORLD_SIZE");
  if (ranks.empty() || ranks == "1") return;
  const std::string problem =
      fmt::format("mpirun started {} ranks, but without --distributed each trains alone", ranks);
  // Only a script, or a command for each rank, can give them folders of their own.
  if (setting("OMPI_NUM_APP_CTX") == "1" &&
      std::filesystem::path(setting("OMPI_COMMAND")).filename() == program_invocation_short_name) {
    throw ArgumentError(problem + ", into the same --out; add --distributed");
  }
  if (setting("OMPI_COMM_WORLD_RANK") == "0") warn(problem + ", and needs an --out of its own");
}

#ifdef REELGRAD_HAS_MPI

#include <reelgrad/core/runtime.h>
#include <reelgrad/distributed/mpi.h>

#include <array>
#include <chrono>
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

/// Ranks that resume exchange their earlier settings first, before training compares all the others.
void check_all_or_none_resume(bool resume) {
  std::array counts = {resume ? 1 : 0, 1};
  MPI_Allreduce(MPI_IN_PLACE, counts.data(), 2, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
  if (counts[0] != 0 && counts[0] != counts[1])
    throw ArgumentError(
        fmt::format("only {} of {} ranks have --resume; give it to all or none", counts[0], counts[1]));
}

/// On any rank, as the one that prints may be the one that is lost. MPI_Abort could wait for the lost link.
[[noreturn]] void end_for_lost_rank(const std::string& cause) {
  fmt::print(stderr,
             "error: {}. --resume continues from the last checkpoint, and --rank-timeout sets the wait\n",
             cause);
  std::_Exit(received_stop_signal() != 0 ? 128 + received_stop_signal() : 1);
}

std::string host_name() {
  char name[MPI_MAX_PROCESSOR_NAME] = {};
  int length = 0;
  MPI_Get_processor_name(name, &length);
  return name;
}

}  // namespace

int run_distributed(int threads, bool resume, double rank_timeout, const DistributedCommand& command) {
  int thread_support = 0, rank = 0, status = 1;
  MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &thread_support);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm failures = MPI_COMM_NULL;
  MPI_Comm_dup(MPI_COMM_WORLD, &failures);
  std::optional<distributed::Heartbeat> heartbeat;
  try {
    heartbeat.emplace(MPI_COMM_WORLD,
                      distributed::HeartbeatOptions{.timeout = rank_timeout,
                                                    .is_stopping = [] { return received_stop_signal() != 0; },
                                                    .on_lost = end_for_lost_rank});
    std::optional<Silence> silence;
    if (rank != 0) silence.emplace();
    check_all_or_none_resume(resume);
    const int cores = distributed::share_cores(MPI_COMM_WORLD);
    set_num_threads(threads > 0 ? threads : num_threads_from_environment().value_or(cores));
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
  heartbeat.reset();
  MPI_Finalize();
  return status;
}

}  // namespace reelgrad::cli

#else

int reelgrad::cli::run_distributed(int, bool, double, const DistributedCommand&) {
  throw ArgumentError(
      "--distributed needs MPI, and this reelgrad was built without it. Install Open MPI (libopenmpi-dev and "
      "openmpi-bin on Debian), and build again with REELGRAD_WITH_MPI on");
}

#endif
