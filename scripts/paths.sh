# shellcheck shell=bash
# Where scripts/setup puts what it installs. Exported, because root's home is another one.

declare -r last_release=d039a71 first_release=d039a71
declare -r cache="${XDG_CACHE_HOME:-$HOME/.cache}/cleat"
export CLEAT_PEERS="${CLEAT_PEERS:-$cache/peers}"
export CLEAT_KERNEL="${CLEAT_KERNEL:-$cache/kernel}"
export CLEAT_RELEASED_BIN="${CLEAT_RELEASED_BIN:-$cache/released/$last_release/cleat}"
export CLEAT_BASELINE_BIN="${CLEAT_BASELINE_BIN:-$cache/baseline/$first_release/cleat}"
