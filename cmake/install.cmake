# What is installed beside the libraries: the headers, the package's entry point and the program.

foreach(folder IN ITEMS . bindings/c ${REELGRAD_LAYERS})
  install(DIRECTORY ${folder}/include/ TYPE INCLUDE)
endforeach()

write_basic_package_version_file(package/reelgrad-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES cmake/reelgrad-config.cmake ${PROJECT_BINARY_DIR}/package/reelgrad-config-version.cmake
        DESTINATION ${REELGRAD_PACKAGE_DIR})

if(TARGET reelgrad_cli)
  reelgrad_install_rpath(reelgrad_cli ${CMAKE_INSTALL_BINDIR})
  install(TARGETS reelgrad_cli)
endif()
