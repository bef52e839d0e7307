cmake_minimum_required(VERSION 3.22)
project(reelgrad VERSION 0.1.0 DESCRIPTION "Trains CNNs on a CPU" LANGUAGES C CXX)

option(REELGRAD_BUILD_TESTS "Build the test suite" OFF)
option(REELGRAD_BUILD_EXAMPLES "Build the examples" ${PROJECT_IS_TOP_LEVEL})
option(REELGRAD_BUILD_BENCH "Build the benchmark" OFF)
option(REELGRAD_WARNINGS_AS_ERRORS "Turn warnings on and make them errors" OFF)
option(REELGRAD_SANITIZE "Build with AddressSanitizer and UBSan, and without the allocator's cache" OFF)
set(REELGRAD_TARGETS "" CACHE STRING "Highway targets to build beside scalar, such as HWY_AVX2; empty for all")

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()

include(cmake/compile_options.cmake)
include(cmake/library.cmake)

if(REELGRAD_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
if(REELGRAD_BUILD_EXAMPLES)
  add_subdirectory(examples)
endif()
