# Settings for the project's own targets. None of them reaches a program that links the library.

set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

if(NOT PROJECT_IS_TOP_LEVEL)
  # The enclosing project's flags come down to us. Its warnings are not ours, and fast math would lose NaNs.
  add_compile_options(-w -fno-fast-math)
endif()

# Only the kernels fuse a multiply and an add, where they say so: the compiler's own choices would differ
# between a loop and its tail, and so between thread counts.
add_compile_options(-ffp-contract=off -fno-math-errno)

if(REELGRAD_PRECOMPILE)  # lets ccache hand out a precompiled header that is older than its sources
  add_compile_options("$<$<COMPILE_LANG_AND_ID:CXX,Clang>:SHELL:-Xclang -fno-pch-timestamp>")
endif()

if(REELGRAD_WARNINGS_AS_ERRORS)
  add_compile_options(-Wall -Wextra -Wpedantic -Werror)
  # g++ 12 reports these inside the standard library and the AVX-512 intrinsics, for correct code.
  add_compile_options("$<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-restrict;-Wno-maybe-uninitialized>")
endif()

if(REELGRAD_SANITIZE)
  add_compile_options(-fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=address,undefined)
  add_compile_definitions(REELGRAD_EXACT_ALLOCATIONS)
endif()
