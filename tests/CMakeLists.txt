# One program per layer, from every source in its folder, and one CTest test per source.

find_package(doctest CONFIG REQUIRED)

file(GLOB support_sources CONFIGURE_DEPENDS support/*.cpp)
add_library(reelgrad_test_support STATIC ${support_sources})
target_include_directories(reelgrad_test_support PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(reelgrad_test_support PUBLIC reelgrad doctest::doctest fmt::fmt TBB::tbb)
target_compile_definitions(reelgrad_test_support PUBLIC DOCTEST_CONFIG_SUPER_FAST_ASSERTS
                           REELGRAD_FIXTURES="${CMAKE_CURRENT_SOURCE_DIR}/fixtures")
set_source_files_properties(support/main.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

foreach(layer IN LISTS REELGRAD_LAYERS)
  file(GLOB sources CONFIGURE_DEPENDS ${layer}/*.cpp)
  if(NOT sources)
    continue()
  endif()
  add_executable(test_${layer} ${sources})
  target_link_libraries(test_${layer} PRIVATE reelgrad_test_support)
  # Test bodies only call the library, and compile several times faster unoptimised.
  target_compile_options(test_${layer} PRIVATE -O0)
  set_target_properties(test_${layer} PROPERTIES UNITY_BUILD_BATCH_SIZE 0)
  foreach(source IN LISTS sources)
    cmake_path(GET source STEM name)
    add_test(NAME ${layer}/${name} COMMAND test_${layer} --source-file=*/${name}.cpp)
    set_tests_properties(${layer}/${name} PROPERTIES FAIL_REGULAR_EXPRESSION "test cases: +0 ")
  endforeach()
endforeach()
