# reelgrad::images, which decodes pictures and the CSV files that label them. It is a library of its own, so
# that programs which do not read pictures need not link the decoders.

find_package(PNG REQUIRED)
find_package(JPEG REQUIRED)
find_package(GIF 5.1 REQUIRED)
pkg_check_modules(Decoders REQUIRED IMPORTED_TARGET ${REELGRAD_DECODER_MODULES})
find_path(CSV_INCLUDE_DIR csv.h REQUIRED)  # libcsv has no package file
find_library(CSV_LIBRARY csv REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS data/src/images/*.cpp)
add_library(reelgrad_images ${sources})
target_include_directories(reelgrad_images PRIVATE ${PROJECT_SOURCE_DIR})
target_include_directories(reelgrad_images SYSTEM PRIVATE ${CSV_INCLUDE_DIR})
target_link_libraries(reelgrad_images PUBLIC reelgrad
                      PRIVATE fmt::fmt PNG::PNG JPEG::JPEG GIF::GIF PkgConfig::Decoders ${CSV_LIBRARY})

list(JOIN REELGRAD_DECODER_MODULES " " decoders)
reelgrad_package(images DESCRIPTION "Picture and CSV files for reelgrad" BASE reelgrad
  FIND "find_dependency(PNG)" "find_dependency(JPEG)" "find_dependency(GIF)"
       "reelgrad_find_module(Decoders ${decoders})"
  MODULES libpng libjpeg ${REELGRAD_DECODER_MODULES}
  LIBS -lgif -lcsv)
