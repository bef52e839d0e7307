# The Python package: reelgrad/ and its compiled part, reelgrad._C. Its install component is "python".

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_DIR
                OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

# None of this code is hot, and as single files at -O1 it compiles several times faster.
set(CMAKE_UNITY_BUILD ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)
add_compile_options($<$<CONFIG:Release>:-O1>)

file(GLOB sources CONFIGURE_DEPENDS src/*.cpp)
nanobind_add_module(reelgrad_python NOMINSIZE NB_SUPPRESS_WARNINGS ${sources})
target_link_libraries(reelgrad_python PRIVATE reelgrad)
set_target_properties(reelgrad_python PROPERTIES OUTPUT_NAME _C INSTALL_RPATH_USE_LINK_PATH ON)
# nanobind's own sources are not ours to lint.
target_compile_options(nanobind-static PRIVATE -w)
set_target_properties(nanobind-static PROPERTIES EXPORT_COMPILE_COMMANDS OFF)

install(TARGETS reelgrad_python LIBRARY DESTINATION reelgrad COMPONENT python EXCLUDE_FROM_ALL)
install(DIRECTORY reelgrad DESTINATION . COMPONENT python EXCLUDE_FROM_ALL PATTERN __pycache__ EXCLUDE)
