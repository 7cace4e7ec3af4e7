# shellcheck shell=bash
# What comes before each block of commands from the docs.
exec 2>&1
# shellcheck source=/dev/null
[[ ! -e $LAB/.session ]] || source "$LAB/.session"
trap '{ export -p; printf "cd %q\n" "$PWD"; } >"$LAB/.session"' EXIT
set -eo pipefail

# The lab's user is root already.
sudo() { "$@"; }

# Stops a `run --watch` of one step once its first round has ended. It fails if that did.
first_round() {
  "$@" >"$LAB/.round" 2>&1 &
  until grep -qsE '^error:|: (changed in|unchanged in|failed:)' "$LAB/.round"; do sleep 0.05; done
  kill $! 2>/dev/null || true
  wait $! || true
  cat "$LAB/.round"
  grep -q 'changed in' "$LAB/.round"
}

# For a `bootwright run` that needs more machines than a walk has: parses it, and checks the plan with its vars.
vet() {
  local word arguments=()
  "$@" --help >/dev/null
  for word in "${@:3}"; do [[ $word == --watch ]] || arguments+=("$word"); done
  bootwright check "${arguments[@]}"
}
