// The reelgrad program under mpirun.

#include <reelgrad/io/safetensors.h>

#include "tests/cli/workspace.h"

namespace reelgrad::testing {
namespace {

const std::string train_on_ranks = "train --distributed --out run ";
const std::string small_run = "--data photos --model lenet --batch-size 8 ";

#ifdef REELGRAD_MPIRUN

/// In `arguments`, $RANK is each rank's number. Each writes its process id to the file pid$RANK.
Outcome run_ranks(const Workspace& here, int ranks, const std::string& arguments,
                  const std::function<void(int)>& after_first_epoch = {}) {
  const auto script =
      here.write("rank.sh", "RANK=$OMPI_COMM_WORLD_RANK; echo $$ >pid$RANK; exec '" REELGRAD_PROGRAM "' " +
                                train_on_ranks + arguments);
  return here.run_shell(
      "exec " REELGRAD_MPIRUN " -n " + std::to_string(ranks) + " sh '" + script.string() + "'", "val loss",
      after_first_epoch);
}

bool appears_once(const Outcome& outcome, std::string_view part) {
  return outcome.output.find(part) != std::string::npos &&
         outcome.output.find(part) == outcome.output.rfind(part);
}

TEST_CASE("a job speaks once, and resumes with its settings on another number of ranks") {
  const Workspace here;
  const Outcome first =
      run_ranks(here, 2, small_run + "--epochs 3 --max-steps 6 --sync-batch-norm --threads 1");
  first.check(0, {"2 ranks of 1 threads"});
  CHECK(appears_once(first, "33 training"));
  CHECK(appears_once(first, "wrote model"));
  run_ranks(here, 3, "--resume").check(0, {"3 ranks of", "resuming", "epoch 3/3"});
  here.run("train --out alone --epochs 3 " + small_run).check(0);
  CHECK(relative_error(load(here / "run/model.safetensors").at("0.weight"),
                       load(here / "alone/model.safetensors").at("0.weight")) < 1e-4);
}

TEST_CASE("a lone rank has the cores of a plain run, although mpirun binds it to one") {
  const Workspace here;
  const std::string plain = here.run("train --out alone --max-steps 1 " + small_run).output;
  const size_t end = plain.find(" threads"), begin = plain.rfind(' ', end - 1);
  const auto lone_rank = [&](const std::string& placement) {
    return here.run_shell(REELGRAD_MPIRUN_BINDING " -n 1 " + placement + " '" REELGRAD_PROGRAM "' " +
                              train_on_ranks + small_run + "--max-steps 1 --overwrite",
                          "", {});
  };
  lone_rank("").check(0, {"of" + plain.substr(begin, end - begin) + " threads"});
  lone_rank("--bind-to hwthread").check(0, {"of 1 thread"});
}

TEST_CASE("a frozen rank ends the job after the timeout, or soon after a signal") {
  const Workspace here;
  const auto signal_rank = [&](const std::string& rank, int signal) {
    kill(std::stoi(read_file(here / ("pid" + rank))), signal);
  };
  run_ranks(here, 2, small_run + "--epochs 100000 --rank-timeout 2", [&](int) {
    signal_rank("0", SIGSTOP);
  }).check(1, {"rank 0 (", "has not answered rank 1", "for 2 s", "--resume"});
  run_ranks(here, 2, "--resume --rank-timeout 1000", [&](int) {
    signal_rank("1", SIGSTOP);
    signal_rank("0", SIGTERM);
  }).check(128 + SIGTERM, {"has not answered rank 0", "for 5 s"});
}

TEST_CASE("a signal to one rank or to mpirun, or a killed rank, ends the job with a whole checkpoint") {
  const Workspace here;
  const auto signal_rank_1 = [&](int signal) {
    return [&here, signal](int) { kill(std::stoi(read_file(here / "pid1")), signal); };
  };
  run_ranks(here, 2, small_run + "--epochs 100000", signal_rank_1(SIGTERM))
      .check(128 + SIGTERM, {"--resume"});
  run_ranks(here, 2, "--resume", [](int mpirun) {
    kill(mpirun, SIGUSR1);
  }).check(128 + SIGUSR1, {"--resume"});
  run_ranks(here, 3, "--resume", signal_rank_1(SIGKILL)).check(128 + SIGKILL, {"rank 1", "signal 9"});
  here.run("train --out run --resume --max-steps 1").check(0, {"resuming"});
}

TEST_CASE("an error on one rank, or ranks that disagree, end the job with one message") {
  const Workspace here;
  const Outcome disagreement = run_ranks(here, 3, small_run + "--seed $((RANK / 2))");
  disagreement.check(1, {"seed: 0 on rank 0, but 1 on rank 2"});
  CHECK(appears_once(disagreement, "reelgrad: error"));
  std::filesystem::rename(here / "photos", here / "photos0");
  run_ranks(here, 2, "--model lenet --data photos$RANK").check(1, {"error on rank 1", "photos1"});
}

TEST_CASE("ranks that differ in --resume, or lack --distributed, hear so before they train") {
  const Workspace here;
  run_ranks(here, 2, small_run + "$([ $RANK = 1 ] && echo --resume)")
      .check(1, {"1 of 2 ranks have --resume"});
  const std::string plain = "'" REELGRAD_PROGRAM "' train --max-steps 1 " + small_run + "--out run";
  here.run_shell(REELGRAD_MPIRUN " -n 2 " + plain, "", {}).check(1, {"2 ranks", "add --distributed"});
  CHECK_FALSE(std::filesystem::exists(here / "run"));
  here.write("farm.sh", plain + "$OMPI_COMM_WORLD_RANK --threads 1");
  here.run_shell(REELGRAD_MPIRUN " -n 2 sh farm.sh", "", {}).check(0, {"each trains alone"});
  CHECK(here.model("run0") == here.model("run1"));
}

#else

TEST_CASE("a program built without MPI says so") {
  Workspace().run(train_on_ranks + small_run).check(1, {"built without it"});
}

#endif

}  // namespace
}  // namespace reelgrad::testing
