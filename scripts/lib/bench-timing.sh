# shellcheck shell=bash
# The start of each benchmark that runs inside the lab.
set -euo pipefail
cd "$(mktemp -d)"
exec 3>&1 >/dev/null

# timed FILE COMMAND...: appends the microseconds that the command took.
timed() {
    local start=${EPOCHREALTIME/./}
    "${@:2}" </dev/null
    echo $((${EPOCHREALTIME/./} - start)) >>"$1"
}

median() {
    sort -n "$1" | awk '{ value[NR] = $1 } END { print value[int((NR + 1) / 2)] }'
}

# report NAME BASELINE-NAME TARGET
report() {
    awk -v name="$1" -v other="$2" -v target="$3" -v ours="$(median "$1.ours")" -v theirs="$(median "$1.theirs")" \
        -v runs="$(wc -l <"$1.ours")" 'BEGIN {
        ratio = ours / theirs
        printf "%-11s %6.0f ms   %-22s %6.0f ms   ratio %.2f (target %s, medians of %d)\n",
            name, ours / 1000, other, theirs / 1000, ratio, target, runs
        exit target != "none" && ratio > target
    }' >&3
}
