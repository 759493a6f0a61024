# shellcheck shell=bash
# What the entry points in scripts/ share: paths, root, packages and the build.

top=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
build=${GPUVM_BUILD:-$top/build}
cache=${GPUVM_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/gpuvm}
export GPUVM_BUILD=$build GPUVM_CACHE=$cache
export PATH=$PATH:/usr/sbin:/sbin

say() {
    printf '==> %s\n' "$*" >&2
}

die() {
    printf 'error: %s\n' "$1" >&2
    [[ $# -lt 2 ]] || printf '  fix: %s\n' "$2" >&2
    exit 1
}

as_root() {
    if [[ $EUID -eq 0 ]]; then
        "$@"
    else
        command -v sudo >/dev/null || die "'$*' needs root, and sudo is not installed" "run this script as root"
        sudo "$@"
    fi
}

is_installed() {
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$1" 2>/dev/null) == installed* ]]
}

# Installs the named packages that are missing, and upgrades none that is there.
install_packages() {
    local package missing=()
    command -v apt-get >/dev/null || die "this script installs Debian or Ubuntu packages" \
        "see docs/development.md to build by hand"
    for package in "$@"; do
        is_installed "$package" || missing+=("$package")
    done
    [[ ${#missing[@]} -gt 0 ]] || return 0
    say "Installing ${missing[*]}"
    as_root apt-get update -qq >&2
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" >&2
}

# The same for packages that would start a daemon. The tests need only their programs and accounts, and a machine
# should not gain an sshd on all its addresses by running them.
install_servers() {
    local package missing=() policy=/usr/sbin/policy-rc.d
    for package in "$@"; do
        is_installed "$package" || missing+=("$package")
    done
    [[ ${#missing[@]} -gt 0 ]] || return 0
    (
        if [[ ! -e $policy ]]; then
            trap 'as_root rm -f "$policy"' EXIT
            printf '#!/bin/sh\nexit 101\n' | as_root install /dev/stdin "$policy"
        fi
        install_packages "${missing[@]}"
    )
    say "Installed ${missing[*]} without starting them; systemd will at the next boot, unless you disable them"
}

# fetch_from_conda NAME PACKAGE, into that folder of the cache. Does nothing if there is no conda client.
fetch_from_conda() {
    local client
    client=$(command -v micromamba mamba conda | head -n 1) || true
    [[ ! -d $cache/$1/conda-meta && -n $client ]] || return 0
    say "Fetching $2 from conda-forge"
    "$client" create --yes --quiet --prefix "$cache/$1" --override-channels --channel conda-forge --no-deps "$2" >&2
}

# build_project FOLDER [CMAKE-OPTION...]
build_project() {
    local folder=$1
    shift
    install_packages g++ clang cmake ninja-build pkg-config libvirt-dev libpciaccess-dev libxml2-dev libcli11-dev \
        nlohmann-json3-dev rapidjson-dev libspdlog-dev libarchive-dev catch2 pci.ids
    say "Building in $folder"
    cmake -S "$top" -B "$folder" -G Ninja --log-level=WARNING "$@" >&2
    cmake --build "$folder" --parallel "$(nproc)" >&2
}

# From here on scripts/lab acts on a lab of this script's own, which ends with the script.
use_private_lab() {
    GPUVM_LAB=$(mktemp -d /tmp/gpuvm-lab.XXXXXX)
    export GPUVM_LAB
    trap '"$top/scripts/lab" down; rm -rf "$GPUVM_LAB"' EXIT
}
