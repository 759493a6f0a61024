# shellcheck shell=sh disable=SC2154 # the script's files share variables
# The functions for RHEL, Rocky Linux, AlmaLinux and CentOS Stream. prepare.sh says what each of them must do.

dnf_locks=/etc/dnf/plugins/versionlock.list

dnf_install() {
    run_step "install $*" dnf install --assumeyes --allowerasing --setopt=install_weak_deps=False "$@"
}

# dnf_list FORMAT PATTERN... prints the matching packages of all module streams.
dnf_list() {
    format=$1
    shift
    as_root dnf repoquery --quiet --assumeyes --disable-modular-filtering --queryformat "$format" "$@"
}

# OpenSSH is upgraded first. The repositories follow the newest minor release, so almost any package can install a newer
# OpenSSL. The sshd of an older minor release refuses to run with that, and no dependency says so.
dnf_init_packages() {
    if rpm --quiet --query openssh-server; then
        # dnf also fails if the guest's owner has excluded this upgrade. The exclusion is respected unless sshd breaks.
        try_step "upgrade OpenSSH" dnf upgrade --assumeyes openssh openssh-server ||
            grep -qE 'No packages marked for upgrade|by exclude filtering' "$scratch/log" || fail_last_step
    fi
    protect_login || exit 1
    rpm --quiet --query dnf-plugins-core || dnf_install dnf-plugins-core
}

# Upgrades OpenSSH even if the guest's owner has excluded that, since otherwise nobody could log in.
dnf_upgrade_sshd() {
    try_step "upgrade OpenSSH and OpenSSL" dnf upgrade --assumeyes --disableexcludes=all --disableplugin=versionlock \
        openssh openssh-server openssl-libs
}

# Adds NVIDIA's repository, and EPEL for DKMS. EPEL needs the CRB repository.
dnf_add_nvidia() {
    epel='epel-release'
    [ "$ID" != rhel ] || epel=https://dl.fedoraproject.org/pub/epel/epel-release-latest-$release.noarch.rpm
    rpm --quiet --query epel-release || dnf_install "$epel"
    ! has_command crb || run_step "enable the CRB repository" crb enable
    [ -e "/etc/yum.repos.d/cuda-rhel$release.repo" ] || run_step "add NVIDIA's repository" \
        dnf config-manager --add-repo "$(nvidia_url "rhel$release")/cuda-rhel$release.repo"
    run_step "update the package lists" dnf makecache --assumeyes --refresh
}

# AlmaLinux's repository also has NVIDIA's libraries, fabric manager and toolkit.
dnf_enable_origin() {
    if [ "$origin" = nvidia ]; then
        dnf_add_nvidia
    else
        rpm --quiet --query almalinux-release-nvidia-driver || dnf_install almalinux-release-nvidia-driver
        run_step "update the package lists" dnf makecache --assumeyes --refresh
    fi
}

dnf_drivers() {
    "dnf_${origin}_drivers"
}

dnf_signed_drivers() {
    dnf_list '%{version} %{name}' kmod-nvidia-open nvidia-open-kmod | sort -u | awk '
        { packages[$1] = packages[$1] " " $2 "-" $1 }
        END { for (version in packages) print version, "open" packages[version], "nvidia-driver-cuda-" version }'
}

dnf_nvidia_drivers() {
    dnf_list '%{version} %{name}' kmod-nvidia-open-dkms kmod-nvidia-latest-dkms | while read -r version name; do
        echo "$version $(module_flavour "$name") $name-$version nvidia-driver-cuda-$version"
    done
}

# The fabric manager's package lost the second hyphen of its name with branch 580.
dnf_fabric_managers() {
    dnf_list '%{version} %{name}-%{version}' nvidia-fabricmanager nvidia-fabric-manager
}

dnf_subnet_manager() {
    [ -z "$(dnf_list '%{name}' nvlsm)" ] || echo nvlsm infiniband-diags libibumad
}

dnf_toolkits() {
    dnf_list '%{name}' 'cuda-toolkit-*' | sed -nE 's/^cuda-toolkit-([0-9]+)-([0-9]+)$/\1.\2 &/p'
}

dnf_install_headers() {
    kernels=$(dnf_list '%{version}-%{release}.%{arch}' kernel-devel | sort_kernels)
    if echo "$kernels" | grep -qxF "$running"; then
        required=$running
        set -- "kernel-devel-$required"
        next=$(newest_kernel)
        [ "$next" = "$running" ] || ! echo "$kernels" | grep -qxF "$next" || set -- "$@" "kernel-devel-$next"
    elif [ -e "/lib/modules/$running/build" ]; then
        return 0
    else
        required=$(echo "$kernels" | tail -n 1)
        [ -n "$required" ] || fail_without_headers
        set -- "kernel-$required" "kernel-devel-$required"
    fi
    # Without this package, dkms would pull in the newest kernel-devel-matched, and with it a part of another kernel.
    [ "$release" -eq 8 ] || set -- "$@" "kernel-devel-matched-$required"
    dnf_install "$@"
}

