# Every rank runs every test case, in the same order.

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(test_mpi ${sources})
target_link_libraries(test_mpi PRIVATE reelgrad_test_support reelgrad::mpi)
target_compile_options(test_mpi PRIVATE -O0)
foreach(ranks 2 3)
  reelgrad_add_mpi_test(mpi/${ranks}_ranks ${ranks} test_mpi)
endforeach()
