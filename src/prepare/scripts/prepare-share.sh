# shellcheck shell=sh disable=SC2034,SC2154 # the script's files share variables
# Installs what a guest needs for a share of the host's GPU: gpuvm's CUDA libraries and share-device.sh, and no driver.
#
# Before it calls prepare_share, gpuvm sets $share_files to the names of those files, and defines share_file NAME, which
# prints one of them. $host_driver is the version of the host's driver.

share_folder=/usr/local/lib/gpuvm-share
# ldconfig reads its files in the order of their names, and NVIDIA's toolkit has one named 000_cuda.conf.
share_loader_rule=/etc/ld.so.conf.d/0000-gpuvm-share.conf
share_unit=gpuvm-share-device.service
share_group=gpuvm-share
share_modules="nfit nd_pmem dax_pmem device_dax"

lacks_share_modules() {
    # shellcheck disable=SC2086 # a list of words
    ! has_modules "$1" $share_modules
}

# Installs the modules for the running kernel and the next. Ubuntu has some of them only in linux-modules-extra.
install_share_modules() {
    for version in $(printf '%s\n' "$running" "$(newest_kernel)" | uniq); do
        if [ "$package_manager" = apt ] && lacks_share_modules "$version"; then
            init_packages
            apt_install_extra_modules "$version" yes
        fi
    done
    lacks_share_modules "$running" || return 0
    next=$(newest_kernel)
    if ! lacks_share_modules "$next"; then
        ask_for_reboot "the kernel $next has the modules for a share, and $running is running" \
            "make $next the guest's default kernel"
        return
    fi
    fail guest-unsupported "the guest's kernel $running cannot use a share of a GPU" \
        "a share needs the modules $share_modules, and gpuvm found no package with them" \
        "boot a kernel that has CONFIG_ACPI_NFIT and CONFIG_DEV_DAX_PMEM, or attach a card"
}

# Installs the newest toolkit that the host's driver can run. gpuvm's runtime replaces those of CUDA 12 and 13.
install_share_toolkit() {
    lacks_toolkit "$host_driver" || return 0
    require_package_manager "a CUDA toolkit"
    init_packages
    for origin in $origins; do
        enable_origin
        find_toolkit "$host_driver" || continue
        "${package_manager}_install" "${best#* }"
        return
    done
    fail prepare-failed "found no CUDA toolkit for a share" \
        "the host's driver $host_driver needs one from 12.0 to $(newest_cuda "$host_driver")" \
        "leave out --repository or --toolkit"
}

# replace_file PATH MODE replaces a file with $scratch/file by renaming, so that a running program keeps the old library
# and no program sees half a file.
replace_file() {
    ! cmp -s "$scratch/file" "$1" || return 0
    # shellcheck disable=SC2016 # the inner shell expands these
    run_step "install $1" sh -c 'umask 022 && new=${2%/*}/.gpuvm-new && install -D -m "$3" "$1" "$new" && sync "$new" &&
        mv -f "$new" "$2"' sh "$scratch/file" "$1" "$2"
}

# install_share_file NAME PATH
install_share_file() {
    share_file "$1" >"$scratch/file" ||
        fail prepare-failed "could not unpack $1" "writing to $scratch failed" "free some space"
    replace_file "$2" 755
}

# make_link LINK TARGET
make_link() {
    [ "$(readlink "$1")" = "$2" ] || run_step "link $1 to $2" ln -sfn "$2" "$1"
}

# Prints the first library that the loader would not take from $share_folder, with the path that it would take.
find_shadowed_library() {
    ldconfig -p 2>/dev/null | awk -v names="$share_files" -v folder="$share_folder" '
        /libc6,(x86-64|AArch64)/ && !($1 in path) { path[$1] = $NF }
        END {
            count = split(names, name)
            for (i = 1; i <= count; i++) {
                if (name[i] ~ /[.]so[.]/ && path[name[i]] != folder "/" name[i]) {
                    print name[i] " from " (path[name[i]] == "" ? "nowhere" : path[name[i]])
                    exit
                }
            }
        }'
}

