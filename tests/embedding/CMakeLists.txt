# Tests of the library inside other programs and projects.

target_sources(test_embedding PRIVATE support/failing_new.cpp)
target_link_libraries(test_embedding PRIVATE PkgConfig::OpenBLAS)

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

if(REELGRAD_SANITIZE OR CMAKE_CROSSCOMPILING OR NOT REELGRAD_INSTALL)
  return()
endif()
string(REPLACE ";" ":" prefixes "${CMAKE_PREFIX_PATH}")
set(environment CC=${CMAKE_C_COMPILER} CXX=${CMAKE_CXX_COMPILER} CMAKE=${CMAKE_COMMAND} CMAKE_PREFIX_PATH=${prefixes})
foreach(name IN ITEMS find_package fetch_content doc_samples)
  add_test(NAME embedding/${name} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/${name}.sh ${PROJECT_BINARY_DIR})
  set_tests_properties(embedding/${name} PROPERTIES ENVIRONMENT "${environment}")
endforeach()
set_tests_properties(embedding/fetch_content PROPERTIES COST 100)  # the longest test starts first
