#!/bin/sh
# Stands in for the program that it is named after, in the root that fake_guest.py makes. Its state is in /fake:
#
#   offers     "ORIGIN NAME VERSION [empty]", newest first; NVIDIA's count once its repository has been added
#   installed  "NAME VERSION"
#   calls      every command line
#   fail       "PATTERN<TAB>OUTPUT": the next command that matches prints that and fails, and the line is used up

program=${0##*/}
echo "$program $*" >>/fake/calls
if [ -s /fake/fail ] && IFS='	' read -r pattern output </fake/fail && echo "$program $*" | grep -qE "$pattern"; then
    sed -i 1d /fake/fail
    printf %b "$output" >&2
    exit 100
fi
for last; do :; done

needs_root() {
    [ "$(id -u)" -eq 0 ] || [ -n "$THROUGH_SUDO" ] || { echo "$program: not root" >&2 && exit 1; }
}

offers() {
    if [ -e /fake/has-nvidia ]; then cat /fake/offers; else grep -v '^nvidia ' /fake/offers; fi
}

provide() {
    ln -sf /fake/program "/usr/bin/$1"
}

build() {
    [ ! -e /fake/build-fails ] && [ -e /fake/source ] || return 0
    for headers in /lib/modules/*/build; do
        install -D /fake/source "${headers%/*}/extra/nvidia.ko"
        echo extra/nvidia.ko: >"${headers%/*}/modules.dep"
    done
}

add_kernel() {
    mkdir -p "/lib/modules/$1" && touch "/lib/modules/$1/$2"
}

install_one() {
    found=$(offers | awk -v wanted="$1" -v pin="$(cat /fake/pin 2>/dev/null)" '
        wanted == $2 "=" $3 || wanted == $2 "-" $3 { print $2, $3; exit }
        wanted == $2 && ($2 !~ /dkms/ || pin == "" || $1 == "nvidia" && index($3, pin) == 1) { print $2, $3; exit }')
    name=${found% *} version=${found#* }
    echo "${found:-$1 1}" >>/fake/installed
    case ${name:-$1} in
    nvidia-driver-pinning-*) echo "${name##*-}" >/fake/pin ;;
    nvidia-headless-*) install_one "nvidia-dkms-${1#nvidia-headless-}" ;;
    *dkms*)
        case $name in *open*) license="Dual MIT/GPL" ;; *) license=NVIDIA ;; esac
        printf 'version %s\nlicense %s\n' "${version%%-*}" "$license" >/fake/source
        for library in libcuda libnvidia-ml libnvidia-ptxjitcompiler; do
            touch "/fake/$library.so.${version%%-*}"
            ln -sf "$library.so.${version%%-*}" "/fake/$library.so.1"
        done
        provide nvidia-smi
        build
        ;;
    nvidia-fabric*) provide nv-fabricmanager && echo "version is : ${version%%-*}" >/fake/nv-fabricmanager ;;
    *cuda-toolkit*) provide nvcc && echo "Cuda compilation tools, release $version" >/fake/nvcc ;;
    epel-release | */epel-release-*) provide crb ;;
    linux-image-*) add_kernel "$(cat /fake/newest-kernel)" modules.order ;;
    linux-headers-[0-9]*) add_kernel "${1#linux-headers-}" build ;;
    linux-headers-*) add_kernel "$(cat /fake/newest-kernel)" build ;;
    kernel-devel) add_kernel "$version" build ;;
    kernel-[0-9]*) add_kernel "${1#kernel-}" modules.order ;;
    esac
}

case "$program $1" in
"apt-get install" | "dnf install")
    needs_root
    shift
    for word; do
        case $word in -* | Dpkg::*) ;; *) install_one "$word" ;; esac
    done
    printf 'chatter without an end of line'
    ;;
"apt-get indextargets")
    awk '/^Components:/ { for (i = 2; i <= NF; i++) print $i, FILENAME ":1" }
         /^deb .*mirror/ { sub(/#.*/, ""); for (i = 4; i <= NF; i++) print $i, FILENAME ":" FNR }' \
        /etc/apt/sources.list /etc/apt/sources.list.d/*
    ;;
"apt-cache pkgnames") offers | cut -d ' ' -f 2 | sort -u ;;
"apt-cache madison")
    offers | awk -v names="$* " 'index(names, " " $2 " ") {
        print $2, "|", $3, "|", ($1 == "nvidia" ? "https://n/compute/cuda/repos/x" : "http://mirror"), " Packages" }'
    ;;
"apt-cache show")
    offers | awk -v name="$last" '
        $2 == name { print "Version: " $3 "\nDepends: " ($4 ? "nvidia-dkms-1" : "dkms"); exit }'
    ;;
"dpkg --audit") cat /fake/audit 2>/dev/null ;;
"dpkg --install" | "dnf config-manager") needs_root && touch /fake/has-nvidia && install_one cuda-keyring ;;
"dpkg-query "*) cut -d ' ' -f 1 /fake/installed | grep -x "$(echo "$last" | sed 's/\*/.&/')" | sed 's/^/installed /' ;;
"rpm "*) grep -q "^$last " /fake/installed ;;
"dnf repoquery")
    format=$(echo "$6" | sed 's/-%{release}.%{arch}//; s/%{name}/\\1/g; s/%{version}/\\2/g')
    shift 6
    offers | sed -nE "s/^[a-z]+ ($(echo "$*" | sed 's/ /|/g; s/\*/[^ ]*/g')) ([^ ]+)$/$format/p"
    ;;
"dkms autoinstall") needs_root && build ;;
"ldconfig -p") for file in /fake/lib*.so.1; do printf '\t%s (libc6,x86-64) => %s\n' "${file##*/}" "$file"; done ;;
"modinfo -F") sed -n "s/^$2 //p" "$3" ;;
"modprobe --showconfig") cat /etc/modprobe.d/* 2>/dev/null ;;
"modprobe "*) needs_root && ! grep . /fake/refusal 2>/dev/null ;;
"systemctl --quiet") [ -e "/fake/$2" ] ;;
"systemctl enable") needs_root && touch /fake/is-enabled ;;
"systemctl start") needs_root && touch /fake/is-active ;;
"uname -r") cat /fake/kernel ;;
"uname -m") echo x86_64 ;;
"nvcc "* | "nv-fabricmanager "*) cat "/fake/$program" ;;
"sudo -n") shift && THROUGH_SUDO=yes exec "$@" ;;
*) needs_root ;;
esac
