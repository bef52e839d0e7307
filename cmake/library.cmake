# The two libraries, of every source under the `src/` of each layer: reelgrad::core, and on it reelgrad::reelgrad.

set(core_layers core autograd ops optim nn)
set(upper_layers io data onnx distributed train)
set(REELGRAD_LAYERS ${core_layers} ${upper_layers})

# These mostly call the ops, so they are compiled for size, which is also quicker.
set(cold_layers nn io onnx distributed train bindings/c)

# reelgrad_library(<target> LAYERS <folder>... LINK <what their sources need>...)
function(reelgrad_library target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "LAYERS;LINK")
  add_library(${target}_cold OBJECT)
  add_library(${target} $<TARGET_OBJECTS:${target}_cold>)
  target_compile_options(${target}_cold PRIVATE $<$<CONFIG:Release,RelWithDebInfo>:-Os>)
  reelgrad_library_options(${target}_cold)

  foreach(part IN ITEMS ${target} ${target}_cold)
    target_compile_features(${part} PUBLIC cxx_std_20)
    target_include_directories(${part} PRIVATE ${PROJECT_SOURCE_DIR})
    foreach(folder IN ITEMS . ${REELGRAD_LAYERS} bindings/c)
      target_include_directories(${part} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/${folder}/include>)
    endforeach()
    target_compile_definitions(${part} PRIVATE REELGRAD_VERSION="${PROJECT_VERSION}"
                               $<$<BOOL:${REELGRAD_TARGETS}>:REELGRAD_TARGETS=${REELGRAD_TARGETS}>)
    # Scalar code uses Highway's one-lane target with every compiler: in its emulated vectors, x / 0 is 0.
    target_compile_definitions(${part} PRIVATE HWY_BROKEN_EMU128=1)
    target_link_libraries(${part} PRIVATE Threads::Threads fmt::fmt ${CMAKE_DL_LIBS} ${arg_LINK})
    set_target_properties(${part} PROPERTIES UNITY_BUILD_MODE GROUP)
    if(REELGRAD_PRECOMPILE)  # one each: g++ makes larger code from one that was optimised differently
      target_precompile_headers(${part} PRIVATE cmake/precompiled.h)
    endif()
  endforeach()

  foreach(layer IN LISTS arg_LAYERS)
    file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} ${layer}/src/*.cpp)
    list(FILTER sources EXCLUDE REGEX "/(images|mpi)/")  # the optional components
    list(FILTER sources EXCLUDE REGEX "/${unused_blas}\\.cpp$")
    if(layer IN_LIST cold_layers)
      target_sources(${target}_cold PRIVATE ${sources})
    else()
      target_sources(${target} PRIVATE ${sources})
    endif()
    if(layer IN_LIST REELGRAD_SKIP_LAYERS)
      set_source_files_properties(${sources} PROPERTIES HEADER_FILE_ONLY ON)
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
      # Checks of their pointer arithmetic would double that time, and AddressSanitizer sees each access anyway.
      set_source_files_properties(${kernels} PROPERTIES COMPILE_OPTIONS "-O1;-fno-sanitize=pointer-overflow"
                                                        SKIP_PRECOMPILE_HEADERS ON)
    elseif(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
      # Or g++ copies a struct of vectors through memory in 16-byte pieces, which stalls each load of it.
      set_source_files_properties(${kernels} PROPERTIES COMPILE_OPTIONS --param=sra-max-scalarization-size-Ospeed=1024)
    endif()
  endforeach()
endfunction()

find_package(Threads REQUIRED)
find_package(TBB CONFIG REQUIRED)
find_package(hwy CONFIG REQUIRED)
find_package(fmt CONFIG REQUIRED)
find_package(spdlog CONFIG REQUIRED)
set(unused_blas openblas)
if(REELGRAD_WITH_OPENBLAS)
  pkg_check_modules(OpenBLAS REQUIRED IMPORTED_TARGET openblas)
  set(unused_blas own_blas)
  set(blas_target PkgConfig::OpenBLAS)
  set(blas_module openblas)
  set(find_blas "reelgrad_find_module(OpenBLAS openblas)")
endif()

reelgrad_library(reelgrad_core LAYERS ${core_layers} LINK TBB::tbb hwy::hwy spdlog::spdlog ${blas_target})
# spdlog may bring its own fmt, which cannot share a file with ours.
set_source_files_properties(core/src/log.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON SKIP_PRECOMPILE_HEADERS ON)

# A program in C is linked by the C compiler, which does not add the C++ runtime.
set(cxx_runtime ${CMAKE_CXX_IMPLICIT_LINK_LIBRARIES})
list(REMOVE_ITEM cxx_runtime ${CMAKE_C_IMPLICIT_LINK_LIBRARIES})
list(TRANSFORM cxx_runtime PREPEND -l)
if(NOT BUILD_SHARED_LIBS)
  list(JOIN cxx_runtime " " flags)
  target_link_libraries(reelgrad_core INTERFACE "$<$<LINK_LANGUAGE:C>:${flags}>")
endif()

reelgrad_package(core DESCRIPTION "Tensors, gradients, ops, optimisers and modules of reelgrad"
  FIND "find_dependency(Threads)" "find_dependency(TBB CONFIG)" "find_dependency(hwy CONFIG)"
       "find_dependency(fmt CONFIG)" "find_dependency(spdlog CONFIG)" ${find_blas}
  MODULES tbb libhwy fmt spdlog ${blas_module}
  LIBS ${cxx_runtime} -pthread -ldl)

if(REELGRAD_CORE_ONLY)
  return()
endif()

reelgrad_library(reelgrad LAYERS ${upper_layers} bindings/c
  LINK $<BUILD_INTERFACE:nlohmann_json::nlohmann_json> ZLIB::ZLIB PkgConfig::Utf8proc)
target_include_directories(reelgrad_cold SYSTEM PRIVATE ${PROTOZERO_INCLUDE_DIR})
target_link_libraries(reelgrad PUBLIC reelgrad_core)

reelgrad_package(reelgrad DESCRIPTION "${PROJECT_DESCRIPTION}" BASE reelgrad-core
  FIND "find_dependency(ZLIB)" "reelgrad_find_module(Utf8proc libutf8proc)"
  MODULES zlib libutf8proc)
