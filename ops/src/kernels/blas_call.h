#pragma once

#include <cblas.h>
#include <pthread.h>

#include <atomic>
#include <mutex>
#include <thread>

namespace reelgrad::kernels {

/// While it lives, the calling thread's calls of OpenBLAS are safe and single-threaded. Which build of
/// OpenBLAS is loaded can change after linking, so it is asked for at run time.
class BlasCall {
 public:
  BlasCall() {
    static const int build = prepare();
    lock_ = std::unique_lock(mutex_);
    // The OpenMP build has a count for each calling thread, and the pthread build one that the host may
    // change.
    if (build == OPENBLAS_OPENMP || openblas_get_num_threads() != 1) openblas_set_num_threads(1);
    ++running_;
    if (build != OPENBLAS_SEQUENTIAL) lock_.unlock();  // whose buffers have no lock of their own
  }
  ~BlasCall() { --running_; }
  BlasCall(const BlasCall&) = delete;
  BlasCall& operator=(const BlasCall&) = delete;

 private:
  /// Makes `fork` wait for running calls, or the child could inherit a lock that one holds inside OpenBLAS.
  static int prepare() {
    const auto drain = [] {
      mutex_.lock();
      while (running_ > 0) std::this_thread::yield();
    };
    const auto resume = [] { mutex_.unlock(); };
    pthread_atfork(drain, resume, resume);
    return openblas_get_parallel();
  }

  static inline std::mutex mutex_;
  static inline std::atomic<int> running_ = 0;
  std::unique_lock<std::mutex> lock_;
};

}  // namespace reelgrad::kernels
