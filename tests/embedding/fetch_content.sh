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

# Each object is the same in a static library, so this copies those that the tested build has. It compiles one
# folder and one kernel anyway, which shows that the sources find their headers inside another project.
cat >reuse <<'END'
#!/usr/bin/env bash
object=${*: -3:1}
built=$TESTED_BUILD/${object#_deps/reelgrad-build/}
[[ -e $built && ! $object =~ unity_ops_src_dense_|kernels/dropout ]] || exec "$@"
cp "$built" "$object"
END
chmod +x reuse
export TESTED_BUILD=$build
setting() { sed -n "s/^$1:[A-Z]*=//p" "$build/CMakeCache.txt"; }
configure host -DCMAKE_CXX_COMPILER_LAUNCHER="$work/reuse" -DCMAKE_UNITY_BUILD="$(setting CMAKE_UNITY_BUILD)" \
  -DREELGRAD_TARGETS="$(setting REELGRAD_TARGETS)" -DFETCHCONTENT_FULLY_DISCONNECTED=ON
"$CMAKE" --build host/build --parallel 2 >log || fail "$(cat log)"
host/build/app
host/build/app_c

built=$(find host/build -type f \( -name '*.so*' -o -name '*.a' -o -path '*/bin/*' \) -printf '%f\n')
[[ $built =~ ^libreelgrad\.so[.0-9]+$ ]] || fail "more was built than the library: $built"
! grep -rq add_test host/build --include=CTestTestfile.cmake || fail "the host has our tests"
"$CMAKE" --install host/build --prefix "$work/prefix" >/dev/null
[[ ! -e prefix ]] || fail "the host installs our files"
nm -D --defined-only host/build/_deps/reelgrad-build/libreelgrad.so >symbols
! grep -m 5 -E ' _ZNK?(8reelgrad7kernels|3fmt|6spdlog|8nlohmann|3tbb|3hwy)' symbols || fail "internals are exported"

strip -o stripped.so host/build/_deps/reelgrad-build/libreelgrad.so
bytes=$(stat -c %s stripped.so)
echo "the stripped library has $bytes bytes"
[[ $(setting CMAKE_BUILD_TYPE) != Release ]] || ((bytes <= 5000000)) || fail "that is more than 5 MB"
