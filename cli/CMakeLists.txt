find_package(CLI11 CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(reelgrad_cli ${sources})
target_link_libraries(reelgrad_cli PRIVATE reelgrad::images CLI11::CLI11 fmt::fmt nlohmann_json::nlohmann_json)
if(TARGET reelgrad_mpi)
  target_link_libraries(reelgrad_cli PRIVATE reelgrad::mpi)
  target_compile_definitions(reelgrad_cli PRIVATE REELGRAD_HAS_MPI)
endif()
# The library does the work, and the flag parser takes long to optimise.
target_compile_options(reelgrad_cli PRIVATE -O0)
set_target_properties(reelgrad_cli PROPERTIES OUTPUT_NAME reelgrad UNITY_BUILD_BATCH_SIZE 0)
