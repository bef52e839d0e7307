#include "core/src/dispatch.h"

#include <hwy/targets.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdlib>

#include "core/src/check.h"

namespace reelgrad {
namespace {

constexpr std::array<std::string_view, 5> isa_names = {"scalar", "neon", "sse4", "avx2", "avx512"};

Isa best_isa_up_to(Isa limit) {
  const std::vector<Isa> isas = supported_isas();
  return *std::prev(std::upper_bound(isas.begin(), isas.end(), limit));
}

Isa isa_limit_from_environment() {
  const char* setting = std::getenv("REELGRAD_MAX_ISA");
  if (setting == nullptr || *setting == '\0') return Isa::avx512;
  const auto* name = std::find(isa_names.begin(), isa_names.end(), setting);
  detail::check(name != isa_names.end(),
                "REELGRAD_MAX_ISA is \"{}\", but must be avx512, avx2, sse4, neon or scalar", setting);
  return static_cast<Isa>(name - isa_names.begin());
}

std::atomic<Isa>& chosen_isa() {
  static std::atomic<Isa> isa = best_isa_up_to(isa_limit_from_environment());
  return isa;
}

}  // namespace

std::string_view version() { return REELGRAD_VERSION; }

std::string to_string(Isa isa) { return std::string(isa_names.at(static_cast<std::size_t>(isa))); }

std::vector<Isa> supported_isas() {
  static const std::int64_t targets = hwy::SupportedTargets() & (HWY_TARGETS);
  std::vector<Isa> isas = {Isa::scalar};
  if ((targets & HWY_NEON) != 0) isas.push_back(Isa::neon);
  if ((targets & HWY_SSE4) != 0) isas.push_back(Isa::sse4);
  if ((targets & HWY_AVX2) != 0) isas.push_back(Isa::avx2);
  if ((targets & HWY_AVX3) != 0) isas.push_back(Isa::avx512);
  return isas;
}

Isa active_isa() { return chosen_isa().load(std::memory_order_relaxed); }

void set_max_isa(Isa limit) { chosen_isa() = best_isa_up_to(limit); }

}  // namespace reelgrad
