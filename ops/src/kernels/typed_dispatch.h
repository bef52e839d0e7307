#pragma once

#include <type_traits>

#include "core/src/dispatch.h"

// NOLINTBEGIN(bugprone-macro-parentheses): `function` is a template's name
/// `function<T>` for the active instruction set if `T` is float. Other types need not be fast, so they are
/// compiled once, for the portable one.
#define REELGRAD_DISPATCH_FOR(T, function)     \
  [] {                                         \
    if constexpr (std::is_same_v<T, float>) {  \
      return REELGRAD_DISPATCH(function<T>);   \
    } else {                                   \
      return HWY_CHOOSE_FALLBACK(function<T>); \
    }                                          \
  }()

/// The same for general arithmetic, where the other types get vectors too.
#define REELGRAD_DISPATCH_VECTORS_OF(T, function)       \
  [] {                                                  \
    if constexpr (std::is_same_v<T, float>) {           \
      return REELGRAD_DISPATCH(function<T>);            \
    } else {                                            \
      return REELGRAD_DISPATCH_UP_TO_AVX2(function<T>); \
    }                                                   \
  }()
// NOLINTEND(bugprone-macro-parentheses)
