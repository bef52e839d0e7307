#include "core/src/fork_safe_mutex.h"

#include <pthread.h>
#include <reelgrad/core/runtime.h>

#include <atomic>
#include <thread>

namespace reelgrad::detail {
namespace {

std::atomic<int> holding_threads = 0, waiting_forks = 0;
thread_local int locks_held = 0;

void wait_for_holders() {
  ++waiting_forks;
  while (holding_threads > (locks_held > 0 ? 1 : 0)) std::this_thread::yield();
}

void join_holders() {
  [[maybe_unused]] static const int registered = [] {
    memory_stats();  // holders allocate, so the allocator's own handler has to come first, and so run later
    return pthread_atfork(
        wait_for_holders, [] { --waiting_forks; },
        [] { waiting_forks = 0, holding_threads = locks_held > 0 ? 1 : 0; });
  }();
  for (++holding_threads; waiting_forks > 0; ++holding_threads) {
    --holding_threads;
    while (waiting_forks > 0) std::this_thread::yield();
  }
}

}  // namespace

void ForkSafeMutex::lock() {
  if (locks_held == 0) join_holders();
  ++locks_held;
  mutex_.lock();
}

void ForkSafeMutex::unlock() {
  mutex_.unlock();
  if (--locks_held == 0) --holding_threads;
}

}  // namespace reelgrad::detail