install_share_libraries() {
    for name in $share_files; do
        [ "$name" = "$empty_preload" ] || install_share_file "$name" "$share_folder/$name"
    done
    # The two runtimes differ in their ABI, so the link without a version follows the guest's toolkit.
    runtime=$(installed_toolkits | sed -n 's/^12\..*/12/p; q')
    make_link "$share_folder/libcudart.so" "libcudart.so.${runtime:-13}"
    make_link "$share_folder/libcuda.so" libcuda.so.1
    make_link "$share_folder/libnvidia-ml.so" libnvidia-ml.so.1
    write_config "$share_loader_rule" "$share_folder"
    [ -z "$(find_shadowed_library)" ] || run_step "update the loader's cache" ldconfig
    shadowed=$(find_shadowed_library)
    [ -z "$shadowed" ] || fail prepare-failed "programs would not load gpuvm's CUDA libraries" \
        "the loader takes $shadowed" "make /etc/ld.so.conf read $share_loader_rule before any other folder"
}

# Lets the account that gpuvm logs in to use the share. In a new guest, so may every account that cloud-init has made.
admit_share_users() {
    grep -q "^$share_group:" /etc/group || run_step "add the group $share_group" groupadd --system "$share_group"
    [ -z "$sudo" ] || join_group "$share_group" "$(id -un)"
    [ "$new_guest" = yes ] || return 0
    # shellcheck disable=SC2013 # a name has no spaces
    for account in $(awk -F : '$3 >= 1000 && $3 < 60000 { print $1 }' /etc/passwd); do
        join_group "$share_group" "$account"
    done
}

# The unit runs before sysinit.target, and so before sshd, user sessions and every ordinary service.
enable_share_unit() {
    if ! has_command systemctl; then
        report warning prepare-failed "the share will be missing after the guest's next boot" \
            "the guest has no systemd" "make the guest run $share_folder/share-device as root at each boot"
        return
    fi
    write_config "/etc/systemd/system/$share_unit" "[Unit]" "Description=Device for the share of the host's GPU" \
        DefaultDependencies=no "After=local-fs.target systemd-modules-load.service" Before=sysinit.target "" \
        "[Service]" Type=oneshot RemainAfterExit=yes "ExecStart=$share_folder/share-device" SuccessExitStatus=2 \
        TimeoutStartSec=2min "" "[Install]" WantedBy=sysinit.target
    systemctl --quiet is-enabled "$share_unit" || run_step "enable $share_unit" systemctl enable "$share_unit"
}

# Makes the device now. A guest that got its share while it was running has none until its next start.
activate_share() {
    [ ! -e "$reboot_marker" ] || as_root rm -f "$reboot_marker"
    cause=$(as_root "$share_folder/share-device" 2>&1)
    case $? in
    0) report share ready ;;
    2) report share absent ;;
    *)
        fail share-unusable "the guest cannot open its share" "${cause#gpuvm: }" \
            "correct that in the guest, and repeat the command"
        ;;
    esac
}

# NVIDIA's container toolkit needs NVIDIA's driver, so a guest with a share gets only Docker.
install_docker_for_share() {
    if ! has_docker; then
        [ -n "$package_manager" ] || require_package_manager Docker
        init_packages
        "${package_manager}_install_docker"
    fi
    enable_docker
}

prepare_share() {
    begin_changes
    driver=$host_driver kernel=$running oldest_cuda=12.0
    install_share_modules
    install_share_toolkit
    [ "$docker" != yes ] || install_docker_for_share
    protect_login || exit 1
    install_share_libraries
    or_warn "wheels such as PyTorch's will load NVIDIA's libraries, and cannot use the share" \
        "correct that in the guest, or start Python with LD_PRELOAD=$share_folder/$preload" install_preload
    admit_share_users
    enable_share_unit
    [ -n "$needs_reboot" ] || activate_share
    sync
    report "done"
}

# Removes gpuvm's libraries from a guest that once had a share, since they would hide NVIDIA's. The folder goes last, so
# that the next run finishes a removal that was cut short.
remove_share_software() {
    remove_preload
    [ -d "$share_folder" ] || return 0
    if [ -e "/etc/systemd/system/$share_unit" ]; then
        run_step "disable $share_unit" systemctl disable "$share_unit"
        as_root rm -f "/etc/systemd/system/$share_unit"
    fi
    as_root rm -f "$share_loader_rule"
    run_step "update the loader's cache" ldconfig
    run_step "remove the CUDA libraries of an earlier share" rm -r "$share_folder"
}
