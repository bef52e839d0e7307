#pragma once

namespace reelgrad::kernels {

/// OpenBLAS's own symbol `name`, or null if OpenBLAS is part of the program.
void* openblas_symbol(const char* name);

/// OpenBLAS's own function `name`. The `linked` one is another library's if the host loaded that first, as
/// PyTorch does MKL, and would then run on threads of its own and give other bits.
template <class Function>
Function* from_openblas(Function* linked, const char* name) {
  void* own = openblas_symbol(name);
  return own != nullptr ? reinterpret_cast<Function*>(own) : linked;
}

/// While it lives, the calling thread's calls of OpenBLAS are safe and single-threaded, and have a work
/// buffer. It waits for one if all are in use, and throws `OutOfMemoryError` if not even one can be mapped.
class BlasCall {
 public:
  BlasCall();
  ~BlasCall();
  BlasCall(const BlasCall&) = delete;
  BlasCall& operator=(const BlasCall&) = delete;

 private:
  int host_threads_ = 1;
};

}  // namespace reelgrad::kernels
