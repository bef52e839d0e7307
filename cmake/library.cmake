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
pkg_check_modules(Minizip REQUIRED IMPORTED_TARGET minizip)
pkg_check_modules(Utf8proc REQUIRED IMPORTED_TARGET libutf8proc)

set(REELGRAD_LAYERS core autograd ops optim nn io data onnx distributed train)

# These mostly call the ops, so they are compiled for size, which is also quicker.
set(cold_layers nn io onnx distributed train bindings/c)

add_library(reelgrad_cold OBJECT)
add_library(reelgrad $<TARGET_OBJECTS:reelgrad_cold>)
add_library(reelgrad::reelgrad ALIAS reelgrad)
target_compile_options(reelgrad_cold PRIVATE $<$<CONFIG:Release,RelWithDebInfo>:-Os>)
reelgrad_library_options(reelgrad_cold)

foreach(target IN ITEMS reelgrad reelgrad_cold)
  target_compile_features(${target} PUBLIC cxx_std_20)
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR})
  target_include_directories(${target} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
  foreach(layer IN LISTS REELGRAD_LAYERS ITEMS bindings/c)
    target_include_directories(${target} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/${layer}/include>)
  endforeach()
  target_include_directories(${target} SYSTEM PRIVATE ${PROTOZERO_INCLUDE_DIR})
  target_compile_definitions(${target} PRIVATE REELGRAD_VERSION="${PROJECT_VERSION}"
                             $<$<BOOL:${REELGRAD_TARGETS}>:REELGRAD_TARGETS=${REELGRAD_TARGETS}>)
  # Scalar code uses Highway's one-lane target with every compiler: in its emulated vectors, x / 0 is 0.
  target_compile_definitions(${target} PRIVATE HWY_BROKEN_EMU128=1)
  target_link_libraries(${target} PRIVATE Threads::Threads TBB::tbb hwy::hwy fmt::fmt spdlog::spdlog
                        $<BUILD_INTERFACE:nlohmann_json::nlohmann_json> ZLIB::ZLIB PkgConfig::OpenBLAS
                        PkgConfig::Minizip PkgConfig::Utf8proc ${CMAKE_DL_LIBS})
  set_target_properties(${target} PROPERTIES UNITY_BUILD_MODE GROUP)
  if(REELGRAD_PRECOMPILE)  # one each: g++ makes larger code from one that was optimised differently
    target_precompile_headers(${target} PRIVATE cmake/precompiled.h)
  endif()
endforeach()

foreach(layer IN LISTS REELGRAD_LAYERS ITEMS bindings/c)
  if(layer IN_LIST REELGRAD_SKIP_LAYERS)
    continue()
  endif()
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} ${layer}/src/*.cpp)
  list(FILTER sources EXCLUDE REGEX "/(images|mpi)/")  # the optional components
  if(layer IN_LIST cold_layers)
    target_sources(reelgrad_cold PRIVATE ${sources})
  else()
    target_sources(reelgrad PRIVATE ${sources})
  endif()
  set(kernels ${sources})
  list(FILTER kernels INCLUDE REGEX /kernels/)
  list(FILTER sources EXCLUDE REGEX /kernels/)
  # A unity build compiles each folder as one file. Kernels stay apart: each includes itself once per target.
  foreach(source IN LISTS sources)
    cmake_path(GET source PARENT_PATH folder)
    string(MAKE_C_IDENTIFIER ${folder} group)
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
  endforeach()
  if(REELGRAD_SANITIZE)  # only the kernels win back the time that it takes to optimise instrumented code
    set_source_files_properties(${kernels} PROPERTIES COMPILE_OPTIONS -O1 SKIP_PRECOMPILE_HEADERS ON)
  elseif(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
    # Or g++ copies a struct of vectors through memory in 16-byte pieces, which stalls each load of it.
    set_source_files_properties(${kernels} PROPERTIES COMPILE_OPTIONS --param=sra-max-scalarization-size-Ospeed=1024)
  endif()
endforeach()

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
       "reelgrad_find_module(OpenBLAS openblas)" "reelgrad_find_module(Minizip minizip)"
       "reelgrad_find_module(Utf8proc libutf8proc)"
  MODULES tbb libhwy fmt spdlog zlib openblas minizip libutf8proc
  LIBS ${cxx_runtime} -pthread -ldl)
