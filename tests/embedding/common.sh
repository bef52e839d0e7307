# shellcheck shell=bash
# What the scripts here share. Each takes the build folder, and works in a new folder outside the checkout.
set -euo pipefail

build=$(cd "$1" && pwd)
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
: "${CMAKE:=cmake}" "${CC:=cc}" "${CXX:=c++}"

fail() { echo "FAILED: $*" >&2 && exit 1; }

# Installs the build, moves it to $work/prefix, and lets CMake, pkg-config and the shell find it there.
install_and_move() {
  "$CMAKE" --install "$build" --prefix "$work/first" >/dev/null
  mv first prefix
  libraries=$(dirname "$(dirname "$(find "$work/prefix" -name reelgrad-core.pc)")")
  export CMAKE_PREFIX_PATH=$work/prefix:${CMAKE_PREFIX_PATH:-}
  export PKG_CONFIG_PATH=$libraries/pkgconfig:${PKG_CONFIG_PATH:-}
  export PATH=$work/prefix/bin:$PATH
}

# extract_samples PAGE: writes each fenced block to samples/PAGE-LINE.LANGUAGE. The name of one that follows the
# line <!-- compile only --> has .compile-only before the language.
extract_samples() {
  mkdir -p samples
  awk -v page="samples/$(basename "$1" .md)" '
    /^ *```/ && file { close(file); file = ""; next }
    /^ *```/ { sub(/^ *```/, ""); file = page "-" NR mark "." ($1 == "" ? "text" : $1); printf "" >file; next }
    file { print >file; next }
    NF { mark = /<!-- compile only -->/ ? ".compile-only" : "" }' "$1"
}

# project_from_manual FOLDER WORD: a project whose CMakeLists.txt is the manual's sample that has the word.
project_from_manual() {
  extract_samples "$root/docs/embedding.md"
  mkdir "$1"
  cp "$(grep -l "$2" samples/embedding-*.cmake)" "$1/CMakeLists.txt"
  cp "$root/examples/first_step.cpp" "$1/main.cpp"
  cp "$root/examples/adapt.c" "$1/main.c"
}

# configure FOLDER [CMAKE_ARGUMENTS]
configure() {
  "$CMAKE" -S "$1" -B "$1/build" -G Ninja -DCMAKE_EXPORT_COMPILE_COMMANDS=ON --log-level=WARNING "${@:2}"
}

setting() { sed -n "s/^$1:[A-Z]*=//p" "$build/CMakeCache.txt"; }

# configure_to_reuse FOLDER PATTERN [CMAKE_ARGUMENTS]: our objects are the same in every kind of library, so the project
# copies them from the tested build, but for those that match the pattern.
configure_to_reuse() {
  cat >reuse <<'END'
#!/usr/bin/env bash
object=${*: -3:1}
built=$TESTED_BUILD/${object#_deps/reelgrad-build/}
[[ -e $built && ! $object =~ $COMPILED_ANYWAY ]] || exec "$@"
cp "$built" "$object"
END
  chmod +x reuse
  export TESTED_BUILD=$build COMPILED_ANYWAY=$2
  configure "$1" -DCMAKE_CXX_COMPILER_LAUNCHER="$work/reuse" -DCMAKE_UNITY_BUILD="$(setting CMAKE_UNITY_BUILD)" \
    -DREELGRAD_TARGETS="$(setting REELGRAD_TARGETS)" "${@:3}"
}

# check_no_inherited_flags FOLDER: the project's own sources get our headers and standard, and nothing else.
check_no_inherited_flags() {
  local commands
  commands=$(grep -E "\"command\".* -c $work/$1/main\." "$1/build/compile_commands.json") || fail "$1 has no main"
  ! grep -E ' -[DWfO]' <<<"$commands" || fail "$1 inherits flags"
}

# Readies `build_program` for the installation, with the flags that pkg-config gives.
prepare_compilers() {
  local includes warnings=(-Wall -Wextra -Wpedantic -Werror)
  mapfile -t modules < <(basename -s .pc "$libraries"/pkgconfig/*.pc | sort -r)
  read -ra includes < <(pkg-config --cflags "${modules[@]}")
  read -ra links < <(pkg-config --libs "${modules[@]}")
  cc=("$CC" -std=c99 "${warnings[@]}" "${includes[@]}")
  cxx=("$CXX" -std=c++20 "${warnings[@]}" "${includes[@]}" -DOMPI_SKIP_MPICXX) # Open MPI's C++ part warns
  # g++ takes this in place of the header, and so compiles each program several times faster.
  "${cxx[@]}" -x c++-header -w -c prefix/include/reelgrad/reelgrad.h -o prefix/include/reelgrad/reelgrad.h.gch
}

# build_program SOURCE [run]
build_program() {
  local compiler=("${cxx[@]}")
  echo "$1"
  if grep -q '#include.*mpi\.h' "$1" && [[ ${modules[*]} != *mpi* ]]; then
    echo "  skipped: this build has no MPI"
    return
  fi
  [[ $1 != *.c ]] || compiler=("${cc[@]}")
  mkdir "$1.run"
  "${compiler[@]}" "$1" -o "$1.run/app" "${links[@]}" -Wl,-rpath,"$libraries"
  (($# == 1)) || (cd "$1.run" && ./app >/dev/null) || fail "$1 does not run"
}
