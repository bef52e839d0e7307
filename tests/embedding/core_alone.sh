#!/usr/bin/env bash
# On a machine without zlib, utf8proc, JSON or protozero, the core builds, and so does a program on it.
# shellcheck source=tests/embedding/common.sh
source "$(dirname "$0")/common.sh"

cat >pkg-config-without <<'END'
#!/usr/bin/env bash
[[ ! $* =~ zlib|utf8proc ]] && exec pkg-config "$@"
END
chmod +x pkg-config-without
absent=(--no-warn-unused-cli -DPKG_CONFIG_EXECUTABLE="$work/pkg-config-without" -DCMAKE_DISABLE_FIND_PACKAGE_ZLIB=ON
  -DCMAKE_DISABLE_FIND_PACKAGE_nlohmann_json=ON -DCMAKE_IGNORE_PATH="$(setting PROTOZERO_INCLUDE_DIR);/usr/include")

# Its installation has the whole library too.
install_and_move
project_from_manual app 'COMPONENTS core'
cp "$root/examples/gradient_penalty.cpp" app/main.cpp
configure app "${absent[@]}"
check_no_inherited_flags app
"$CMAKE" --build app/build
app/build/app
cp app/build/CMakeFiles/app.dir/main.cpp.o main.o

# Links the program again, with the flags of pkg-config.
run_through_pkg_config() {
  local links
  read -ra links < <(pkg-config --libs reelgrad-core)
  [[ ! " ${links[*]} " =~ \ -l(z|utf8proc|reelgrad)\  ]] || fail "the core links ${links[*]}"
  "$CXX" main.o -o linked "${links[@]}" -Wl,-rpath,"$libraries"
  ./linked
}
run_through_pkg_config

# The sources, of which only the core can be built.
mkdir sources
cp -r "$root"/{CMakeLists.txt,cmake,include,core,autograd,ops,optim,nn,io,data,onnx,distributed,train,bindings} sources
configure_to_reuse sources '^$' "${absent[@]}" -DBUILD_SHARED_LIBS=ON 2>log || fail "$(cat log)"
for name in ZLIB nlohmann_json Utf8proc protozero; do
  grep -q "$name is not found" log || fail "$name is not named as missing: $(cat log)"
done
"$CMAKE" --build sources/build --parallel 2 >log || fail "$(cat log)"
! readelf -d sources/build/libreelgrad_core.so | grep -E 'NEEDED.*lib(z|utf8proc)\.' || fail "the core needs these"

rm -r prefix app/build
build=$work/sources/build install_and_move
[[ ! -e $libraries/pkgconfig/reelgrad.pc ]] || fail "more than the core is installed"
configure app "${absent[@]}"
run_through_pkg_config

sed -i 's/ COMPONENTS core//' app/CMakeLists.txt
! configure app >log 2>&1 || fail "find_package gives a whole library that was not built"
tr -s ' \n' ' ' <log | grep -q 'ask for COMPONENTS core' || fail "$(cat log)"
! configure sources -DREELGRAD_BUILD_PYTHON=ON >log 2>&1 || fail "the Python module is built on the core"
grep -q 'needs the whole library' log || fail "$(cat log)"
