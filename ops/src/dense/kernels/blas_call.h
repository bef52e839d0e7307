#pragma once

#include <cblas.h>
#include <dlfcn.h>
#include <pthread.h>

#include <atomic>
#include <mutex>
#include <thread>

namespace reelgrad::kernels {

/// OpenBLAS's own function `name`. The `linked` one is another library's if the host loaded that first, as
/// PyTorch does MKL, and would then run on threads of its own and give other bits.
template <class Function>
Function* from_openblas(Function* linked, const char* name) {
  Dl_info library = {};
  if (dladdr(reinterpret_cast<void*>(&openblas_get_config), &library) == 0) return linked;
  void* handle = dlopen(library.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
  if (handle == nullptr) return linked;  // it is part of the program
  void* own = dlsym(handle, name);
  dlclose(handle);
  return own != nullptr ? reinterpret_cast<Function*>(own) : linked;
}

/// While it lives, the calling thread's calls of OpenBLAS are safe and single-threaded. Which build of
/// OpenBLAS is loaded can change after linking, so it is asked for at run time.
class BlasCall {
 public:
  BlasCall() {
    static const int build = prepare();
    lock_ = std::unique_lock(mutex_);
    if (get_openmp_threads_ != nullptr) host_threads_ = get_openmp_threads_();
    // The OpenMP build has a count for each calling thread, and the pthread build one that the host may
    // change.
    if (build == OPENBLAS_OPENMP || openblas_get_num_threads() != 1) openblas_set_num_threads(1);
    ++running_;
    if (build != OPENBLAS_SEQUENTIAL) lock_.unlock();  // whose buffers have no lock of their own
  }
  ~BlasCall() {
    if (set_openmp_threads_ != nullptr) set_openmp_threads_(host_threads_);
    --running_;
  }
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
    const int build = openblas_get_parallel();
    if (build == OPENBLAS_OPENMP) {  // its count is also that of the host's own parallel regions
      get_openmp_threads_ = reinterpret_cast<int (*)()>(dlsym(RTLD_DEFAULT, "omp_get_max_threads"));
      set_openmp_threads_ = reinterpret_cast<void (*)(int)>(dlsym(RTLD_DEFAULT, "omp_set_num_threads"));
    }
    return build;
  }

  static inline std::mutex mutex_;
  static inline std::atomic<int> running_ = 0;
  static inline int (*get_openmp_threads_)() = nullptr;
  static inline void (*set_openmp_threads_)(int) = nullptr;
  std::unique_lock<std::mutex> lock_;
  int host_threads_ = 1;
};

}  // namespace reelgrad::kernels
