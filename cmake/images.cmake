# reelgrad::images, which decodes PNG and JPEG files. It is a library of its own, so that programs which do
# not read pictures need not link the decoders.

find_package(PNG REQUIRED)
find_package(JPEG REQUIRED)
pkg_check_modules(Exif REQUIRED IMPORTED_TARGET libexif)

file(GLOB sources CONFIGURE_DEPENDS data/src/images/*.cpp)
add_library(reelgrad_images ${sources})
add_library(reelgrad::images ALIAS reelgrad_images)
target_include_directories(reelgrad_images PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(reelgrad_images PUBLIC reelgrad PRIVATE fmt::fmt PNG::PNG JPEG::JPEG PkgConfig::Exif)

reelgrad_package(images DESCRIPTION "PNG and JPEG files for reelgrad"
  FIND "find_dependency(PNG)" "find_dependency(JPEG)" "reelgrad_find_module(Exif libexif)"
  MODULES libpng libjpeg libexif)
