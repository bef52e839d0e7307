// Each call of OpenBLAS borrows a work buffer from one fixed table, which OpenBLAS's own threads draw on too.
// It maps a buffer when that is first borrowed, and if that fails it exits, or retries for ever. When the
// table runs out, it corrupts its memory. So we have buffers mapped at a safe moment, and admit one call for
// each.

#include "ops/src/dense/kernels/openblas.h"

#include <cblas.h>
#include <dlfcn.h>
#include <pthread.h>
#include <reelgrad/core/runtime.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <mutex>
#include <vector>

#include "core/src/check.h"
#include "core/src/page_heap.h"
#include "ops/src/dense/kernels/blas.h"

// Most builds of OpenBLAS export these, but no header declares them.
extern "C" __attribute__((weak)) void* blas_memory_alloc(int);
extern "C" __attribute__((weak)) void blas_memory_free(void*);

namespace reelgrad::kernels {
namespace {

#ifdef __x86_64__
constexpr std::int64_t buffer_mebibytes = 128;
#else
constexpr std::int64_t buffer_mebibytes = 32;
#endif

/// Which build of OpenBLAS is loaded can change after linking, so it is asked for at run time.
struct Openblas {
  const std::string config = openblas_get_config();  // name, version, then build flags
  const int build = openblas_get_parallel();
  int (*const get_openmp_threads)() = openmp<int()>("omp_get_max_threads");
  void (*const set_openmp_threads)(int) = openmp<void(int)>("omp_set_num_threads");
  void* (*const borrow_buffer)(int) = from_openblas(blas_memory_alloc, "blas_memory_alloc");
  void (*const return_buffer)(void*) = from_openblas(blas_memory_free, "blas_memory_free");

  std::mutex mutex;  // held by the call that is next in turn
  std::atomic<int> running = 0;
  int buffers = 0;
  const int most_buffers = count_spare_buffers();

  std::mutex count_mutex;  // for these two, and the pthread build's thread count
  int holders = 0;
  int host_threads = 1;

  static Openblas& instance() {
    static Openblas* const blas = [] {
      auto* made = new Openblas;  // never destroyed, as a host's thread may compute during exit
      // A child could otherwise inherit a lock that a running call holds inside OpenBLAS.
      const auto resume = [] { instance().mutex.unlock(); };
      const auto drain = [] {
        instance().mutex.lock();
        instance().wait_for_fewer_than(1);
      };
      pthread_atfork(drain, resume, resume);
      return made;
    }();
    return *blas;
  }

  template <class Function>
  Function* openmp(const char* name) const {
    return build == OPENBLAS_OPENMP ? reinterpret_cast<Function*>(dlsym(RTLD_DEFAULT, name)) : nullptr;
  }

  int count_spare_buffers() const {
    if (build == OPENBLAS_SEQUENTIAL) return 1;  // whose table has no lock
    constexpr std::string_view flag = "MAX_THREADS=";
    constexpr int least_table = 50, left_for_the_host = 16;
    const std::size_t at = config.find(flag);
    const auto threads =
        static_cast<int>(at != std::string::npos ? std::strtol(&config[at + flag.size()], nullptr, 10) : 0);
    return std::max(least_table, 2 * threads) - threads - left_for_the_host;
  }

  void wait_for_fewer_than(int calls) const {
    for (int seen = running; seen >= calls; seen = running) running.wait(seen);
  }

  /// Where memory is short, tensors need it more than a second call at a time does.
  bool has_room_for_buffer() const {
    return detail::has_room_for(((buffers == 0 ? 1 : 4) * buffer_mebibytes + 1) << 20);
  }

