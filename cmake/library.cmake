# The library: every source under the `src/` of each layer.

find_package(Threads REQUIRED)
find_package(TBB CONFIG REQUIRED)
find_package(hwy CONFIG REQUIRED)
find_package(fmt CONFIG REQUIRED)
find_package(spdlog CONFIG REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)
find_package(ZLIB REQUIRED)
find_path(PROTOZERO_INCLUDE_DIR protozero/pbf_writer.hpp REQUIRED)  # headers only, with no package file
find_package(PkgConfig REQUIRED)
pkg_check_modules(OpenBLAS REQUIRED IMPORTED_TARGET openblas)

set(REELGRAD_LAYERS core autograd ops optim io nn)

add_library(reelgrad)
add_library(reelgrad::reelgrad ALIAS reelgrad)
target_compile_features(reelgrad PUBLIC cxx_std_20)
target_include_directories(reelgrad PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> PRIVATE ${PROJECT_SOURCE_DIR})
target_include_directories(reelgrad SYSTEM PRIVATE ${PROTOZERO_INCLUDE_DIR})
target_compile_definitions(reelgrad PRIVATE REELGRAD_VERSION="${PROJECT_VERSION}"
                           $<$<BOOL:${REELGRAD_TARGETS}>:REELGRAD_TARGETS=${REELGRAD_TARGETS}>)
# Scalar code uses Highway's one-lane target with every compiler: in its emulated vectors, x / 0 is 0.
target_compile_definitions(reelgrad PRIVATE HWY_BROKEN_EMU128=1)
target_link_libraries(reelgrad PRIVATE Threads::Threads TBB::tbb hwy::hwy fmt::fmt spdlog::spdlog
                      $<BUILD_INTERFACE:nlohmann_json::nlohmann_json> ZLIB::ZLIB PkgConfig::OpenBLAS ${CMAKE_DL_LIBS})

foreach(layer IN LISTS REELGRAD_LAYERS ITEMS bindings/c)
  file(GLOB sources CONFIGURE_DEPENDS ${layer}/src/*.cpp)
  file(GLOB kernels CONFIGURE_DEPENDS ${layer}/src/kernels/*.cpp)
  target_sources(reelgrad PRIVATE ${sources} ${kernels})
  target_include_directories(reelgrad PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/${layer}/include>)
  # A unity build compiles each layer as one file. Kernels stay apart: each includes itself once per target.
  cmake_path(GET layer FILENAME group)
  set_source_files_properties(${sources} PROPERTIES UNITY_GROUP ${group})
  if(REELGRAD_SANITIZE)  # only the kernels win back the time that it takes to optimise instrumented code
    set_source_files_properties(${kernels} PROPERTIES COMPILE_OPTIONS -O1)
  endif()
endforeach()
set_target_properties(reelgrad PROPERTIES UNITY_BUILD_MODE GROUP)

# A program in C is linked by the C compiler, which does not add the C++ runtime.
set(cxx_runtime ${CMAKE_CXX_IMPLICIT_LINK_LIBRARIES})
list(REMOVE_ITEM cxx_runtime ${CMAKE_C_IMPLICIT_LINK_LIBRARIES})
list(TRANSFORM cxx_runtime PREPEND -l)
if(NOT BUILD_SHARED_LIBS)
  list(JOIN cxx_runtime " " flags)
  target_link_libraries(reelgrad INTERFACE "$<$<LINK_LANGUAGE:C>:${flags}>")
endif()

reelgrad_package(reelgrad DESCRIPTION "${PROJECT_DESCRIPTION}"
  FIND "find_dependency(Threads)" "find_dependency(TBB CONFIG)" "find_dependency(hwy CONFIG)"
       "find_dependency(fmt CONFIG)" "find_dependency(spdlog CONFIG)" "find_dependency(ZLIB)"
       "reelgrad_find_module(OpenBLAS openblas)"
  MODULES tbb libhwy fmt spdlog zlib openblas
  LIBS ${cxx_runtime} -pthread -ldl)