dnf_install_versionlock() {
    rpm --quiet --query python3-dnf-plugin-versionlock ||
        { init_packages && dnf_install python3-dnf-plugin-versionlock; }
}

# Removes the modules of DKMS, which would be loaded instead of the signed one.
dnf_select_signed() {
    [ ! -e /etc/dnf/modules.d/nvidia-driver.module ] ||
        run_step "reset the module stream nvidia-driver" dnf module reset --assumeyes nvidia-driver
    for name in kmod-nvidia-open-dkms kmod-nvidia-latest-dkms; do
        ! rpm --quiet --query "$name" || run_step "remove $name" dnf remove --assumeyes --noautoremove "$name"
    done
}

# Selects a driver by its module stream, or by a version lock. Release 10 has no module streams, and a stream cannot
# hold one exact version.
dnf_select() {
    ! grep -qs nvidia "$dnf_locks" || run_step "unlock NVIDIA's packages" dnf versionlock delete '*nvidia*'
    if [ "$origin" = signed ]; then
        dnf_select_signed
        return
    fi
    if [ "$release" -lt 10 ]; then
        stream=nvidia-driver:${1%%.*}-$(echo "$2" | sed s/closed/dkms/)
        run_step "reset the module stream nvidia-driver" dnf module reset --assumeyes nvidia-driver
        run_step "enable the module stream $stream" dnf module enable --assumeyes "$stream"
        [ "$fabric" = yes ] || return 0
    fi
    dnf_install_versionlock
    # A pattern for the whole branch would lock an older release that is installed, and exclude this one.
    run_step "lock NVIDIA's packages at $1" dnf versionlock add "*nvidia*$1*"
}

# A signed module is built for the newest kernel, and works only with kernels that have the same interface.
dnf_complete_module() {
    if [ "$origin" = signed ]; then
        dnf_install "kernel-$(dnf_list '%{version}-%{release}.%{arch}' kernel | sort_kernels | tail -n 1)"
    else
        build_module "$1"
    fi
}

dnf_install_infiniband() {
    ! dnf_list '%{version}-%{release}.%{arch}' kernel-modules | grep -qxF "$1" || dnf_install "kernel-modules-$1"
}

# Prints the entries of the lock list for a package, which have the form NAME-EPOCH:VERSION-RELEASE.*
dnf_lock_entries() {
    grep -sE "^$1-[0-9]+:" "$dnf_locks" | sort -u
}

# Holds the driver's packages, which are all those with its version, whatever their names. With a module that DKMS does
# not build, the kernel is held too, since a newer kernel's module may need a newer driver.
dnf_hold() {
    rpm --query --all --queryformat '%{name} %{version} %{name}-%{epochnum}:%{version}-%{release}.*\n' |
        awk -v driver="$1" '
            $1 ~ /^kmod-nvidia/ && $1 !~ /dkms/ { is_prebuilt = 1 }
            $2 "" == driver || $1 == "nvlsm" { print $1, $3 }
            $1 ~ /^kernel(-(core|modules.*|devel.*|uki-virt))?$/ { kernels = kernels $1 " " $3 "\n" }
            END { if (is_prebuilt) printf "%s", kernels }' | sort -u >"$scratch/required"
    set --
    for name in $(cut -d ' ' -f 1 "$scratch/required" | uniq | paste -sd ' '); do
        if [ -n "$chosen" ] || [ "$(dnf_lock_entries "$name")" != "$(sed -n "s/^$name //p" "$scratch/required")" ]; then
            set -- "$@" "$name"
        fi
    done
    [ $# -gt 0 ] || return 0
    dnf_install_versionlock
    # The old locks are removed first, since dnf would keep a lock that allows the whole branch.
    dnf_release "$@"
    run_step "hold $*" dnf versionlock add "$@"
    record_held_packages "$@"
}

dnf_held_among() {
    for name; do [ -z "$(dnf_lock_entries "$name")" ] || echo "$name"; done
}

dnf_release() {
    names=$(dnf_held_among "$@" | paste -sd ' ')
    # shellcheck disable=SC2086 # a list of words
    [ -z "$names" ] || run_step "release $names" dnf versionlock delete $names
}
