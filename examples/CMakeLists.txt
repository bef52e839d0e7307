# One program per source. Each checks its own result, and runs as a test unless it needs a data set.

set(examples_that_need_data fashion_mnist unet)

file(GLOB sources CONFIGURE_DEPENDS *.c *.cpp)
foreach(source IN LISTS sources)
  cmake_path(GET source STEM name)
  if(name STREQUAL data_parallel AND NOT TARGET reelgrad_mpi)
    continue()
  endif()
  add_executable(example_${name} ${source})
  target_link_libraries(example_${name} PRIVATE reelgrad::reelgrad)
  set_target_properties(example_${name} PROPERTIES OUTPUT_NAME ${name} UNITY_BUILD OFF C_STANDARD 99 C_EXTENSIONS OFF)
  if(name STREQUAL data_parallel)
    target_link_libraries(example_${name} PRIVATE reelgrad::mpi)
    if(REELGRAD_BUILD_TESTS)
      reelgrad_add_mpi_test(examples/${name} 2 example_${name})
    endif()
  elseif(REELGRAD_BUILD_TESTS AND NOT name IN_LIST examples_that_need_data)
    add_test(NAME examples/${name} COMMAND example_${name})
  endif()
endforeach()

if(REELGRAD_BUILD_TESTS)
  add_test(NAME examples/profile_switch COMMAND example_first_step)
  set_tests_properties(examples/profile_switch PROPERTIES ENVIRONMENT REELGRAD_PROFILE=1
                       PASS_REGULAR_EXPRESSION "conv2d weight gradient +\\[64, 1, 28, 28\\]")
endif()
