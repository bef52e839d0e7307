# On its own, the project builds the optional parts whose dependencies it finds. Inside another, it builds none.

find_package(PkgConfig REQUIRED)

# Anywhere, it builds the core alone if the libraries that files need are missing.
option(REELGRAD_CORE_ONLY "Build reelgrad::core, which reads and writes no files, and nothing else" OFF)
if(NOT REELGRAD_CORE_ONLY)
  find_package(ZLIB QUIET)
  find_package(nlohmann_json CONFIG QUIET)
  pkg_check_modules(Utf8proc QUIET IMPORTED_TARGET libutf8proc)
  find_path(PROTOZERO_INCLUDE_DIR protozero/pbf_writer.hpp)  # headers only, with no package file
  set(protozero_FOUND ${PROTOZERO_INCLUDE_DIR})
  foreach(name IN ITEMS ZLIB nlohmann_json Utf8proc protozero)
    if(NOT ${name}_FOUND)
      message(WARNING "${name} is not found, so only reelgrad::core is built. REELGRAD_CORE_ONLY=ON asks for that.")
      set(REELGRAD_CORE_ONLY ON)
    endif()
  endforeach()
endif()

set(REELGRAD_DECODER_MODULES libexif libwebpdemux libtiff-4 libheif)
set(has_image_libraries OFF)
set(has_cli_libraries OFF)
if(PROJECT_IS_TOP_LEVEL AND NOT REELGRAD_CORE_ONLY)
  find_package(PNG QUIET)
  find_package(JPEG QUIET)
  find_package(GIF 5.1 QUIET)
  pkg_check_modules(Decoders QUIET ${REELGRAD_DECODER_MODULES})
  find_library(CSV_LIBRARY csv)
  find_package(CLI11 CONFIG QUIET)
  if(PNG_FOUND AND JPEG_FOUND AND GIF_FOUND AND Decoders_FOUND AND CSV_LIBRARY)
    set(has_image_libraries ON)
  endif()
endif()

option(REELGRAD_WITH_IMAGES "Build reelgrad::images, which decodes pictures and CSV files" ${has_image_libraries})
if(PROJECT_IS_TOP_LEVEL AND REELGRAD_WITH_IMAGES AND CLI11_FOUND)
  set(has_cli_libraries ON)
endif()
option(REELGRAD_BUILD_CLI "Build the reelgrad program, which needs reelgrad::images" ${has_cli_libraries})

if(PROJECT_IS_TOP_LEVEL)
  message(STATUS "REELGRAD_WITH_IMAGES, which needs libpng, libjpeg, libexif, libwebp, libtiff, giflib, libheif "
                 "and libcsv: ${REELGRAD_WITH_IMAGES}")
  message(STATUS "REELGRAD_BUILD_CLI, which needs those and CLI11: ${REELGRAD_BUILD_CLI}")
endif()
