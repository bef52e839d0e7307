# On its own, the project builds the optional parts whose dependencies it finds. Inside another, it builds none.

set(REELGRAD_DECODER_MODULES libexif libwebpdemux libtiff-4 stb)
set(has_image_libraries OFF)
set(has_cli_libraries OFF)
if(PROJECT_IS_TOP_LEVEL)
  find_package(PkgConfig REQUIRED)
  find_package(PNG QUIET)
  find_package(JPEG QUIET)
  pkg_check_modules(Decoders QUIET ${REELGRAD_DECODER_MODULES})
  find_library(CSV_LIBRARY csv)
  find_package(CLI11 CONFIG QUIET)
  if(PNG_FOUND AND JPEG_FOUND AND Decoders_FOUND AND CSV_LIBRARY)
    set(has_image_libraries ON)
  endif()
endif()

option(REELGRAD_WITH_IMAGES "Build reelgrad::images, which decodes pictures and CSV files" ${has_image_libraries})
if(PROJECT_IS_TOP_LEVEL AND REELGRAD_WITH_IMAGES AND CLI11_FOUND)
  set(has_cli_libraries ON)
endif()
option(REELGRAD_BUILD_CLI "Build the reelgrad program, which needs reelgrad::images" ${has_cli_libraries})

if(PROJECT_IS_TOP_LEVEL)
  message(STATUS "REELGRAD_WITH_IMAGES, which needs libpng, libjpeg, libexif, libwebp, libtiff, stb and libcsv: "
                 "${REELGRAD_WITH_IMAGES}")
  message(STATUS "REELGRAD_BUILD_CLI, which needs those and CLI11: ${REELGRAD_BUILD_CLI}")
endif()
