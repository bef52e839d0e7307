// The library and a host that share one OpenBLAS. CTest runs this on each of its builds that is at hand.

#include <cblas.h>
#include <dlfcn.h>
#include <reelgrad/reelgrad.h>

#include <atomic>
#include <cstdlib>
#include <latch>
#include <mutex>
#include <thread>

#include "ops/src/dense/kernels/openblas.h"
#include "tests/support/testing.h"

using namespace rg::testing;

TEST_CASE("the build of OpenBLAS that the test was started for is loaded") {
  const char* build = std::getenv("REELGRAD_TEST_BLAS");
  CHECK(rg::blas_info().find(build != nullptr ? build : "OpenBLAS") != std::string::npos);
}

TEST_CASE("the host's own products and ours are right when they run at the same time") {
  constexpr int side = 400, rounds = 60;
  rg::manual_seed(0);
  // Small whole numbers, whose sums are exact in any order.
  const rg::Tensor a = rg::randint(-4, 5, {side, side}, {.dtype = rg::float32});
  const std::vector<float> values = a.to_vector<float>(), expected = rg::matmul(a, a).to_vector<float>();
  // The serial build is not thread-safe, so there the host takes turns with us, as the manual says.
  std::mutex turn;
  const auto take_turn = [&] {
    return openblas_get_parallel() == OPENBLAS_SEQUENTIAL ? std::unique_lock(turn)
                                                          : std::unique_lock<std::mutex>();
  };
  std::atomic<bool> done = false;
  std::atomic<int> our_wrong = 0;
  openblas_set_num_threads(2);
  std::thread guest([&] {
    do {
      const auto lock = take_turn();
      our_wrong += rg::matmul(a, a).to_vector<float>() != expected;
    } while (std::this_thread::sleep_for(std::chrono::microseconds(100)), !done);
  });
  int host_wrong = 0;
  for (int round = 0; round < rounds; ++round) {
    const auto lock = take_turn();
    std::vector<float> product(values.size());
    cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, side, side, side, 1, values.data(), side,
                values.data(), side, 0, product.data(), side);
    host_wrong += product != expected;
  }
  done = true;
  guest.join();
  CHECK(host_wrong == 0);
  CHECK(our_wrong == 0);
  if (openblas_get_parallel() == OPENBLAS_OPENMP) {
    rg::matmul(a, a);
    CHECK(openblas_get_num_threads() == 2);
    CHECK(reinterpret_cast<int (*)()>(dlsym(RTLD_DEFAULT, "omp_get_max_threads"))() == 2);
  }
}

TEST_CASE("the host's thread count is back once the last of our products has ended") {
  if (openblas_get_parallel() != OPENBLAS_THREAD) return;
  const rg::Tensor a = rg::ones({300, 300});
  for (const int count : {2, 1, 3}) {
    openblas_set_num_threads(count);
    {
      const rg::kernels::BlasCall running;
      CHECK(openblas_get_num_threads() == 1);
    }
    CHECK(openblas_get_num_threads() == count);
    rg::matmul(a, a);
    CHECK(openblas_get_num_threads() == count);
  }
}

TEST_CASE("more threads than OpenBLAS has buffers wait their turn") {
  constexpr int callers = 150, side = 160;
  const rg::Tensor a = rg::ones({side, side});
  std::latch start(callers);
  std::atomic<int> inside = 0, most_inside = 0, right = 0;
  std::vector<std::thread> threads(callers);
  for (std::thread& thread : threads) {
    thread = std::thread([&] {
      start.arrive_and_wait();
      {
        const rg::kernels::BlasCall call;
        const int now = ++inside;
        for (int most = most_inside; most < now && !most_inside.compare_exchange_weak(most, now);) continue;
        std::this_thread::sleep_for(std::chrono::milliseconds(3));
        --inside;
      }
      right += rg::sum(rg::matmul(a, a)).item() == side * side * side;
    });
  }
  for (std::thread& thread : threads) thread.join();
  CHECK(right == callers);
  const std::string config = openblas_get_config();
  const std::size_t limit = config.rfind("MAX_THREADS=");
  CHECK(most_inside <= (limit == std::string::npos ? 1 : std::max(34, std::stoi(config.substr(limit + 12)))));
}

TEST_CASE("the host's thread count changes no bits, and is there again afterwards") {
  const rg::Tensor x = rg::randn({200, 200}), expected = rg::matmul(x, x);
  openblas_set_num_threads(2);
  CHECK(same_bits(rg::matmul(x, x), expected));
  if (openblas_get_parallel() == OPENBLAS_OPENMP) {
    CHECK(reinterpret_cast<int (*)()>(dlsym(RTLD_DEFAULT, "omp_get_max_threads"))() == 2);
  } else {
    CHECK(openblas_get_num_threads() == (openblas_get_parallel() == OPENBLAS_THREAD ? 2 : 1));
  }
}
