// The library as a guest of a host that is busy, short of memory or particular about its settings.

#include <dlfcn.h>
#include <oneapi/tbb/parallel_for.h>
#include <oneapi/tbb/task_arena.h>
#include <reelgrad/reelgrad.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cfenv>
#include <fstream>
#include <thread>

#include "tests/embedding/support/failing_new.h"
#include "tests/support/files.h"
#include "tests/support/testing.h"

using namespace rg::testing;

/// AddressSanitizer would otherwise end the program at a request that cannot be met.
extern "C" const char* __asan_default_options() { return "allocator_may_return_null=1"; }

namespace {

/// The weights after a step on images of `side` pixels. From 12 on, its layers are split over threads.
rg::Tensor trained_weights(std::uint64_t seed, std::int64_t side = 12) {
  rg::manual_seed(seed);
  const rg::nn::Sequential model = rg::nn::make_model(
      "Conv2d(16, 3, padding=1), BatchNorm2d(), ReLU(), MaxPool2d(2), Flatten(), Dropout(), Linear(128), "
      "ReLU(), Linear(4)",
      {3, side, side}, 4);
  rg::optim::Adam adam(model.parameters());
  rg::cross_entropy(model(rg::randn({16, 3, side, side})), rg::randint(0, 4, {16})).backward();
  adam.step();
  std::vector<rg::Tensor> weights;
  for (const rg::Tensor& parameter : model.parameters()) weights.push_back(parameter.detach().flatten());
  return rg::cat(weights);
}

bool holds_in_child(const std::function<bool()>& claim) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(120);  // a hang fails the test
    try {
      _exit(claim() ? 0 : 1);
    } catch (...) {
      _exit(2);
    }
  }
  int status = -1;
  waitpid(child, &status, 0);
  return status == 0;
}

}  // namespace

TEST_CASE("the host's TBB tasks can each train a model, and keep their arena") {
  std::vector<rg::Tensor> results(6);
  std::atomic<int> in_their_arena = 0;
  tbb::task_arena(3).execute([&] {
    tbb::parallel_for(0, 6, [&](int i) {
      results[i] = trained_weights(i);
      in_their_arena += tbb::this_task_arena::max_concurrency() == 3;
    });
  });
  CHECK(in_their_arena == 6);
  for (int i = 0; i < 6; ++i) CHECK(same_bits(results[i], trained_weights(i)));
}

TEST_CASE("the host may change the thread count while another thread trains") {
  const rg::Tensor expected = trained_weights(0);
  const int threads = rg::get_num_threads();
  std::atomic<bool> done = false;
  std::thread changer([&] {
    for (int i = 0; !done; ++i) {
      rg::set_num_threads(1 + i % 4);
      std::this_thread::sleep_for(std::chrono::microseconds(200));
    }
  });
  for (int i = 0; i < 10; ++i) CHECK(same_bits(trained_weights(0), expected));
  done = true;
  changer.join();
  rg::set_num_threads(threads);
}

// The sanitizer's own allocator does not survive such a fork, nor a limit on the address space.
#ifndef REELGRAD_EXACT_ALLOCATIONS

TEST_CASE("a child that is forked while other threads compute and log works, on one thread") {
  const rg::Tensor expected = trained_weights(0);
  rg::set_log_sink(
      [](rg::LogLevel, std::string_view) { std::this_thread::sleep_for(std::chrono::microseconds(200)); });
  rg::set_log_level(rg::LogLevel::debug);
  std::atomic<bool> done = false;
  std::thread trainer([&] {
    while (!done) std::thread([] { trained_weights(1); }).join();  // a new thread logs its kernels again
  });
  std::thread multiplier([&] {
    for (const rg::Tensor matrix = rg::ones({128, 128}); !done;) rg::matmul(matrix, matrix);
  });
  for (int i = 0; i < 15; ++i) {
    CHECK(holds_in_child([&] {
      rg::set_log_sink([](rg::LogLevel, std::string_view) {});
      return same_bits(trained_weights(0), expected) && rg::get_num_threads() == 1;
    }));
  }
  done = true;
  trainer.join();
  multiplier.join();
  rg::set_log_level(rg::LogLevel::off);
  rg::set_log_sink({});
}

