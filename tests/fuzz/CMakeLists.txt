# One libFuzzer program per parser. They need clang. `./run fuzz` fuzzes with them, and `./run sanitize` runs them
# on their seeds.

add_library(fuzz_support STATIC ../support/files.cpp ../support/pictures/pictures.cpp)
target_include_directories(fuzz_support PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(fuzz_support PUBLIC reelgrad_images reelgrad fmt::fmt ZLIB::ZLIB PNG::PNG JPEG::JPEG)

add_executable(fuzz_seeds seeds.cpp)
target_link_libraries(fuzz_seeds PRIVATE fuzz_support)
add_custom_target(fuzzers DEPENDS fuzz_seeds)
add_test(NAME fuzz/seeds COMMAND fuzz_seeds ${PROJECT_BINARY_DIR}/corpus)
set_tests_properties(fuzz/seeds PROPERTIES FIXTURES_SETUP corpus)

foreach(parser safetensors idx npy cifar image onnx)
  add_executable(fuzz_${parser} parsers.cpp)
  target_compile_definitions(fuzz_${parser} PRIVATE FUZZED_PARSER=parse_${parser})
  target_compile_options(fuzz_${parser} PRIVATE -fsanitize=fuzzer)
  target_link_libraries(fuzz_${parser} PRIVATE fuzz_support -fsanitize=fuzzer)
  add_dependencies(fuzzers fuzz_${parser})
  add_test(NAME fuzz/${parser} COMMAND fuzz_${parser} -runs=0 ${PROJECT_BINARY_DIR}/corpus/${parser})
  set_tests_properties(fuzz/${parser} PROPERTIES FIXTURES_REQUIRED corpus)
endforeach()
