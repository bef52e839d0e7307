#pragma once

// Run-time choice of instruction set. A kernel source includes this before any Highway header.
// The choice is ours rather than Highway's, whose switch is global and would also bind the host.

#include <reelgrad/core/runtime.h>

#ifndef REELGRAD_TARGETS
#define REELGRAD_TARGETS (HWY_AVX3 | HWY_AVX2 | HWY_SSE4 | HWY_NEON)
#endif
#define HWY_DISABLED_TARGETS (~((REELGRAD_TARGETS) | HWY_EMU128 | HWY_SCALAR))
#define HWY_COMPILE_ALL_ATTAINABLE

namespace reelgrad::detail {

template <class Function, class Neon, class Sse4, class Avx2, class Avx512>
Function* pick_for_isa(Function* scalar, Neon neon, Sse4 sse4, Avx2 avx2, Avx512 avx512) {
  Function* const by_isa[] = {scalar, neon, sse4, avx2, avx512};
  return by_isa[static_cast<int>(active_isa())];
}

}  // namespace reelgrad::detail

/// The version of `function`, from the namespaces of the instruction sets, that is for the active one.
#define REELGRAD_DISPATCH(function)                                                          \
  ::reelgrad::detail::pick_for_isa(HWY_CHOOSE_FALLBACK(function), HWY_CHOOSE_NEON(function), \
                                   HWY_CHOOSE_SSE4(function), HWY_CHOOSE_AVX2(function),     \
                                   HWY_CHOOSE_AVX3(function))

/// The same for kernels that are not worth the size of four versions. AVX-512 takes that for AVX2, and SSE4
/// the portable one.
#define REELGRAD_DISPATCH_UP_TO_AVX2(function)                                                  \
  [] {                                                                                          \
    auto* const portable = HWY_CHOOSE_FALLBACK(function);                                       \
    auto* const chosen =                                                                        \
        ::reelgrad::detail::pick_for_isa(portable, HWY_CHOOSE_NEON(function), portable,         \
                                         HWY_CHOOSE_AVX2(function), HWY_CHOOSE_AVX2(function)); \
    return chosen != nullptr ? chosen : portable;                                               \
  }()