  void add_buffer() {
    std::vector<void*> borrowed(buffers + 1);
    if (buffers == 0 && !has_room_for_buffer()) empty_cache();
    if (!has_room_for_buffer()) return;
    if (borrow_buffer != nullptr) {  // or else the call that follows maps it
      wait_for_fewer_than(1);
      for (void*& buffer : borrowed) buffer = borrow_buffer(0);
      for (void* buffer : borrowed) return_buffer(buffer);
    }
    ++buffers;
  }
};

template <class T, class Single, class Double>
constexpr auto by_precision(Single for_float, Double for_double) {
  if constexpr (std::is_same_v<T, float>) {
    return for_float;
  } else {
    return for_double;
  }
}

template <class T>
void call_openblas(const BlockProduct<T>& p) {
  const Matrix<T>&a = p.a, &b = p.b;
  const BlasCall call;
  if (p.rows == 1) {  // gemm would copy all of b to use each element once
    if (!p.accumulate) std::fill_n(p.output, p.columns, T(0));
    static const auto gemv = from_openblas(by_precision<T>(cblas_sgemv, cblas_dgemv),
                                           by_precision<T>("cblas_sgemv", "cblas_dgemv"));
    gemv(b.transposed ? CblasColMajor : CblasRowMajor, CblasTrans, p.depth, p.columns, 1, b.data, b.stride,
         a.data, a.transposed ? a.stride : 1, 1, p.output, 1);
    return;
  }
  static const auto gemm =
      from_openblas(by_precision<T>(cblas_sgemm, cblas_dgemm), by_precision<T>("cblas_sgemm", "cblas_dgemm"));
  gemm(CblasRowMajor, a.transposed ? CblasTrans : CblasNoTrans, b.transposed ? CblasTrans : CblasNoTrans,
       p.rows, p.columns, p.depth, 1, a.data, a.stride, b.data, b.stride, p.accumulate ? 1 : 0, p.output,
       p.output_stride);
}

}  // namespace

void multiply_block(const BlockProduct<float>& product) { call_openblas(product); }
void multiply_block(const BlockProduct<double>& product) { call_openblas(product); }

void* openblas_symbol(const char* name) {
  Dl_info library = {};
  if (dladdr(reinterpret_cast<void*>(&openblas_get_config), &library) == 0) return nullptr;
  void* handle = dlopen(library.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
  if (handle == nullptr) return nullptr;
  void* own = dlsym(handle, name);
  dlclose(handle);
  return own;
}

BlasCall::BlasCall() {
  Openblas& blas = Openblas::instance();
  const std::scoped_lock lock(blas.mutex);
  if (blas.running >= blas.buffers && blas.buffers < blas.most_buffers) blas.add_buffer();
  detail::check<OutOfMemoryError>(
      blas.buffers > 0, "out of memory: cannot map the {} MiB that OpenBLAS works in", buffer_mebibytes);
  blas.wait_for_fewer_than(blas.buffers);
  ++blas.running;
  if (blas.get_openmp_threads != nullptr) {
    // This build follows OpenMP's count, which each thread has for itself. `openblas_set_num_threads` would
    // also free the buffers that the host's running calls use.
    host_threads_ = blas.get_openmp_threads();
    blas.set_openmp_threads(1);
    return;
  }
  // The count is the whole process's, and setting it only stores a number.
  const std::scoped_lock counting(blas.count_mutex);
  const int threads = openblas_get_num_threads();
  if (blas.holders++ == 0 || threads != 1) blas.host_threads = threads;
  if (threads != 1) openblas_set_num_threads(1);
}

BlasCall::~BlasCall() {
  Openblas& blas = Openblas::instance();
  if (blas.get_openmp_threads != nullptr) {
    blas.set_openmp_threads(host_threads_);
  } else {
    const std::scoped_lock counting(blas.count_mutex);
    if (--blas.holders == 0 && blas.host_threads != 1 && openblas_get_num_threads() == 1)
      openblas_set_num_threads(blas.host_threads);
  }
  --blas.running;
  blas.running.notify_one();
}

std::string describe_blas() {
  const Openblas& blas = Openblas::instance();
  const std::string_view config = blas.config;
  return fmt::format("{} ({}, {} build)", config.substr(0, config.find(' ', config.find(' ') + 1)),
                     openblas_get_corename(),
                     blas.build == OPENBLAS_SEQUENTIAL ? "serial"
                     : blas.build == OPENBLAS_OPENMP   ? "OpenMP"
                                                       : "pthread");
}

}  // namespace reelgrad::kernels
