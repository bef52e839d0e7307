// The reelgrad program under a limit on its memory, as batch systems set one.

#include "tests/cli/workspace.h"

// A sanitizer itself does not start under such a limit.
#ifndef REELGRAD_EXACT_ALLOCATIONS

namespace reelgrad::testing {
namespace {

TEST_CASE("under any limit on memory, a run finishes or reports the lack of it") {
  const Workspace here;
  for (const std::string limit : {"-v", "-d"}) {
    int finished = 0, refused = 0;
    for (int mebibytes = 100; mebibytes < 1000; mebibytes += mebibytes / (limit == "-v" ? 7 : 2)) {
      const Outcome outcome = here.run_shell(
          "ulimit " + limit + " " + std::to_string(mebibytes << 10) + " && exec timeout -s KILL 60 '" +
              REELGRAD_PROGRAM "' train --data photos --model convnet --max-steps 1 --out run --overwrite",
          "", {});
      INFO(limit, " ", mebibytes, " MiB");
      if (outcome.status != 0) outcome.check(1, {"out of memory"});
      ++(outcome.status == 0 ? finished : refused);
    }
    CHECK(finished > 0);
    CHECK(refused > 0);
  }
}

}  // namespace
}  // namespace reelgrad::testing

#else

TEST_CASE("the program starts without a limit on its memory") {
  reelgrad::testing::Workspace().run("--help").check(0, {"train"});
}

#endif
