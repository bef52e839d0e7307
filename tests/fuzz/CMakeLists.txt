# One libFuzzer program per parser. They need clang, and `./run fuzz` builds and runs them.

add_compile_options(-fsanitize=fuzzer-no-link)

# The layers that the parsers stand on, without the many kernels of the others.
get_target_property(sources reelgrad SOURCES)
list(FILTER sources INCLUDE REGEX "/(core|io)/src/.*[.]cpp$")
list(FILTER sources EXCLUDE REGEX "onnx[^/]*$")
get_target_property(image_sources reelgrad_images SOURCES)
add_library(fuzzed_sources STATIC ${sources} ${image_sources} ../support/files.cpp ../support/pictures/pictures.cpp)
set_target_properties(fuzzed_sources PROPERTIES UNITY_BUILD_BATCH_SIZE 16)
file(GLOB kernels ${PROJECT_SOURCE_DIR}/core/src/kernels/*.cpp)
set_source_files_properties(${kernels} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_compile_features(fuzzed_sources PUBLIC cxx_std_20)
target_include_directories(fuzzed_sources PUBLIC $<TARGET_PROPERTY:reelgrad,INCLUDE_DIRECTORIES>)
target_compile_definitions(fuzzed_sources PRIVATE $<TARGET_PROPERTY:reelgrad,COMPILE_DEFINITIONS>)
get_target_property(dependencies reelgrad LINK_LIBRARIES)
target_link_libraries(fuzzed_sources PUBLIC ${dependencies} PNG::PNG JPEG::JPEG PkgConfig::Exif)

add_executable(fuzz_seeds seeds.cpp)
target_link_libraries(fuzz_seeds PRIVATE fuzzed_sources)
add_custom_target(fuzzers DEPENDS fuzz_seeds)

foreach(parser safetensors idx npy cifar image)
  add_executable(fuzz_${parser} parsers.cpp)
  target_compile_definitions(fuzz_${parser} PRIVATE FUZZED_PARSER=parse_${parser})
  target_link_libraries(fuzz_${parser} PRIVATE fuzzed_sources -fsanitize=fuzzer)
  add_dependencies(fuzzers fuzz_${parser})
endforeach()
