#include "core/src/threads.h"

#include <thread>

#include "core/src/op_timer.h"
#include "core/src/parallel.h"
#include "tests/support/files.h"
#include "tests/support/testing.h"

using namespace rg::testing;

namespace {

/// The quota on a machine with these files, or 0 for none.
double quota_with(std::string_view mounts, std::string_view groups,
                  std::initializer_list<std::pair<std::string, std::string_view>> files) {
  const TempFolder root;
  root.write("proc/self/mountinfo",
             "22 1 8:1 / / rw,relatime shared:1 - ext4 /dev/sda1 rw\n" + std::string(mounts));
  root.write("proc/self/cgroup", groups);
  for (const auto& [name, text] : files) root.write("sys/fs/cgroup/" + name, text);
  return rg::detail::cpu_quota(root.path()).value_or(0);
}

}  // namespace

TEST_CASE("the CPU quota of cgroups 2 is the least of the process's group and those above it") {
  const char* mount = "30 22 0:26 / /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate\n";
  CHECK(quota_with(mount, "0::/\n", {{"cpu.max", "150000 100000\n"}}) == 1.5);
  CHECK(quota_with(mount, "0::/\n", {{"cpu.max", "max 100000\n"}}) == 0);
  CHECK(quota_with(mount, "0::/pods/a:b\n",
                   {{"pods/cpu.max", "200000 100000\n"},
                    {"pods/a:b/cpu.max", "200000 50000\n"},
                    {"pods/other/cpu.max", "10000 100000\n"}}) == 2);
  CHECK(quota_with(mount, "0::/pods/a\n", {{"pods/a/cpu.max", "25000 100000\n"}}) == 0.25);
  CHECK(quota_with(mount, "0::/../outside\n", {{"cpu.max", "100000 100000\n"}}) == 0);
}

TEST_CASE("the CPU quota of cgroups 1 is found on a host, and in a container that sees only its own group") {
  const auto quota = [](const std::string& top, const std::string& group, const std::string& folder,
                        std::string_view microseconds) {
    return quota_with("31 22 0:27 / /sys/fs/cgroup/cpuset rw - cgroup cgroup rw,cpuset\n32 22 0:28 " + top +
                          " /sys/fs/cgroup/cpu,cpuacct rw master:9 - cgroup cgroup rw,cpu,cpuacct\n"
                          "33 22 0:29 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw\n",
                      "5:cpuset:/elsewhere\n4:cpu,cpuacct:" + group + "\n0::/\n",
                      {{"cpu,cpuacct/" + folder + "cpu.cfs_quota_us", microseconds},
                       {"cpu,cpuacct/" + folder + "cpu.cfs_period_us", "100000\n"}});
  };
  CHECK(quota("/", "/docker/abc", "docker/abc/", "300000\n") == 3);
  CHECK(quota("/docker/abc", "/docker/abc", "", "300000\n") == 3);
  CHECK(quota("/my\\134x2djob\\0401", "/my\\x2djob 1", "", "300000\n") == 3);
  CHECK(quota("/docker/abc", "/docker/abc", "", "-1\n") == 0);
  CHECK(quota("/docker/abc", "/docker/other", "", "300000\n") == 0);
}

TEST_CASE("a machine without control groups has no quota") {
  CHECK(quota_with("", "", {}) == 0);
  CHECK_FALSE(rg::detail::cpu_quota(TempFolder().path()).has_value());
}

TEST_CASE("a replayed loop ends with its slowest thread, and idle threads take others' tasks") {
  const auto duration = [](const std::vector<double>& tasks, int threads) {
    return rg::detail::loop_duration(tasks, threads);
  };
  CHECK(duration({}, 4) == 0);
  CHECK(duration({1, 2, 3}, 1) == 6);
  CHECK(duration({1, 2, 3}, 16) == 3);
  CHECK(duration(std::vector<double>(17, 1), 16) == 2);
  CHECK(duration({4, 1, 1, 1, 1, 1}, 2) == 5);
}

TEST_CASE("a replay cuts loops for its threads, runs them on the caller, and counts them by op") {
  const int threads = rg::get_num_threads();
  {
    const rg::Profiler profiler(16);
    CHECK(rg::get_num_threads() == 16);
    std::vector<std::thread::id> runners;
    const auto note_runner = [&](std::int64_t) { runners.push_back(std::this_thread::get_id()); };
    for (int call = 0; call < 2; ++call) {
      const rg::detail::OpTimer timer("op", rg::Tensor());
      rg::detail::parallel_for(5, [&](std::int64_t) { rg::detail::parallel_for(3, note_runner); });
    }
    rg::detail::parallel_for(2, note_runner);
    CHECK(std::count(runners.begin(), runners.end(), std::this_thread::get_id()) == 32);
    REQUIRE(profiler.rows().size() == 2);
    const rg::Profiler::Row& row = profiler.rows()[0];
    CHECK(row.loops == 2);
    CHECK(row.tasks == 10);
    CHECK(row.saved_seconds > 0);
    CHECK(row.saved_seconds <= row.seconds);
    CHECK(profiler.rows()[1].op == "loops outside ops");
  }
  check_error([] { const rg::Profiler none(0); }, {"Profiler", "1024"});
  CHECK(rg::get_num_threads() == threads);
}
