# shellcheck shell=sh
# Runs under the guest's sh, which reads it from standard input. It fetches the probe through that same input, runs
# it, and removes it. gpuvm sends a file only when asked, so that no read-ahead can swallow a part of it.
#
# gpuvm calls: bootstrap LOADER LIBRARIES PROBE-ARGUMENT...

fail() {
    echo "$1" >&2
    exit 1
}

fetch() {
    echo "gpuvm:send $1"
    read -r size
    head -c "$size" >"$folder/$1" && chmod 700 "$folder/$1" && [ "$(wc -c <"$folder/$1")" -eq "$size" ] && return
    fail "could not store the probe in $folder"
}

# Hardened guests mount /tmp with noexec.
make_folder() {
    for parent in "${TMPDIR:-/tmp}" /var/tmp /dev/shm "${XDG_RUNTIME_DIR:-/tmp}" "$HOME"; do
        folder=$(mktemp -d "$parent/gpuvm.XXXXXX" 2>/dev/null) || continue
        echo '#!/bin/sh' >"$folder/trial" && chmod 700 "$folder/trial" && "$folder/trial" 2>/dev/null && return
        rm -rf "$folder"
    done
    fail "no temporary folder, nor the home folder, can hold a program"
}

bootstrap() {
    loader=$1
    libraries=$2
    shift 2
    printf '\ngpuvm:hello %s %s\n' "$(uname -s)" "$(uname -m)"
    read -r _ || exit 1

    folder=
    trap '[ -z "$folder" ] || rm -rf "$folder"' EXIT
    trap 'exit 1' HUP INT TERM PIPE
    make_folder
    fetch probe
    if "$folder/probe" --version >/dev/null 2>&1; then
        set -- "$folder/probe" "$@"
    else
        # The guest's C library is older than the probe's, so the host's comes along. That loader reads the guest's
        # ld.so.cache, but does not know the guest's default folders.
        for name in $loader $libraries; do
            fetch "$name"
        done
        path=$folder${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}:/usr/lib64:/lib64
        set -- "$folder/$loader" --library-path "$path" "$folder/probe" "$@"
    fi
    echo gpuvm:report
    "$@"
    exit
}
