# One libFuzzer program per parser. They need clang, and `./run fuzz` builds and runs them.

target_compile_options(reelgrad PRIVATE -fsanitize=fuzzer-no-link)
target_compile_options(reelgrad_images PRIVATE -fsanitize=fuzzer-no-link)

add_library(fuzz_support STATIC ../support/files.cpp ../support/pictures/pictures.cpp)
target_include_directories(fuzz_support PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(fuzz_support PUBLIC reelgrad_images reelgrad fmt::fmt ZLIB::ZLIB PNG::PNG JPEG::JPEG PkgConfig::Exif)

add_executable(fuzz_seeds seeds.cpp)
target_link_libraries(fuzz_seeds PRIVATE fuzz_support)
add_custom_target(fuzzers DEPENDS fuzz_seeds)

foreach(parser safetensors idx npy cifar image)
  add_executable(fuzz_${parser} parsers.cpp)
  target_compile_definitions(fuzz_${parser} PRIVATE FUZZED_PARSER=parse_${parser})
  target_compile_options(fuzz_${parser} PRIVATE -fsanitize=fuzzer)
  target_link_libraries(fuzz_${parser} PRIVATE fuzz_support -fsanitize=fuzzer)
  add_dependencies(fuzzers fuzz_${parser})
endforeach()
