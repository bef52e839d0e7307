add_executable(reelgrad_bench worker.cpp machine_limits.cpp)
target_include_directories(reelgrad_bench PRIVATE ${PROJECT_SOURCE_DIR})
target_compile_definitions(reelgrad_bench PRIVATE $<TARGET_PROPERTY:reelgrad,COMPILE_DEFINITIONS>)
target_link_libraries(reelgrad_bench PRIVATE reelgrad hwy::hwy nlohmann_json::nlohmann_json)
set_target_properties(reelgrad_bench PROPERTIES UNITY_BUILD OFF)

add_executable(reelgrad_bench_trainer EXCLUDE_FROM_ALL trainer.cpp)
target_link_libraries(reelgrad_bench_trainer PRIVATE reelgrad fmt::fmt)
