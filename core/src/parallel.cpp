// A training step is hundreds of loops that last from microseconds to milliseconds, and TBB lets a worker
// fall asleep between two of them. So helpers are tasks in our own arena that linger: each serves every
// loop that is posted until none has come for a while. The caller works too, and never waits for a helper
// to arrive, so a loop also finishes when the host has limited TBB or keeps its workers busy.

#include "core/src/parallel.h"

#include <dlfcn.h>
#include <oneapi/tbb/global_control.h>
#include <oneapi/tbb/task_arena.h>
#include <pthread.h>
#include <reelgrad/core/runtime.h>

#include <array>
#include <atomic>
#include <chrono>
#include <exception>
#include <memory>
#include <mutex>
#include <thread>

#include "core/src/check.h"
#include "core/src/denormals.h"
#include "core/src/op_timer.h"
#include "core/src/page_heap.h"
#include "core/src/threads.h"

namespace reelgrad {
namespace detail {
namespace {

constexpr auto linger_time = std::chrono::microseconds(1000);

thread_local bool inside_task = false;
struct InsideTask {
  InsideTask() { inside_task = true; }
  ~InsideTask() { inside_task = false; }
};

thread_local const ThreadPool* host_pool = nullptr;

// TBB does not survive a fork, so a child of a process that has used it computes on one thread.
std::atomic<bool> forked = false;

/// One round of a busy wait. Every so often it offers the core to others, and returns true.
bool relax(unsigned& round) {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
  if (++round % 128 != 0) return false;
  std::this_thread::yield();
  return true;
}

/// Helpers run our code after a call has returned, so the library or plug-in that holds it must outlast a
/// `dlclose`.
void stay_loaded() {
  Dl_info object;
  if (dladdr(&forked, &object) == 0) return;
  // It fails for the main program, which stays anyway. That error is not for the host to find.
  if (dlopen(object.dli_fname, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE) == nullptr) dlerror();
}

/// One parallel loop. Each thread starts on its own share, so it meets the data that it wrote in the
/// loop before, and then takes what is left of the others.
class Loop {
 public:
  Loop(int64_t count, int threads, const void* body, void (*call)(const void*, int64_t))
      : threads_(threads),
        share_count_(std::min<int64_t>({count, threads, max_shares})),
        body_(body),
        call_(call) {
    for (int64_t i = 0; i < share_count_; ++i) {
      const Range range = even_part(count, share_count_, i);
      shares_[i] = {range.begin, range.end};
    }
  }

  void work(int64_t seat) noexcept {
    if (seat >= threads_) return;
    const InsideTask inside;
    try {
      for (int64_t i = 0; i < share_count_; ++i) {
        Share& share = shares_[(seat + i) % share_count_];
        for (int64_t task = share.claim(); task < share.end && !failed_; task = share.claim())
          call_(body_, task);
      }
    } catch (...) {
      if (!failed_.exchange(true)) error_ = std::current_exception();
    }
  }

  void rethrow_error() const {
    if (error_) std::rethrow_exception(error_);
  }

 private:
  struct alignas(64) Share {
    int64_t next;
    int64_t end;
    int64_t claim() { return __atomic_fetch_add(&next, 1, __ATOMIC_RELAXED); }
  };

  std::array<Share, max_shares> shares_;
  int64_t threads_;
  int64_t share_count_;
  const void* body_;
  void (*call_)(const void*, int64_t);
  std::atomic<bool> failed_ = false;
  std::exception_ptr error_;
};

/// Where a host thread posts its loop for the helpers.
struct alignas(64) Post {
  std::atomic<bool> taken = false;
  std::atomic<Loop*> loop = nullptr;
  std::atomic<std::uint64_t> serial = 0;
  std::atomic<int> visitors = 0;
};

class Team {
 public:
  static Team& instance() {
    static Team* const team = new Team;  // never destroyed: helpers may linger past the end of main
    return *team;
  }

  int size() const { return size_; }

  void resize(int threads) {
    if (!forked) size_ = threads;
  }

  /// The size, within the host's limit on TBB. `enqueue` itself would start a worker despite a limit of one.
  int allowed_size() const {
    const std::size_t limit = tbb::global_control::active_value(tbb::global_control::max_allowed_parallelism);
    return static_cast<int>(std::min<std::size_t>(size_, limit));
  }

  void run(Loop& loop, int threads) {
    auto* post = std::find_if(posts_.begin(), posts_.end(), [](Post& p) { return !p.taken.exchange(true); });
    if (post == posts_.end()) return loop.work(0);
    post->loop = &loop;
    ++post->serial;
    recruit(threads);
    loop.work(0);
    post->loop = nullptr;
    for (unsigned round = 0; post->visitors > 0;) relax(round);
    post->taken = false;
  }

