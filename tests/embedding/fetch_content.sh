#!/usr/bin/env bash
# A project fetches the sources from a git URL and builds a shared library.
# shellcheck source=tests/embedding/common.sh
source "$(dirname "$0")/common.sh"

mkdir repository
cp -r "$root"/{CMakeLists.txt,cmake,include,core,autograd,ops,optim,nn,io,data,onnx,distributed,train,bindings} repository
git -C repository init --quiet --initial-branch=main
git -C repository add .
git -C repository -c user.name=test -c user.email=test@localhost -c commit.gpgSign=false commit --quiet -m sources

project_from_manual host FetchContent
printf '%s\n' 'enable_language(C)' 'add_executable(app_c main.c)' \
  'target_link_libraries(app_c PRIVATE reelgrad::reelgrad)' 'enable_testing()' >>host/CMakeLists.txt
configure host -DREELGRAD_URL="file://$work/repository" -DBUILD_SHARED_LIBS=ON
check_no_inherited_flags host
grep -q -e '-O2 .*kernels/gemm' host/build/compile_commands.json || fail "with no build type, kernels are not optimised"
grep -qx 'CMAKE_BUILD_TYPE:STRING=' host/build/CMakeCache.txt || fail "the host's build type has changed"

# It compiles one folder and one kernel anyway, which shows that the sources find their headers inside another project.
configure_to_reuse host 'unity_ops_src_dense_|kernels/dropout' -DFETCHCONTENT_FULLY_DISCONNECTED=ON
"$CMAKE" --build host/build --parallel 2 >log || fail "$(cat log)"
host/build/app
host/build/app_c

built=$(find host/build -type f \( -name '*.so*' -o -name '*.a' -o -path '*/bin/*' \) -printf '%f\n' | LC_ALL=C sort | xargs)
[[ $built =~ ^libreelgrad\.so[.0-9]+\ libreelgrad_core\.so[.0-9]+$ ]] || fail "more was built than the libraries: $built"
! grep -rq add_test host/build --include=CTestTestfile.cmake || fail "the host has our tests"
"$CMAKE" --install host/build --prefix "$work/prefix" >/dev/null
[[ ! -e prefix ]] || fail "the host installs our files"
nm -D --defined-only host/build/_deps/reelgrad-build/libreelgrad{,_core}.so >symbols
! grep -m 5 -E ' _ZNK?(8reelgrad7kernels|3fmt|6spdlog|8nlohmann|3tbb|3hwy)' symbols || fail "internals are exported"

stripped_bytes() { strip -o stripped.so "host/build/_deps/reelgrad-build/$1" && stat -c %s stripped.so; }
core=$(stripped_bytes libreelgrad_core.so)
whole=$((core + $(stripped_bytes libreelgrad.so)))
echo "stripped, the core has $core bytes and the whole library $whole"
[[ $(setting CMAKE_BUILD_TYPE) == Release ]] || exit 0
((core <= 4500000)) || fail "the core has more than 4.5 MB"
((whole <= 6000000)) || fail "the whole library has more than 6 MB"