TEST_CASE("wherever a step meets a limit on the process's memory, it throws, and works once there is more") {
  CHECK(holds_in_child([] {
    const rg::Tensor expected = trained_weights(0, 32);
    rg::set_cache_limit(0);
    const std::int64_t held = rg::memory_stats().allocated_bytes;
    rlimit limit = {};
    getrlimit(RLIMIT_AS, &limit);
    std::ifstream("/proc/self/statm") >> limit.rlim_cur;
    limit.rlim_cur *= getpagesize();
    for (int failures = 0;; ++failures) {
      limit.rlim_cur += 256 << 10;
      setrlimit(RLIMIT_AS, &limit);
      try {
        const rg::Tensor result = trained_weights(0, 32);
        limit.rlim_cur = limit.rlim_max;
        setrlimit(RLIMIT_AS, &limit);
        return same_bits(result, expected) && failures > 10;
      } catch (const rg::OutOfMemoryError&) {
      } catch (const std::bad_alloc&) {
      }
      if (rg::memory_stats().allocated_bytes != held) return false;
    }
  }));
}

#endif

TEST_CASE("running out of memory in an op or in a backward pass leaves the library usable") {
  const rg::Tensor expected = trained_weights(0);
  constexpr std::int64_t huge = std::int64_t{1} << 56;
  const rg::Tensor x = rg::ones({1}, {.requires_grad = true});
  CHECK_THROWS_AS(rg::exp(x.expand({huge})), rg::OutOfMemoryError);
  const rg::Tensor first = x.expand({huge}).select(0, 0);  // whose gradient is as large as its input
  CHECK_THROWS_AS(first.backward(), rg::OutOfMemoryError);
  CHECK(rg::is_grad_enabled());
  CHECK(!x.grad().defined());
  (x * 3).backward();
  CHECK(x.grad().item() == 3);
  CHECK(same_bits(trained_weights(0), expected));
}

TEST_CASE("each failure of operator new in a step reaches the host as std::bad_alloc, and leaks no tensor") {
  const int threads = rg::get_num_threads();
  rg::set_num_threads(1);  // or the scratch of a helper would count as a leak
  const rg::Tensor expected = trained_weights(0, 2);
  const std::int64_t held = rg::memory_stats().allocated_bytes;
  long failures = 0;
  for (bool failed = true; failed; failures += failed) {
    try {
      with_new_failing_from(failures, [] { trained_weights(0, 2); });
      failed = false;
    } catch (const std::bad_alloc&) {
      REQUIRE(rg::is_grad_enabled());
    }
  }
  CHECK(failures > 100);
  CHECK(rg::memory_stats().allocated_bytes == held);
  rg::set_num_threads(threads);
  CHECK(same_bits(trained_weights(0, 2), expected));
}

TEST_CASE("a log sink that throws fails no op, and nothing is printed") {
  const TempFolder folder;
  const rg::Tensor expected = trained_weights(0);
  CHECK(holds_in_child([&] {
    if (std::freopen((folder / "errors").c_str(), "w", stderr) == nullptr) return false;
    int calls = 0;
    rg::set_log_sink(
        [&](rg::LogLevel, std::string_view) { throw std::runtime_error(std::to_string(++calls)); });
    rg::set_log_level(rg::LogLevel::debug);
    trained_weights(0, 10);
    return std::fflush(stderr) == 0 && calls > 0;
  }));
  CHECK(read_file(folder / "errors").empty());
}

#if defined(__GLIBC__) && defined(__x86_64__)
TEST_CASE("a host that traps floating-point exceptions can train, and keeps its traps") {
  const rg::Tensor expected = trained_weights(0);
  CHECK(holds_in_child([&] {
    constexpr int traps = FE_INVALID | FE_DIVBYZERO | FE_OVERFLOW;
    std::feclearexcept(FE_ALL_EXCEPT);
    feenableexcept(traps);
    rg::log(rg::zeros({4})) / 0;
    const rg::Tensor result = trained_weights(0);
    return fedisableexcept(traps) == traps && std::fetestexcept(traps) == 0 && same_bits(result, expected);
  }));
}
#endif
