# What turns a library of ours into one that other projects can use, from the source tree or installed.

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(REELGRAD_PACKAGE_DIR ${CMAKE_INSTALL_LIBDIR}/cmake/reelgrad)

# Lets `target`, installed into `folder`, find our libraries wherever the installation is moved.
function(reelgrad_install_rpath target folder)
  cmake_path(ABSOLUTE_PATH folder BASE_DIRECTORY ${CMAKE_INSTALL_PREFIX})
  file(RELATIVE_PATH libraries ${folder} ${CMAKE_INSTALL_FULL_LIBDIR})
  set_property(TARGET ${target} APPEND PROPERTY INSTALL_RPATH "$ORIGIN/${libraries}")
  set_target_properties(${target} PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  if(NOT BUILD_SHARED_LIBS)  # or CMake pads the path with empty entries, which stand for the current folder
    set_target_properties(${target} PROPERTIES BUILD_WITH_INSTALL_RPATH ON)
  endif()
endfunction()

# How the sources of a library are compiled. A static one has a shared one's code, as it may go into a plug-in.
function(reelgrad_library_options target)
  if(REELGRAD_ALWAYS_OPTIMIZE)
    target_compile_options(${target} PRIVATE "$<$<OR:$<CONFIG:>,$<CONFIG:Debug>>:-O2;-DNDEBUG>")
  endif()
  target_compile_options(${target} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-fno-semantic-interposition>)
  set_target_properties(${target} PROPERTIES VISIBILITY_INLINES_HIDDEN ON)
  if(BUILD_SHARED_LIBS)
    set_target_properties(${target} PROPERTIES CXX_VISIBILITY_PRESET default)
  endif()
endfunction()

# reelgrad_package(<component> DESCRIPTION <text> [BASE <module>] [FIND <command>...] [MODULES <module>...]
#                  [LIBS <flag>...] [PUBLIC_DEPENDENCIES])
#
# Packages the target reelgrad_<component> as reelgrad::<component> and the pkg-config module
# reelgrad-<component>. The component "reelgrad" is the whole library, and BASE is our module that this one stands on.
# FIND has the CMake commands that define the targets that it links, and MODULES and LIBS say the same to pkg-config.
# Users need these only for a static library, unless PUBLIC_DEPENDENCIES is given.
function(reelgrad_package component)
  cmake_parse_arguments(PARSE_ARGV 1 arg PUBLIC_DEPENDENCIES "DESCRIPTION;BASE" "FIND;MODULES;LIBS")
  string(REPLACE _reelgrad "" target reelgrad_${component})
  string(REPLACE _ - module ${target})
  add_library(reelgrad::${component} ALIAS ${target})

  # Options structs grow, so binaries fit one minor version.
  set_target_properties(${target} PROPERTIES EXPORT_NAME ${component} VERSION ${PROJECT_VERSION}
                        SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
  reelgrad_library_options(${target})
  # The core outlasts a `dlclose`, and may still hold rules and hooks of the libraries on it.
  target_link_options(${target} PRIVATE LINKER:-z,nodelete)
  if(BUILD_SHARED_LIBS AND NOT REELGRAD_BUILD_TESTS AND NOT REELGRAD_BUILD_BENCH)  # these call the kernels
    target_link_options(${target} PRIVATE LINKER:--version-script=${CMAKE_CURRENT_FUNCTION_LIST_DIR}/hidden.map)
  endif()
  if(NOT REELGRAD_INSTALL)
    return()
  endif()

  set(find "")
  set(libs -l${target})
  list(TRANSFORM arg_BASE APPEND " = ${PROJECT_VERSION}" OUTPUT_VARIABLE modules)
  if(arg_PUBLIC_DEPENDENCIES OR NOT BUILD_SHARED_LIBS)
    list(JOIN arg_FIND "\n" find)
    list(APPEND modules ${arg_MODULES})
    list(APPEND libs ${arg_LIBS})
  endif()
  list(JOIN modules ", " modules)
  list(JOIN libs " " libs)
  file(RELATIVE_PATH includes ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
  set(generated ${PROJECT_BINARY_DIR}/package)
  configure_file(${CMAKE_CURRENT_FUNCTION_LIST_DIR}/component.cmake.in ${generated}/${component}-component.cmake @ONLY)
  configure_file(${CMAKE_CURRENT_FUNCTION_LIST_DIR}/component.pc.in ${generated}/${module}.pc @ONLY)

  reelgrad_install_rpath(${target} ${CMAKE_INSTALL_LIBDIR})
  install(TARGETS ${target} EXPORT ${target}-targets INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
  install(EXPORT ${target}-targets NAMESPACE reelgrad:: DESTINATION ${REELGRAD_PACKAGE_DIR})
  install(FILES ${generated}/${component}-component.cmake DESTINATION ${REELGRAD_PACKAGE_DIR})
  install(FILES ${generated}/${module}.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endfunction()
