# reelgrad::mpi, which trains across processes. It is a library of its own, so that nothing else needs MPI.

# Open MPI leaks, so the sanitizer build is the one that tests the program without it.
set(wanted OFF)
if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_CROSSCOMPILING AND NOT SKBUILD AND NOT REELGRAD_SANITIZE)
  set(wanted AUTO)
endif()
set(REELGRAD_WITH_MPI ${wanted} CACHE STRING "Build reelgrad::mpi and --distributed: ON, OFF, or AUTO if MPI is found")
if(NOT REELGRAD_WITH_MPI OR REELGRAD_CORE_ONLY)
  return()
endif()

set(MPI_CXX_SKIP_MPICXX ON)
if(REELGRAD_WITH_MPI STREQUAL AUTO)
  find_package(MPI 3 QUIET COMPONENTS CXX)
  message(STATUS "REELGRAD_WITH_MPI, which needs Open MPI: ${MPI_CXX_FOUND}")
  if(NOT MPI_CXX_FOUND)
    return()
  endif()
else()
  find_package(MPI 3 REQUIRED COMPONENTS CXX)
endif()

file(GLOB sources CONFIGURE_DEPENDS distributed/src/mpi/*.cpp)
add_library(reelgrad_mpi ${sources})
target_include_directories(reelgrad_mpi PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(reelgrad_mpi PUBLIC reelgrad MPI::MPI_CXX PRIVATE fmt::fmt ${CMAKE_DL_LIBS})

reelgrad_package(mpi DESCRIPTION "Training across processes for reelgrad" BASE reelgrad PUBLIC_DEPENDENCIES
  FIND "find_dependency(MPI COMPONENTS CXX)" "find_dependency(fmt CONFIG)"
  MODULES ompi-cxx fmt)

# How tests start ranks: on this host alone, also as root, and on fewer cores than ranks. Containers may forbid
# the single copy between processes.
set(REELGRAD_TEST_MPIRUN ${MPIEXEC_EXECUTABLE} --allow-run-as-root --oversubscribe --mca pml ob1 --mca mpi_yield_when_idle 1)
if(REELGRAD_BUILD_TESTS)
  execute_process(COMMAND ${MPIEXEC_EXECUTABLE} --version OUTPUT_VARIABLE version ERROR_QUIET)
  if(version MATCHES "\\) [1-4]\\.")
    list(APPEND REELGRAD_TEST_MPIRUN --mca plm isolated --mca oob_tcp_if_include lo --mca btl self,vader
         --mca btl_vader_single_copy_mechanism none)
  else()
    list(APPEND REELGRAD_TEST_MPIRUN --mca btl self,sm --mca smsc ^cma)
  endif()
endif()

function(reelgrad_add_mpi_test name ranks target)
  add_test(NAME ${name} COMMAND ${REELGRAD_TEST_MPIRUN} -n ${ranks} $<TARGET_FILE:${target}>)
  set_tests_properties(${name} PROPERTIES TIMEOUT 180)
endfunction()
