#!/usr/bin/env bash
# Projects in C++ and in C use an installation that has been moved.
# shellcheck source=tests/embedding/common.sh
source "$(dirname "$0")/common.sh"

install_and_move
! grep -rIl -e "$root" -e "$build" -e "$work/first" prefix || fail "these name the place where they were made"

project_from_manual cpp 'find_package(reelgrad 0.3 REQUIRED)'
configure cpp
check_no_inherited_flags cpp
"$CMAKE" --build cpp/build
cpp/build/app

# consumer FOLDER LANGUAGE FIND_ARGUMENTS SOURCE TARGET
consumer() {
  mkdir -p "$1"
  printf '%s\n' 'cmake_minimum_required(VERSION 3.22)' "project(consumer $2)" "find_package(reelgrad $3)" \
    "add_executable(app $4)" "target_link_libraries(app PRIVATE $5)" >"$1/CMakeLists.txt"
}

consumer c C REQUIRED "$root/examples/adapt.c" reelgrad::reelgrad
configure c
"$CMAKE" --build c/build
c/build/app

# refused FIND_ARGUMENTS TARGET MESSAGE
refused() {
  consumer c C "$1" "$root/examples/adapt.c" "$2"
  ! configure c >log 2>&1 || fail "find_package(reelgrad $1) gives $2"
  grep -q "$3" log || fail "$(cat log)"
}
refused '999 REQUIRED' reelgrad::reelgrad 'version "999"'
refused 'REQUIRED COMPONENTS absent' reelgrad::reelgrad '"absent"'
refused REQUIRED reelgrad::images 'reelgrad::images'
consumer c C '0.0.1 REQUIRED OPTIONAL_COMPONENTS absent' "$root/examples/adapt.c" reelgrad::reelgrad
configure c

if pkg-config --exists reelgrad-images; then
  consumer cpp CXX 'REQUIRED COMPONENTS images' main.cpp reelgrad::images
  cat >cpp/main.cpp <<'END'
#include <reelgrad/core/error.h>
#include <reelgrad/data/image.h>
int main() {
  try {
    reelgrad::decode_image("absent.png");
  } catch (const reelgrad::FileError&) {
    return 0;
  }
  return 1;
}
END
  "$CMAKE" --build cpp/build
  cpp/build/app
fi

if pkg-config --exists reelgrad-mpi; then
  consumer ranks CXX 'REQUIRED COMPONENTS mpi' "$root/examples/data_parallel.cpp" reelgrad::mpi
  configure ranks
  "$CMAKE" --build ranks/build
fi

if [[ -e $build/bin/reelgrad ]]; then
  if [[ -e $build/libreelgrad.a ]]; then
    ! readelf -d "$build/bin/reelgrad" | grep -E 'R(UN)?PATH.*(\[:|::|:\])' || fail "it searches the current folder"
  fi
  # One grey pixel, as a PNG file.
  base64 -d >grey.png <<<iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNoAAAAggCBd81ytgAAAABJRU5ErkJggg==
  prefix/bin/reelgrad predict adapted.safetensors grey.png | grep upper || fail "the program cannot use a model from C"
fi
