#pragma once

#include <cstdint>

namespace reelgrad::detail {

/// While it lives, the calling thread rounds to nearest, traps nothing, and treats denormals as zero, which
/// are up to a hundred times slower otherwise. Every thread then computes alike, whatever the host has set.
class FlushDenormals {
 public:
  FlushDenormals() : saved_(read()) {
    if ((saved_ & control_bits) != wanted) write(wanted);
  }
  ~FlushDenormals() {
    if ((saved_ & control_bits) != wanted) write(saved_);
  }
  FlushDenormals(const FlushDenormals&) = delete;
  FlushDenormals& operator=(const FlushDenormals&) = delete;

 private:
#if defined(__x86_64__)
  static constexpr std::uint64_t control_bits = 0xffc0, wanted = 0x9fc0;  // MXCSR: FTZ, DAZ, all masked
  static std::uint64_t read() { return __builtin_ia32_stmxcsr(); }
  static void write(std::uint64_t flags) { __builtin_ia32_ldmxcsr(static_cast<unsigned>(flags)); }
#elif defined(__aarch64__)
  static constexpr std::uint64_t control_bits = ~std::uint64_t{0}, wanted = 1 << 24;  // FPCR: FZ
  static std::uint64_t read() {
    std::uint64_t flags = 0;
    asm volatile("mrs %0, fpcr" : "=r"(flags));
    return flags;
  }
  static void write(std::uint64_t flags) { asm volatile("msr fpcr, %0" : : "r"(flags)); }
#else
  static constexpr std::uint64_t control_bits = 0, wanted = 0;
  static std::uint64_t read() { return 0; }
  static void write(std::uint64_t) {}
#endif

  std::uint64_t saved_;
};

}  // namespace reelgrad::detail
