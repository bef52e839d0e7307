#include "core/src/parallel.h"

#include <oneapi/tbb/global_control.h>
#include <oneapi/tbb/parallel_for.h>
#include <unistd.h>

#include <atomic>
#include <cfenv>
#include <cstdio>
#include <thread>

#include "tests/support/testing.h"

using namespace rg::testing;
using rg::detail::parallel_for;

namespace {

bool each_task_runs_once(std::int64_t count) {
  std::vector<std::atomic<int>> runs(count);
  parallel_for(count, [&](std::int64_t task) { ++runs[task]; });
  return std::all_of(runs.begin(), runs.end(), [](const std::atomic<int>& n) { return n == 1; });
}

void on_each_thread_count(const std::function<void()>& body) {
  same_on_any_thread_count([&] {
    body();
    return std::vector<rg::Tensor>();
  });
}

}  // namespace

TEST_CASE("a loop runs each task once, also inside another loop") {
  on_each_thread_count([] {
    for (const std::int64_t count : {0, 1, 2, 4, 5, 6, 1000}) CHECK(each_task_runs_once(count));
    std::atomic<int> right = 0;
    parallel_for(7, [&](std::int64_t) { right += each_task_runs_once(9); });
    CHECK(right == 7);
  });
}

TEST_CASE("ranges depend on the grain alone") {
  on_each_thread_count([] {
    std::vector<std::int64_t> ends(3);
    rg::detail::parallel_ranges(25, 10,
                                [&](std::int64_t begin, std::int64_t end) { ends[begin / 10] = end; });
    CHECK(ends == std::vector<std::int64_t>{10, 20, 25});
  });
}

TEST_CASE("a second thread takes part in a loop") {
  const int threads = rg::get_num_threads();
  rg::set_num_threads(2);
  std::atomic<int> inside = 0, met = 0;
  const auto give_up = std::chrono::steady_clock::now() + std::chrono::seconds(20);
  // A helper that is just leaving may miss one loop, so each waits only a little for its partner.
  while (met == 0 && std::chrono::steady_clock::now() < give_up) {
    parallel_for(2, [&](std::int64_t) {
      if (++inside == 2) ++met;
      std::this_thread::sleep_for(std::chrono::milliseconds(5));
      --inside;
    });
  }
  rg::set_num_threads(threads);
  CHECK(met > 0);
  check_error([] { rg::set_num_threads(0); }, {"0", "1024"});
}

TEST_CASE("loops run on a host's pool while its guard lives") {
  int launches = 0;
  const auto run = [&](const std::function<void(int)>& work) {
    ++launches;
    const std::jthread other(work, 2);
    work(0);
  };
  const int before = reelgrad::get_num_threads();
  std::atomic<std::int64_t> total = 0;
  const auto loop = [&] { reelgrad::detail::parallel_for(100, [&](std::int64_t task) { total += task; }); };
  {
    const reelgrad::ThreadPoolGuard guard({3, run});
    CHECK(reelgrad::get_num_threads() == 3);
    loop();
  }
  loop();
  CHECK(launches == 1);
  CHECK(total == 2 * 4950);
  CHECK(reelgrad::get_num_threads() == before);
}

TEST_CASE("an exception in a task reaches the caller, and the next loop works") {
  on_each_thread_count([] {
    for (const std::int64_t bad : {0, 50, 99}) {
      const auto body = [&](std::int64_t task) {
        if (task == bad) throw std::out_of_range("bad task");
      };
      CHECK_THROWS_AS(parallel_for(100, body), std::out_of_range);
      CHECK(each_task_runs_once(100));
    }
  });
}

TEST_CASE("more host threads than there are posts can run loops at once") {
  on_each_thread_count([] {
    std::atomic<int> right = 0;
    std::vector<std::thread> hosts(12);
    for (std::thread& host : hosts) {
      host = std::thread([&] {
        for (int round = 0; round < 20; ++round) right += each_task_runs_once(50);
      });
    }
    for (std::thread& host : hosts) host.join();
    CHECK(right == 12 * 20);
  });
}

TEST_CASE("loops finish inside the host's TBB tasks, and when the host allows no workers") {
  on_each_thread_count([] {
    std::atomic<int> right = 0;
    tbb::parallel_for(0, 16, [&](int) { right += each_task_runs_once(50); });
    CHECK(right == 16);
  });
  const tbb::global_control alone(tbb::global_control::max_allowed_parallelism, 1);
  CHECK(each_task_runs_once(50));
}

TEST_CASE("under the host's limit of one thread no helper works, not even one that still lingers") {
  on_each_thread_count([] {
    CHECK(each_task_runs_once(1000));
    const tbb::global_control alone(tbb::global_control::max_allowed_parallelism, 1);
    std::atomic<int> elsewhere = 0;
    const std::thread::id caller = std::this_thread::get_id();
    parallel_for(30, [&](std::int64_t) {
      elsewhere += std::this_thread::get_id() != caller;
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    });
    CHECK(elsewhere == 0);
  });
}

TEST_CASE("asking for more threads than TBB allows prints nothing") {
  const tbb::global_control few(tbb::global_control::max_allowed_parallelism, 2);
  std::FILE* errors = std::tmpfile();
  REQUIRE(errors != nullptr);
  const int threads = rg::get_num_threads(), real_errors = dup(STDERR_FILENO);
  dup2(fileno(errors), STDERR_FILENO);
  rg::set_num_threads(37);
  const bool right = each_task_runs_once(50);
  rg::set_num_threads(threads);
  dup2(real_errors, STDERR_FILENO);
  close(real_errors);
  CHECK(right);
  CHECK(lseek(fileno(errors), 0, SEEK_END) == 0);
  std::fclose(errors);
}

TEST_CASE("tasks flush denormals and round to nearest, and the caller's flags stay as they were") {
  static volatile float tiny = 1e-42F, one = 1, small = 1e-20F;
  on_each_thread_count([] {
    std::fesetround(FE_UPWARD);
    std::atomic<int> right = 0;
    parallel_for(64, [&](std::int64_t) { right += tiny * one == 0 && one + small == 1; });
    const bool still_upward = one + small > 1, still_denormal = tiny * one > 0;
    std::fesetround(FE_TONEAREST);
    CHECK(right == 64);
    CHECK(still_upward);
    CHECK(still_denormal);
  });
}
