#include "core/src/dispatch.h"

#include <hwy/detect_targets.h>
#ifdef __x86_64__
#include <cpuid.h>
#endif

#include <algorithm>
#include <array>
#include <atomic>
#include <utility>

#include "core/src/check.h"
#include "core/src/isa_scope.h"
#include "core/src/settings.h"

namespace reelgrad {
namespace {

constexpr std::array<std::string_view, 5> isa_names = {"scalar", "neon", "sse4", "avx2", "avx512"};

/// The Highway targets whose kernels this processor runs. Highway's own test also asks for AES and CLMUL,
/// which no kernel uses and which some hypervisors and Arm boards lack.
std::int64_t runnable_targets() {
#if defined(__x86_64__)
  __builtin_cpu_init();
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  const bool f16c = __get_cpuid(1, &eax, &ebx, &ecx, &edx) != 0 && (ecx & bit_F16C) != 0;
  const bool sse4 =
      __builtin_cpu_supports("ssse3") && __builtin_cpu_supports("sse4.1") && __builtin_cpu_supports("sse4.2");
  const bool avx2 = sse4 && f16c && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
                    __builtin_cpu_supports("bmi") && __builtin_cpu_supports("bmi2");
  const bool avx512 = avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
                      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw") &&
                      __builtin_cpu_supports("avx512cd");
  return (sse4 ? HWY_SSE4 : 0) | (avx2 ? HWY_AVX2 : 0) | (avx512 ? HWY_AVX3 : 0);
#elif defined(__aarch64__)
  return HWY_NEON;
#else
  return 0;
#endif
}

Isa best_isa_up_to(Isa limit) {
  const std::vector<Isa> isas = supported_isas();
  return *std::prev(std::upper_bound(isas.begin(), isas.end(), limit));
}

thread_local std::optional<Isa> scoped_isa;

std::atomic<Isa>& chosen_isa() {
  static std::atomic<Isa> isa = best_isa_up_to(
      static_cast<Isa>(detail::word_setting("REELGRAD_MAX_ISA", isa_names).value_or(isa_names.size() - 1)));
  return isa;
}

}  // namespace

std::string_view version() { return REELGRAD_VERSION; }

std::string to_string(Isa isa) { return std::string(isa_names.at(static_cast<std::size_t>(isa))); }

std::vector<Isa> supported_isas() {
  static const std::int64_t targets = runnable_targets() & (HWY_TARGETS);
  std::vector<Isa> isas = {Isa::scalar};
  if ((targets & HWY_NEON) != 0) isas.push_back(Isa::neon);
  if ((targets & HWY_SSE4) != 0) isas.push_back(Isa::sse4);
  if ((targets & HWY_AVX2) != 0) isas.push_back(Isa::avx2);
  if ((targets & HWY_AVX3) != 0) isas.push_back(Isa::avx512);
  return isas;
}

detail::IsaScope::IsaScope(Isa isa) : outer_(std::exchange(scoped_isa, isa)) {}
detail::IsaScope::~IsaScope() { scoped_isa = outer_; }

Isa active_isa() { return scoped_isa ? *scoped_isa : chosen_isa().load(std::memory_order_relaxed); }

void set_max_isa(Isa limit) { chosen_isa() = best_isa_up_to(limit); }

}  // namespace reelgrad
