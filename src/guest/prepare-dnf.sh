# shellcheck shell=sh disable=SC2154 # the variables are those of prepare.sh
# The recipe for RHEL, Rocky Linux, AlmaLinux and CentOS Stream. prepare.sh says what each recipe provides.

dnf_install() {
    change "install $*" dnf install --assumeyes --allowerasing --setopt=install_weak_deps=False "$@"
}

# dnf_list FORMAT PATTERN..., across all module streams.
dnf_list() {
    format=$1
    shift
    as_root dnf repoquery --quiet --assumeyes --disable-modular-filtering --queryformat "$format" "$@"
}

dnf_begin() {
    rpm --quiet --query dnf-plugins-core || dnf_install dnf-plugins-core
}

# DKMS comes from EPEL, which needs the CRB repository.
dnf_add_nvidia() {
    epel='epel-release'
    [ "$ID" != rhel ] || epel=https://dl.fedoraproject.org/pub/epel/epel-release-latest-$release.noarch.rpm
    rpm --quiet --query epel-release || dnf_install "$epel"
    ! has crb || change "enable the CRB repository" crb enable
    [ -e "/etc/yum.repos.d/cuda-rhel$release.repo" ] || change "add NVIDIA's repository" \
        dnf config-manager --add-repo "$(nvidia_url "rhel$release")/cuda-rhel$release.repo"
    change "update the package lists" dnf makecache --assumeyes --refresh
}

dnf_drivers() {
    dnf_list '%{version} %{name}' kmod-nvidia-open-dkms kmod-nvidia-latest-dkms | while read -r version name; do
        echo "$version $(flavour_of "$name") $name-$version nvidia-driver-cuda-$version"
    done
}

# The name lost its second hyphen with branch 580.
dnf_fabric_managers() {
    dnf_list '%{version} %{name}-%{version}' nvidia-fabricmanager nvidia-fabric-manager
}

dnf_toolkits() {
    dnf_list '%{name}' 'cuda-toolkit-*' | sed -nE 's/^cuda-toolkit-([0-9]+)-([0-9]+)$/\1.\2 &/p'
}

dnf_install_headers() {
    kernels=$(dnf_list '%{version}-%{release}.%{arch}' kernel-devel | sort -V)
    if echo "$kernels" | grep -qxF "$running"; then
        wanted=$running
        set -- "kernel-devel-$wanted"
        next=$(newest_kernel)
        [ "$next" = "$running" ] || ! echo "$kernels" | grep -qxF "$next" || set -- "$@" "kernel-devel-$next"
    elif [ -e "/lib/modules/$running/build" ]; then
        return 0
    else
        wanted=$(echo "$kernels" | tail -n 1)
        [ -n "$wanted" ] || fail_without_headers
        set -- "kernel-$wanted" "kernel-devel-$wanted"
    fi
    # Left to itself, dkms would pull in the newest one of these, and with it half of another kernel.
    [ "$release" -eq 8 ] || set -- "$@" "kernel-devel-matched-$wanted"
    dnf_install "$@"
}

# Release 10 has no module streams, and a stream cannot hold one version.
dnf_hold() {
    if [ "$release" -lt 10 ]; then
        stream=nvidia-driver:${1%%.*}-$(echo "$2" | sed s/closed/dkms/)
        change "reset the module stream nvidia-driver" dnf module reset --assumeyes nvidia-driver
        change "enable the module stream $stream" dnf module enable --assumeyes "$stream"
        [ "$fabric" = yes ] || return 0
    fi
    rpm --quiet --query python3-dnf-plugin-versionlock || dnf_install python3-dnf-plugin-versionlock
    ! grep -qs nvidia /etc/dnf/plugins/versionlock.list ||
        change "unlock NVIDIA's packages" dnf versionlock delete '*nvidia*'
    change "lock NVIDIA's packages at $(held_at "$1")" dnf versionlock add "*nvidia*$(held_at "$1")*"
}
