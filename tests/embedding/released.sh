#!/usr/bin/env bash
# Programs that were written against version 0.1 work, unchanged, with today's installation.
# shellcheck source=tests/embedding/common.sh
source "$(dirname "$0")/common.sh"

install_and_move
prepare_compilers
cp -r "$root/tests/released/examples" examples

sed 's/.*/#include <&>/' "$root/tests/released/headers.txt" >headers.cpp
[[ ${modules[*]} == *mpi* ]] || sed -i '/mpi\.h/d' headers.cpp
while read -r header; do
  [[ -f prefix/include/$header ]] || fail "$header is no longer installed"
done <"$root/tests/released/headers.txt"
"${cxx[@]}" -fsyntax-only headers.cpp

for example in examples/*; do
  case $example in
    */fashion_mnist.cpp | */data_parallel.cpp) build_program "$example" ;; # these need a data set, or mpirun
    *) build_program "$example" run ;;
  esac
done
