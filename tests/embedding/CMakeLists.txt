# Tests of the library inside other programs and projects.

target_sources(test_embedding PRIVATE support/failing_new.cpp)
target_link_libraries(test_embedding PRIVATE ${blas_target})

add_library(test_plugin MODULE plugin/plugin.cpp)
target_link_libraries(test_plugin PRIVATE reelgrad)
# An object that exports a unique symbol is never unloaded, which would leave nothing to test.
target_link_options(test_plugin PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/plugin/exports.map)
add_executable(test_plugin_host plugin/host.cpp)
target_link_libraries(test_plugin_host PRIVATE TBB::tbb spdlog::spdlog ${CMAKE_DL_LIBS})
target_compile_options(test_plugin_host PRIVATE -O0)
target_compile_features(test_plugin_host PRIVATE cxx_std_20)
set_target_properties(test_plugin test_plugin_host PROPERTIES UNITY_BUILD OFF)
add_test(NAME embedding/plugin COMMAND test_plugin_host $<TARGET_FILE:test_plugin>)
set_tests_properties(embedding/plugin PROPERTIES FAIL_REGULAR_EXPRESSION "." ENVIRONMENT_MODIFICATION REELGRAD_LOG=unset:)

if(REELGRAD_SANITIZE OR CMAKE_CROSSCOMPILING)
  return()
endif()

# Debian installs its three builds of OpenBLAS side by side.
foreach(build IN ITEMS pthread OpenMP serial)
  string(TOLOWER /usr/lib/${CMAKE_LIBRARY_ARCHITECTURE}/openblas-${build} folder)
  if(REELGRAD_WITH_OPENBLAS AND EXISTS ${folder}/libopenblas.so.0)
    add_test(NAME embedding/blas_${build} COMMAND test_embedding --source-file=*/blas_test.cpp)
    set_tests_properties(embedding/blas_${build} PROPERTIES ENVIRONMENT "LD_LIBRARY_PATH=${folder};REELGRAD_TEST_BLAS=${build}")
  endif()
endforeach()

# Linked before the static library, the library's own products take the place of OpenBLAS's.
if(REELGRAD_WITH_OPENBLAS AND NOT BUILD_SHARED_LIBS)
  add_library(own_blas OBJECT ${PROJECT_SOURCE_DIR}/ops/src/dense/kernels/own_blas.cpp)
  target_include_directories(own_blas PRIVATE $<TARGET_PROPERTY:reelgrad_core,INCLUDE_DIRECTORIES>)
  target_compile_definitions(own_blas PRIVATE $<TARGET_PROPERTY:reelgrad_core,COMPILE_DEFINITIONS>)
  target_compile_features(own_blas PRIVATE cxx_std_20)
  add_executable(test_own_products ../ops/linear_test.cpp)
  target_link_libraries(test_own_products PRIVATE own_blas reelgrad_test_support)
  target_compile_options(test_own_products PRIVATE -O0)
  add_test(NAME embedding/own_products COMMAND test_own_products)
  add_executable(test_small_host ${PROJECT_SOURCE_DIR}/examples/adapt.c)
  target_link_libraries(test_small_host PRIVATE own_blas reelgrad)
  target_link_options(test_small_host PRIVATE LINKER:--as-needed)
  add_test(NAME embedding/small_host COMMAND env -i sh -c "ulimit -v 102400 && exec \"$0\"" $<TARGET_FILE:test_small_host>)
  set_target_properties(own_blas test_own_products test_small_host PROPERTIES UNITY_BUILD OFF)
  set_target_properties(test_own_products test_small_host PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
endif()

find_program(QEMU_X86_64 qemu-x86_64)
if(QEMU_X86_64 AND CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64 AND NOT REELGRAD_TARGETS)
  set(processors Haswell,-aes,-pclmulqdq Nehalem core2duo)  # none has AES or CLMUL
  set(isas avx2 sse4 scalar)
  set(emulate ${QEMU_X86_64} -U OPENBLAS_CORETYPE -cpu)  # a host may set it for its own processor
  foreach(processor isa IN ZIP_LISTS processors isas)
    add_test(NAME embedding/processor_${isa}
             COMMAND ${emulate} ${processor} $<TARGET_FILE:test_embedding> --source-file=*/processor_test.cpp)
    set_tests_properties(embedding/processor_${isa} PROPERTIES ENVIRONMENT REELGRAD_TEST_ISA=${isa})
  endforeach()
  if(TARGET reelgrad_cli)
    add_test(NAME embedding/processor_warning COMMAND ${emulate} core2duo $<TARGET_FILE:reelgrad_cli> info)
    set_tests_properties(embedding/processor_warning PROPERTIES PASS_REGULAR_EXPRESSION "warning: no vector kernels")
  endif()
endif()

if(NOT REELGRAD_INSTALL)
  return()
endif()
string(REPLACE ";" ":" prefixes "${CMAKE_PREFIX_PATH}")
set(environment CC=${CMAKE_C_COMPILER} CXX=${CMAKE_CXX_COMPILER} CMAKE=${CMAKE_COMMAND} CMAKE_PREFIX_PATH=${prefixes})
foreach(name IN ITEMS find_package fetch_content core_alone doc_samples)
  add_test(NAME embedding/${name} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/${name}.sh ${PROJECT_BINARY_DIR})
  set_tests_properties(embedding/${name} PROPERTIES ENVIRONMENT "${environment}")
endforeach()
set_tests_properties(embedding/doc_samples PROPERTIES COST 100)  # the longest test starts first