 private:
  static constexpr std::size_t post_count = 8;  // further host threads compute alone

  Team() : size_(default_thread_count()) {
    stay_loaded();
    pthread_atfork(nullptr, nullptr, [] { forked = true; });
  }

  /// TBB ends the process if one worker fails to start another, so none is asked for without memory for it.
  int affordable(int threads) {
    constexpr int64_t stack_and_malloc_arena = 72 << 20;
    while (threads > most_started_ && !has_room_for((threads - most_started_) * stack_and_malloc_arena))
      threads = (threads + most_started_) / 2;
    most_started_ = std::max(most_started_, threads);
    return threads;
  }

  void recruit(int threads) noexcept {
    if (wanted_ == threads && helpers_ >= threads - 1) return;
    const std::scoped_lock lock(arena_mutex_);
    wanted_ = threads;
    threads = affordable(threads);
    try {
      if (threads > 1 && arena_slots_ != threads) arena_ = std::make_unique<tbb::task_arena>(threads, 1);
      if (threads > 1) arena_slots_ = threads;
      // The task carries no data, so all that threads share passes through our own atomics.
      for (int missing = threads - 1 - helpers_; missing > 0; --missing) {
        arena_->enqueue([] { instance().help(); });
        ++helpers_;
      }
    } catch (const std::bad_alloc&) {
      return;  // the caller does the work itself
    } catch (const std::exception&) {
      ++helpers_;  // no worker could start, but the task is queued
    }
  }

  void help() {
    int seat = 1;
    while (seat < max_threads && seats_[seat].exchange(true)) ++seat;
    if (seat < max_threads) {
      serve(seat);
      seats_[seat] = false;
    }
    --helpers_;
  }

  void serve(int seat) {
    const FlushDenormals flush;
    std::array<std::uint64_t, post_count> served{};
    auto idle_since = std::chrono::steady_clock::now();
    for (unsigned round = 0; seat < wanted_;) {
      for (std::size_t i = 0; i < post_count; ++i) {
        Post& post = posts_[i];
        const std::uint64_t serial = post.serial;
        if (serial == served[i]) continue;
        served[i] = serial;
        ++post.visitors;  // from here on the owner waits before it destroys its loop
        if (Loop* loop = post.loop) loop->work(seat);
        --post.visitors;
        idle_since = std::chrono::steady_clock::now();
      }
      if (relax(round) && std::chrono::steady_clock::now() - idle_since > linger_time) break;
    }
  }

  std::atomic<int> size_;
  std::atomic<int> wanted_ = 1;   // the threads of the latest loop
  std::atomic<int> helpers_ = 0;  // at work, or on their way
  std::array<std::atomic<bool>, max_threads> seats_{};
  std::array<Post, post_count> posts_;
  std::mutex arena_mutex_;
  std::unique_ptr<tbb::task_arena> arena_;
  int arena_slots_ = 0;
  int most_started_ = 1;
};

}  // namespace

void run_tasks(int64_t count, const void* body, void (*call)(const void*, int64_t)) {
  const FlushDenormals flush;
  const bool shared = count > 1 && !inside_task && get_num_threads() > 1;
  if (shared && OpTimer::imagined_threads() > 0) {
    const InsideTask inside;
    return OpTimer::replay(count, body, call);
  }
  int threads = 1;
  if (shared) threads = host_pool != nullptr ? host_pool->size : Team::instance().allowed_size();
  if (threads == 1) {
    for (int64_t task = 0; task < count; ++task) call(body, task);
    return;
  }
  Loop loop(count, threads, body, call);
  if (host_pool != nullptr) {
    host_pool->run([&loop](int thread) {
      const FlushDenormals flush_there;
      loop.work(thread);
    });
  } else {
    Team::instance().run(loop, threads);
  }
  loop.rethrow_error();
}

}  // namespace detail

void set_num_threads(int count) {
  detail::check_thread_count("set_num_threads", count);
  detail::Team::instance().resize(count);
}

int get_num_threads() {
  if (const int imagined = detail::OpTimer::imagined_threads()) return imagined;
  if (detail::host_pool != nullptr) return detail::host_pool->size;
  return detail::forked ? 1 : detail::Team::instance().size();
}

ThreadPoolGuard::ThreadPoolGuard(ThreadPool pool) : pool_(std::move(pool)), previous_(detail::host_pool) {
  detail::check_thread_count("ThreadPoolGuard", pool_.size);
  detail::check(pool_.run != nullptr, "ThreadPoolGuard: the pool has no function");
  detail::host_pool = &pool_;
}

ThreadPoolGuard::~ThreadPoolGuard() { detail::host_pool = previous_; }

}  // namespace reelgrad
