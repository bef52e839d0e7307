#!/usr/bin/env bash
# Builds each C and C++ sample of the manual against an installation, through pkg-config, and runs it. Checks the
# commands and flags of the shell samples against the program's help.
# shellcheck source=tests/embedding/common.sh
source "$(dirname "$0")/common.sh"
shopt -s nullglob

install_and_move
pages=("$root"/README*.md "$root"/docs/*.md)
for page in "${pages[@]}"; do extract_samples "$page"; done

prepare_compilers
programs=(samples/*.c samples/*.cpp)
((${#programs[@]} > 0)) || fail "there are no samples"
for sample in "${programs[@]}"; do
  if [[ $sample == *.compile-only.* ]]; then build_program "$sample"; else build_program "$sample" run; fi
done

# The shell samples, fenced or indented, one command to a line.
{ cat /dev/null samples/*.{sh,bash,shell,console,text} && sed -n 's/^    //p' "${pages[@]}"; } |
  sed -e ':join' -e '/\\$/{N;s/\\\n//;bjoin}' | sed -E 's/(^| )#.*//; s/ (&&|\||;) /\n/g' >commands
while read -r task; do
  "$root/run" help | grep "^  $task " >/dev/null || fail "there is no ./run $task"
done < <(sed -nE 's/.*\.\/run ([a-z]+).*/\1/p' commands | sort -u)
[[ -e prefix/bin/reelgrad ]] || exit 0
while read -r command arguments; do
  echo "reelgrad $command $arguments"
  help=$(reelgrad "$command" --help)
  grep -q "reelgrad $command" <<<"$help" || fail "there is no command $command"
  while read -r flag; do
    grep -qE -e "$flag([ ,]|$)" <<<"$help" || fail "reelgrad $command has no $flag"
  done < <(grep -oE -e '--[a-z-]+' <<<"$arguments")
done < <(sed -nE 's/^ *(\$ )?([A-Z_]+=[^ ]* )*(mpi(run|exec) .* )?([^ ]*\/)?reelgrad ([a-z])/\6/p' commands)
